"""Whole runs on a fleet."""

import contextlib
from functools import partial

import pytest
import trio
from attrs import evolve, frozen

from terzetto import (
    Agent,
    Budget,
    Busy,
    LeaseLost,
    PromptRejected,
    UnknownConversation,
    UsageError,
    open_engine,
)
from terzetto.bridge import run_on_asyncio
from terzetto.fleet import FleetError, FleetUnreachable, RunFailed, Temporal
from terzetto.hooks import UserPromptSubmit, UserPromptSubmitResult
from terzetto.protocol.store import Release
from terzetto.scopes import open_background
from terzetto.stores import MemoryStore, PostgresStore, SQLiteStore
from terzetto.testing import ScriptedModel
from tests.engine.fleet.depot import boss, delegate, packer, plan, step
from tests.temporal import free_port

HELD = [[step("hold", text="a")], [step("note", text="a")]]


@frozen
class Count:
    boxes: int


async def test_a_key_runs_once_and_gives_a_typed_result(site):
    counter = Agent("m", name="counter", output=Count, provider=ScriptedModel('{"boxes": 3}'))
    async with site.worker(counter, context=None), site.engine() as engine:
        results = [await engine.fleet.run(counter, "How many?", key="count-1") for _ in range(2)]

    assert [(it.output, it.usage.requests) for it in results] == [(Count(3), 1)] * 2


async def test_sending_wakes_a_conversation_however_it_races_with_the_end_of_a_run(site):
    async with site.worker(), site.engine() as engine:
        id = await engine.fleet.submit("packer", plan(), labels=site.labels)
        for n in range(12):
            await trio.sleep(n / 100)
            await engine.send(id, input=f"{n}")
        result = await engine.fleet.result(id)

    assert result.text == " | ".join(map(str, range(12)))


async def test_a_handover_lets_the_body_finish_and_starts_no_other(site):
    async def open_door_soon():
        await trio.sleep(0.5)
        site.open_door()

    async with site.engine() as engine, trio.open_nursery() as nursery:
        async with site.worker():
            id = await engine.fleet.submit(packer, plan(*HELD), labels=site.labels)
            await site.until(lambda: site.done("hold"))
            nursery.start_soon(open_door_soon)
        assert site.done("note") == []
        async with site.worker():
            result = await engine.fleet.result(id)

    assert (result.text, result.usage.requests, site.done("cut")) == ("held a | noted a", 3, [])


async def test_a_handover_cuts_a_body_that_outlasts_the_grace(site):
    async with site.engine() as engine:
        async with site.worker(grace=0.1):
            id = await engine.fleet.submit(packer, plan(*HELD), labels=site.labels)
            await site.until(lambda: site.done("hold"))
        async with site.worker():
            result = await engine.fleet.result(id)

    assert "interrupted before it finished" in result.text
    assert site.done("hold") == site.done("cut") == site.done("note") == ["a"]


async def test_a_child_works_on_when_its_parent_loses_the_lease(site):
    prompt = plan([delegate("packer", *HELD)])
    async with site.worker(), site.engine(store=PostgresStore(site.dsn, lease=3)) as engine:
        live = await engine.spawn(boss, prompt, labels=site.labels, budget=Budget(requests=5))
        await site.until(lambda: site.done("hold"))
        await engine.store.commit([Release(live.id, (await engine.store.read(live.id)).fence)])
        with pytest.raises(LeaseLost):
            await live.result()
        site.open_door()
        result = await engine.run(boss, conversation=live.id, budget=Budget(requests=5))

    assert (result.text, result.conversation.usage.requests, site.done("cut")) == ("held a | noted a", 5, [])


async def test_a_child_works_on_while_its_parent_is_handed_over(site):
    prompt = plan([delegate("packer", *HELD)])

    stalled = trio.Event()

    def never_beginning(agent):
        async def context(run):
            if run.agent == agent:
                stalled.set()
                await trio.sleep_forever()
            return site.effects

        return context

    async with site.engine() as engine:
        async with site.worker(context=never_beginning("packer")):
            id = await engine.fleet.submit(boss, prompt, labels=site.labels)
            await stalled.wait()
        [child] = await engine.store.list(parent=id)
        site.open_door()
        async with site.worker(context=never_beginning("boss")):
            assert (await engine.fleet.result(child.id)).text == "held a | noted a"
        async with site.worker():
            result = await engine.fleet.result(id)

    assert (result.text, result.usage.requests, site.done("note")) == ("held a | noted a", 5, ["a"])


