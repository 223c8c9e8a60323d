"""Watching and stopping a run that has subagents."""

import tracemalloc

import pytest
import trio

from terzetto import Agent, Budget, Lagged, Limits, Replay, events, open_engine
from terzetto.providers import Compatible
from terzetto.testing import Reply, ScriptedModel, call, open_server
from tests.scenes import add, collect, nap, outline

child = Agent("child", name="child", tools=[add, nap])
parent = Agent("parent", tools=[child.as_tool()])


async def test_children_are_heard_live_each_in_its_order_and_stay_out_of_the_parents_prompt(autojump_clock):
    def step(request):
        name = request.items[0].text
        return [f"{name}-thinks", call("nap", seconds=9)] if len(request.items) == 1 else f"{name}-found"

    start = [call("child", prompt="a"), call("child", prompt="b")]
    model, heard = ScriptedModel(start, "waiting", "done", by_model={"child": [step] * 4}), {}
    async with open_engine(model) as engine, engine.open_run(parent, "go") as live:
        async for event in live.events():
            if event.path == ("child",) and isinstance(event, events.TextDelta | events.CallStarted):
                word = event.text if isinstance(event, events.TextDelta) else event.call.name
                heard.setdefault(event.route, []).append((word, trio.current_time()))
    assert sorted(heard.values()) == [[(f"{it}-thinks", 0), ("nap", 0), (f"{it}-found", 9)] for it in "ab"]
    prompt = " ".join(outline(model.requests[-1].items))
    assert ("a-found" in prompt, "thinks" in prompt) == (True, False)


async def test_a_flood_from_a_child_fails_only_the_stalled_reader_and_can_be_cancelled(autojump_clock):
    floods = [["word " * 10_000, call("nap", seconds=n + 1)] for n in range(10)]
    model = ScriptedModel(
        call("child", prompt="go"), "waiting", by_model={"child": [*floods, Reply("late", delay=1e6)]}
    )
    async with open_engine(model) as engine, engine.open_run(parent, "go", replay=Replay(limit=1000)) as live:
        stalled, count = live.events(), 0
        async for event in live.events():
            count += 1
            if event == events.TextDelta("late"):
                live.cancel()
        assert (event.status, event.path, event.seq, count > 100_000) == ("cancelled", (), count, True)
        with pytest.raises(Lagged):
            await anext(stalled)


async def test_cancelling_from_cleanup_that_is_itself_cancelled_stops_a_spawned_tree(autojump_clock):
    model = ScriptedModel(
        by_model={"parent": [call("child", prompt="go"), "waiting"]},
        otherwise=lambda request: call("nap", seconds=len(request.items)),
    )
    async with open_engine(model) as engine:
        live = await engine.spawn(parent, "go")
        with trio.move_on_after(10):
            try:
                await live.result()
            finally:
                live.cancel()
        asked = len(model.requests)
        await trio.sleep(1000)
        assert ((await live.result()).status, len(model.requests)) == ("cancelled", asked)


@pytest.mark.parametrize("view", ["text", "items"])
async def test_twice_the_deltas_take_twice_the_memory(view):
    async def peak(deltas):
        async with open_engine(ScriptedModel("a " * deltas)) as engine:
            tracemalloc.start()
            try:
                async with engine.open_run(Agent("m"), "go") as live:
                    await collect(getattr(live, view)())
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    await peak(10)
    assert 1.5 < await peak(20_000) / await peak(10_000) < 2.5


@pytest.mark.parametrize("lifecycle", ["background", "sync"])
async def test_a_chain_three_deep_shares_one_connection_and_one_budget_slot(lifecycle):
    limits, tools = Limits(concurrency=1, background=1, subagents=1), []
    for _ in range(4):
        agent = Agent("m", name="next", limits=limits, tools=tools)
        tools = [agent.as_tool(lifecycle=lifecycle, max_concurrency=1)]

    def reply(request):
        is_first = request.tools and len(request.items) == 1
        return [call("next", prompt=side) for side in "ab"] if is_first else "done"

    async with (
        open_server(reply, capacity=1) as server,
        open_engine(Compatible(server.url, max_concurrency=1), threads=1) as engine,
    ):
        # So few tokens leave room for one request at a time.
        result = await engine.run(agent, "go", budget=Budget(depth=3, tokens=8000))
    assert (result.status, result.usage.tool_calls, server.peak, server.throttled) == ("complete", 14, 1, 0)


async def test_the_servers_own_events_are_shown_on_request():
    async with open_server(lambda request: "Hi") as server:
        async with open_engine(Compatible(server.url, api="responses")) as engine:
            for wire in (False, True):
                async with engine.open_run(Agent("m"), "go", replay=Replay(wire=wire)) as live:
                    seen = await collect(live.events())
                kinds = [event.data["type"] for event in seen if isinstance(event, events.WireEvent)]
                assert kinds[-1:] == ["response.completed"] * wire
