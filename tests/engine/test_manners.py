"""Long work is kept off the event loop, or done in pieces."""

import sys
import threading
import zlib
from collections import Counter

import httpx
import pytest
import trio

from terzetto import Agent, InvalidJournal, ProviderError, open_engine, tool
from terzetto.protocol import records
from terzetto.protocol.ledger import Ledger
from terzetto.providers import Compatible
from terzetto.stores import MemoryStore
from terzetto.stores.journals import Journals
from terzetto.testing import ScriptedModel, call, open_server
from tests.raw_http import closed_port_url, trusting

FIRST_REQUEST = """
import sys, threading, trio
from terzetto import Agent, InvalidJournal, ProviderError, open_engine, tool
from terzetto.protocol import records
from terzetto.protocol.ledger import Ledger
from terzetto.stores import MemoryStore
from terzetto.stores.journals import Journals
from terzetto.providers import Compatible

def note(event, arguments):
    if event == "import" and arguments[0] == "httpx":
        print(threading.current_thread() is threading.main_thread())

async def main():
    async with open_engine(Compatible(sys.argv[1])) as engine:
        if sys.argv[2] == "run":
            print((await engine.run(Agent("m"), "Hi")).text)
        else:
            async with engine.map(Agent("m"), ["Hi"]) as batch:
                print(*[item.result.text async for item in batch])

sys.addaudithook(note)
trio.run(main)
"""


@pytest.mark.parametrize("way", ["run", "map"])
async def test_the_first_request_imports_httpx_in_a_thread(way):
    async with open_server(["Hello"]) as server:
        command = [sys.executable, "-c", FIRST_REQUEST, server.url, way]
        finished = await trio.run_process(command, capture_stdout=True)
    assert finished.stdout.split() == [b"False", b"Hello"]


async def test_certificates_are_loaded_in_a_thread_and_once(monkeypatch):
    threads = []

    def load():
        threads.append(threading.current_thread())
        return trusting()

    async def ask():
        with pytest.raises(ProviderError, match="could not connect"):
            await engine.run(Agent("m"), "Hi")

    monkeypatch.setattr(httpx, "create_ssl_context", load)
    url = closed_port_url().replace("http:", "https:")
    async with open_engine(Compatible(url, max_retries=0)) as engine, trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(ask)
    [thread] = threads
    assert thread is not threading.current_thread()


async def long_conversation(engine):
    @tool
    async def echo(n: int) -> int:
        return n

    model = ScriptedModel([call("echo", n=n) for n in range(1500)], "Done.")
    return (await engine.run(Agent("m", tools=[echo]), "Go", provider=model)).conversation


@pytest.mark.parametrize("way", ["value", "id", "load"])
async def test_other_tasks_run_while_a_long_conversation_is_taken_up(way, monkeypatch):
    ticks, folded = 0, Counter()
    apply = Ledger.apply

    def counting(ledger, entry):
        folded[ticks] += 1
        apply(ledger, entry)

    async def tick():
        nonlocal ticks
        while True:
            ticks += 1
            await trio.lowlevel.checkpoint()

    store = None if way == "value" else MemoryStore()
    async with open_engine(ScriptedModel("Again."), store=store) as engine, trio.open_nursery() as nursery:
        long = await long_conversation(engine)
        monkeypatch.setattr(Ledger, "apply", counting)
        nursery.start_soon(tick)
        if way == "load":
            taken = await engine.load(long.id)
        else:
            given = long if way == "value" else long.id
            taken = (await engine.run(Agent("m"), "More", conversation=given)).conversation
        nursery.cancel_scope.cancel()
    assert taken.items[: len(long.items)] == long.items
    assert max(folded.values()) < folded.total() / 2


async def test_damage_deep_in_a_long_journal_is_named_by_its_position():
    async with open_engine(store=(store := MemoryStore())) as engine:
        id = (await long_conversation(engine)).id
        log = list((await store.read(id)).records)
    nonsense = b"%d %08x {}" % (records.VERSION, zlib.crc32(b"{}"))
    for damaged in (nonsense, b"1 00000000 {}"):
        with pytest.raises(InvalidJournal, match="record 2345 of"):
            await Journals.read(id, [*log[:2345], ("", damaged), *log[2346:]])