async def test_a_stray_child_is_cancelled_when_its_parent_moves_on(site):
    prompt = plan([delegate("packer", *HELD)])
    async with site.worker(), site.engine(store=PostgresStore(site.dsn, lease=3)) as engine:
        live = await engine.spawn(boss, prompt, labels=site.labels)
        await site.until(lambda: site.done("hold"))
        await engine.store.commit([Release(live.id, (await engine.store.read(live.id)).fence)])
        with pytest.raises(LeaseLost):
            await live.result()
        result = await engine.run(evolve(boss, tools=[]), conversation=live.id)

    assert "no longer available" in result.text
    assert site.done("cut") == ["a"]


async def test_a_parent_outlasts_a_broken_connection_to_temporal(site):
    port, connections = int(site.address.rpartition(":")[2]), []

    async def relay(near):
        async def pump(source, sink):
            with contextlib.suppress(trio.BrokenResourceError):
                async for data in source:
                    await sink.send_all(data)
            nursery.cancel_scope.cancel()

        async with await trio.open_tcp_stream("127.0.0.1", port) as far, trio.open_nursery() as nursery:
            connections.append(nursery.cancel_scope)
            nursery.start_soon(pump, near, far)
            nursery.start_soon(pump, far, near)

    async with site.worker(), open_background() as nursery:
        [listener] = await nursery.start(partial(trio.serve_tcp, relay, 0, host="127.0.0.1"))
        site.address = f"127.0.0.1:{listener.socket.getsockname()[1]}"
        async with site.engine() as engine:
            live = await engine.spawn(boss, plan([delegate("packer", *HELD)]), labels=site.labels)
            await site.until(lambda: site.done("hold"))
            for connection in connections:
                connection.cancel()
            site.open_door()
            assert (await live.result()).text == "held a | noted a"

    assert len(connections) > 1


async def test_nothing_of_a_conversation_reaches_temporal(site):
    prompt = plan([step("note", text="a secret prompt")], 400)
    async with site.worker(), site.engine() as engine:
        id = await engine.fleet.submit(packer, prompt, labels=site.labels)
        with pytest.raises(RunFailed, match="failed with ProviderError: see the log of worker"):
            await engine.fleet.result(id)
        link = engine.fleet._link
        history = await run_on_asyncio(
            link.loop, link.client.get_workflow_handle(f"{site.queue}/{id}").fetch_history()
        )

    sent = b"".join(event.SerializeToString() for event in history.events)
    assert id.encode() in sent
    assert b"secret" not in sent


async def test_a_rejected_prompt_is_an_error(site):
    picky = evolve(packer, hooks={UserPromptSubmit: lambda _: UserPromptSubmitResult(reject=True)})
    async with site.worker(picky), site.engine() as engine:
        with pytest.raises(PromptRejected):
            await engine.fleet.run(picky, plan(), labels=site.labels)


async def test_a_live_run_keeps_its_terms(site):
    async with site.worker(), site.engine() as engine:
        id = await engine.fleet.submit(packer, plan(*HELD), labels=site.labels)
        await site.until(lambda: site.done("hold"))
        with pytest.raises(Busy, match="another agent, budget or queue"):
            await engine.fleet.submit(packer, "More.", conversation=id, budget=Budget(requests=1))
        await engine.fleet.cancel(id)
        await engine.fleet.wake(id)
        assert (await engine.fleet.result(id)).status == "complete"


async def test_input_that_was_cancelled_before_it_was_read_is_not_given_the_last_answer(site):
    async with site.engine() as engine:
        async with site.worker():
            id = (await engine.fleet.run(packer, plan(), labels=site.labels)).conversation.id
        async with site.worker(context=lambda _: trio.Event().wait()):
            await engine.send(id, input="More.")
            await engine.fleet.cancel(id)
        assert (await engine.fleet.result(id)).status == "cancelled"


async def test_an_unknown_agent_or_conversation_is_named(site):
    async with site.worker(), site.engine() as engine:
        with pytest.raises(FleetError, match="no agent named 'pakker', only boss, loader, packer"):
            await engine.fleet.run("pakker", "Go.")
        with pytest.raises(UnknownConversation):
            await engine.fleet.submit(packer, conversation="nobody")
        with pytest.raises(UsageError, match="two agents are named 'packer'"):
            await engine.fleet.serve([packer, evolve(packer)])


async def test_a_store_that_workers_do_not_share_is_an_error(site, tmp_path):
    with pytest.raises(UsageError, match="a store that its workers can share"):
        async with site.engine(store=MemoryStore()):
            pass
    async with site.worker(), site.engine(store=SQLiteStore(tmp_path / "mine.db")) as engine:
        with pytest.raises(FleetError, match="do not share the store of its sender"):
            await engine.fleet.run(packer, plan())


async def test_an_unreachable_server_is_an_error(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(FleetUnreachable, match=f"no Temporal server answers at {address}"):
        async with open_engine(store=SQLiteStore(tmp_path / "mine.db"), fleet=Temporal(address)):
            pass
