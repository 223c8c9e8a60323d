"""Where the loop's features meet: stops, pauses, forced choices, server tools and failures."""

import pytest
import trio

from terzetto import (
    Agent,
    Conversation,
    Only,
    ProviderError,
    ServerItem,
    ServerTool,
    events,
    open_engine,
    step_count_is,
    tool,
)
from terzetto.hooks import PreToolUse, PreToolUseResult
from terzetto.protocol.items import Native
from terzetto.testing import Reply, ScriptedModel, call
from tests.playing import events_of, playing
from tests.scenes import add, collect, nap, outline, run

ADD = call("add", a=1, b=2)


async def defers(ctx, a: int, b: int) -> int:
    return ctx.defer()


async def asks(a: int, b: int) -> int | None:
    return None


each_kind_of_pause = pytest.mark.parametrize(
    "pausing",
    [
        tool(add.run, require_approval=True),
        tool(add.run, lifecycle="manual"),
        tool(asks, name="add", lifecycle="human"),
        tool(defers, name="add", lifecycle="deferred"),
    ],
    ids=["approval", "manual", "human", "deferred"],
)


async def pause_and_answer(model, agent):
    paused = await run(model, agent)
    (pending,) = paused.pending
    assert (paused.status, len(model.requests)) == ("paused", 1)
    answer = pending.approve() if pending.kind == "approval" else pending.resolve(3)
    saved = Conversation.from_json(paused.conversation.to_json(), trusted=True)
    return await run(model, agent, None, conversation=saved, answers=[answer])


def choices(model):
    return [request.settings.tool_choice for request in model.requests]


@each_kind_of_pause
async def test_a_pause_in_the_last_round_comes_before_the_final_turn(pausing):
    model = ScriptedModel(ADD, "3")
    result = await pause_and_answer(model, Agent("m", tools=[pausing], stop_when=step_count_is(1)))
    assert (result.reason, result.text, choices(model)) == ("step_count", "3", [None, "none"])


@each_kind_of_pause
async def test_a_forced_choice_stays_relaxed_across_a_pause(pausing):
    model = ScriptedModel(ADD, "3")
    await pause_and_answer(model, Agent("m", tools=[pausing], tool_choice="required"))
    assert choices(model) == ["required", "auto"]


async def test_an_interrupt_rearms_a_forced_choice(autojump_clock):
    model, agent = (
        ScriptedModel(call("nap", seconds=9), "ok"),
        Agent("m", tools=[nap], tool_choice="required"),
    )
    async with open_engine(model) as engine, engine.open_run(agent, "go") as live:
        await trio.sleep(1)
        live.interrupt()
        await live.steer("instead")
        await live.result()
    assert choices(model) == ["required", "required"]


async def test_a_choice_that_a_tool_forces_is_relaxed_like_any_other():
    forcing = tool(nap.run, next_turn_params={"tool_choice": lambda arguments, now: Only("add")})
    model = ScriptedModel(call("nap", seconds=0), ADD, "ok")
    await run(model, Agent("m", tools=[forcing, add]))
    assert choices(model) == [None, Only("add"), "auto"]


async def test_adjustments_go_by_tool_then_by_call_and_skip_refused_calls():
    def noting(name):
        def note(arguments, now):
            return f"{now['instructions']} {name}{arguments['a']}"

        return tool(add.run, name=name, validate=lambda a: a > 0, next_turn_params={"instructions": note})

    calls = [call("y", a=1, b=0), call("x", a=2, b=0), call("x", a=0, b=0), call("x", a=3, b=0)]
    model = ScriptedModel(calls, "ok")
    await run(model, Agent("m", instructions="-", tools=[noting("x"), noting("y")]))
    assert model.requests[1].settings.instructions == "- x2 x3 y1"


async def test_an_answer_that_would_meet_a_stop_condition_is_complete():
    result = await run(ScriptedModel(ADD, "3"), Agent("m", tools=[add], stop_when=step_count_is(2)))
    assert (result.status, result.reason) == ("complete", None)


async def test_a_server_tools_work_is_shown_and_sent_back_but_never_gated_or_followed_up():
    search, seen = ServerItem("search", Native("responses", {"type": "web_search_call"})), []
    tools = [ServerTool({"type": "web_search"}), add]
    model, agent = (
        ScriptedModel([search, ADD], [search]),
        Agent("m", tools=tools, hooks={PreToolUse: seen.append}),
    )
    async with open_engine(model) as engine, engine.open_run(agent, "go") as live:
        updates = await collect(live.items())
        result = await live.result()
    assert (result.status, result.text, [use.tool_name for use in seen]) == ("complete", "", ["add"])
    assert outline(model.requests[1].items) == ["user: go", "serveritem", "call add", "output 3"]
    assert [update.item for update in updates].count(search) == 2


async def test_every_call_has_one_output_event_and_every_body_one_end(autojump_clock):
    calls = [ADD, call("nap", seconds=9), call("nap", seconds=0), call("absent")]
    guard = {PreToolUse: lambda use: PreToolUseResult(block=use.tool_input.get("seconds") == 0)}
    async with playing([add, tool(nap.run, timeout=1)], calls, agent={"hooks": guard}) as live:
        ends, told = await events_of(live, events.CallEnded), await events_of(live, events.CallOutput)
    assert [(end.status, end.value) for end in ends] == [("completed", 3), ("timed_out", None)]
    assert len({each.key for each in told}) == len(told) == 4


async def test_a_run_that_fails_stops_its_tasks_and_subagents(autojump_clock):
    child = Agent("child", name="child", tools=[nap])
    start = [call("nap", seconds=99), call("child", prompt="go")]
    model = ScriptedModel(
        start, Reply(error=ProviderError("no")), by_model={"child": [call("nap", seconds=99)]}
    )
    with pytest.raises(ProviderError) as caught:
        await run(model, Agent("m", tools=[tool(nap.run, lifecycle="background"), child.as_tool()]))
    assert (caught.value.result.usage.tool_calls, trio.current_time()) == (3, 0.25)
    await trio.sleep(999)
    assert len(model.requests) == 3


@pytest.mark.parametrize("lifecycle", ["sync", "background", "deferred", "human", "manual"])
async def test_strictness_goes_out_for_every_kind_of_tool(lifecycle):
    tools = [tool(add.run, lifecycle=lifecycle, strict=True), Agent("m").as_tool(strict=False)]
    await run(model := ScriptedModel("ok"), Agent("m", tools=tools))
    assert [each.strict for each in model.requests[0].settings.tools] == [True, False, None]
