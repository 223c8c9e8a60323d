"""The support chat's server, on real sockets and SQLite: under a crowd, and given bad requests."""

import contextlib
import gc
import json
import os
import random
import resource
import runpy
import secrets
import sys
from pathlib import Path

import pytest
import trio
import trio.testing

from terzetto import Run, open_engine
from terzetto.stores import SQLiteStore
from tests.serving import parse_events, serving, tap

FOLDER = Path(__file__).parents[2] / "examples" / "support_chat"


class Shop:
    """Its model says nothing until `doors` is set, and ended runs are kept until `closing_time` is."""

    def __init__(self, example):
        self.example = example
        self.doors = self.closing_time = trio.Event()
        self.model = example["stand_in"](pace=0.005)
        respond = self.model.respond

        async def once_open(*arguments):
            await self.doors.wait()
            return await respond(*arguments)

        self.model.respond = once_open

    @contextlib.asynccontextmanager
    async def open(self, database):
        async with (
            open_engine(self.model, store=SQLiteStore(database)) as engine,
            trio.open_nursery() as nursery,
        ):
            self.chats = self.example["Chats"](engine, nursery)
            self.chats.linger = lambda: self.closing_time.wait()
            async with serving(self.example["make_app"](self.chats)) as self.client:
                yield
            nursery.cancel_scope.cancel()


@pytest.fixture
def shop(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 4096), limits[1]))
    yield Shop(runpy.run_path(str(FOLDER / "app.py")))
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    del sys.modules["agents"], sys.modules["chats"]


class Crowd:
    """Of every four clients one reads straight through, two drop out and rejoin, and one leaves for good."""

    def __init__(self, shop, size):
        self._shop = shop
        self._size = size
        self._streaming = 0
        self.rejoined_while_live = 0

    async def visit(self):
        self._shop.doors, self._shop.closing_time = trio.Event(), trio.Event()
        async with trio.open_nursery() as nursery:
            for number in range(self._size):
                nursery.start_soon(self._chat, number)
        self._shop.closing_time.set()

    async def _chat(self, number):
        client, chance, chat = self._shop.client, random.Random(number), secrets.token_hex(16)
        headers, said = {"cookie": f"chat={chat}"}, " ".join(f"{number}.{word}" for word in range(10))
        async with tap(client, "/say", json_body={"text": said}, headers=headers) as reply:
            await reply.read_until(lambda body: body.endswith("}"))
        path, run = f"/events/{json.loads(reply.body)['run']}", self._shop.chats.live[chat].run
        seen = []

        async def read(most=1000):
            last_id = {"last-event-id": seen[-1][0]} if seen else {}
            async with tap(client, path, headers=headers | last_id) as stream:
                if not seen:
                    await stream.read_until(bool)
                    self._note_arrival()
                await stream.read_until(lambda body: body.count("}\n\n") >= most or '"type":"end"' in body)
            seen.extend(parse_events(stream.body)[:most])

        if number % 4 == 3:
            return await read(chance.randint(1, 10))
        for _ in range(number % 4):
            await read(chance.randint(1, 10))
            self.rejoined_while_live += not run.done
        await read()

        rendered = [(event.seq, self._shop.example["for_page"](event)) async for event in run.events()]
        assert [(int(id.partition(":")[2]), data) for id, data in seen[:-1]] == [
            it for it in rendered if it[1]
        ]
        assert "".join(data.get("text", "") for _, data in seen).startswith(f"You said: {said}\n")
        assert seen[-1][1]["status"] == "complete"

    def _note_arrival(self):
        self._streaming += 1
        if self._streaming == self._size:
            self._shop.doors.set()


def tasks_and_files():
    return trio.lowlevel.current_statistics().tasks_living, len(os.listdir("/dev/fd"))


async def test_500_clients_see_each_event_once_and_leave_nothing_behind(shop, tmp_path):
    async def memory_after(crowd):
        await crowd.visit()
        with trio.move_on_after(30):
            while shop.chats.live or tasks_and_files() != idle:  # noqa: ASYNC110
                await trio.sleep(0.05)
        assert (shop.chats.live, tasks_and_files()) == ({}, idle)
        gc.collect()
        return sys.getallocatedblocks()

    def runs():
        return sum(type(it) is Run for it in gc.get_objects())

    async with shop.open(tmp_path / "chat.db"):
        await shop.chats.engine.store.list()
        await trio.testing.wait_all_tasks_blocked()
        idle, runs_before = tasks_and_files(), runs()
        before = await memory_after(Crowd(shop, 40))  # This fills the caches.
        after = await memory_after(crowd := Crowd(shop, 500))

        assert runs() <= runs_before
        # trio keeps up to a thousand spent deadlines before it prunes them, at about five blocks each.
        assert after - before < 8000
        assert crowd.rejoined_while_live > 50


@pytest.mark.parametrize(
    ("path", "request_options", "status"),
    [
        ("/say", {"json": {"text": "Hi"}, "headers": {"cookie": "chat=../other"}}, 401),
        ("/say", {"json": {"text": "Hi"}, "headers": {"host": "elsewhere.example"}}, 400),
        ("/say", {"content": '{"text": "Hi"}'}, 415),
        ("/say", {"content": b'{"text": "\xff"}', "headers": {"content-type": "application/json"}}, 400),
        ("/say", {"json": {"text": " "}}, 400),
        ("/say", {"json": {"text": "x" * 4001}}, 400),
        ("/say", {"json": {"text": "x" * 70_000}}, 413),
        ("/answer", {"json": {"id": "any", "approved": "false"}}, 400),
        ("/answer", {"json": {"id": "any", "approved": True}}, 409),
    ],
)
async def test_a_bad_request_is_refused_and_starts_nothing(shop, tmp_path, path, request_options, status):
    async with shop.open(tmp_path / "chat.db"):
        await shop.client.get("/")
        reply = await shop.client.post(path, **request_options)

        assert (reply.status_code, await shop.chats.engine.store.list()) == (status, [])


async def test_messages_sent_together_all_arrive_and_another_browser_sees_none(shop, tmp_path):
    async def say(text):
        replies.append((await shop.client.post("/say", json={"text": text})).json())

    replies = []
    async with shop.open(tmp_path / "chat.db"):
        await shop.client.get("/")
        async with trio.open_nursery() as nursery:
            for text in "abcde":
                nursery.start_soon(say, text)
        [live] = shop.chats.live.values()
        shop.doors.set()
        items = (await live.run.result()).conversation.items
        shop.client.cookies.clear()
        await shop.client.get("/")

        assert replies == [{"run": live.token}] * 5
        assert sorted(item.text for item in items if item.role == "user") == list("abcde")
        assert (await shop.client.get(f"/events/{live.token}")).status_code == 404
        assert (await shop.client.get("/state")).json() == {"messages": [], "asked": [], "run": None}
