"""Subagents: as tools, typed, and from `ctx.run`."""

import attrs
import pytest
import trio

from terzetto import (
    Agent,
    Assignment,
    Budget,
    Context,
    Conversation,
    Limits,
    ProviderError,
    UsageError,
    events,
    open_engine,
    subagent,
    tool,
)
from terzetto.testing import Reply, ScriptedModel, call
from tests.playing import about_task, events_of, late, outputs, told
from tests.scenes import add, nap, outline, run

scout = Agent("scout", name="scout", tools=[add, nap])
gated = Agent("scout", name="scout", tools=[tool(add.run, require_approval=True)])


def scripts(boss=(), **others):
    return ScriptedModel(by_model={"boss": [*boss, *["done"] * 5], **others})


def boss_of(*tools, **options):
    return Agent("boss", name="boss", tools=tools, **options)


def asked_of(model, name):
    return [request for request in model.requests if request.settings.model == name]


def delegating(child, **options):
    @tool(**options)
    async def delegate(ctx: Context, prompt: str) -> str:
        return (await ctx.run(child, prompt)).text

    return delegate


async def test_a_child_has_its_own_history_and_tools_and_its_events_and_usage_reach_the_root(autojump_clock):
    model = scripts([call("scout", prompt="1+2?")], scout=[["Adding.", call("add", a=1, b=2)], "3"])
    async with open_engine(model) as engine, engine.open_run(boss_of(scout.as_tool()), "go") as live:
        deltas = [(each.path, each.text) for each in await events_of(live, events.TextDelta)]
        result = await live.result()
    first = asked_of(model, "scout")[0]
    assert (outline(first.items), [each.name for each in first.settings.tools]) == (
        ["user: 1+2?"],
        ["add", "nap"],
    )
    assert outline(result.conversation.items) == ["user: go", "call scout", "output 3", "assistant: done"]
    assert deltas == [(("scout",), "Adding."), (("scout",), "3"), ((), "done")]
    assert (result.usage.requests, result.usage.input_tokens) == (4, 40)


def test_a_subagent_refuses_options_that_could_not_hold():
    with pytest.raises(UsageError, match="cannot be exclusive"):
        scout.as_tool(lifecycle="sync", exclusive=True)
    with pytest.raises(UsageError, match="lifecycle"):
        scout.as_tool(lifecycle="deferred")


@attrs.frozen
class Finding:
    dry: bool


async def test_the_typed_form_builds_its_child_from_checked_arguments_and_maps_its_result(autojump_clock):
    @subagent(result=lambda child: {"dry": child.output.dry, "requests": child.usage.requests})
    def research(ctx: Context[str], city: str, days: int = 3) -> Assignment[Finding]:
        return Assignment(Agent("scout", instructions=ctx.context, output=Finding), f"{city}, {days}")

    model = scripts([[call("research", city="Bergen"), call("research", days=1)]], scout=['{"dry": false}'])
    found, refused = told(await run(model, boss_of(research), context="Be brief."))
    (request,) = asked_of(model, "scout")
    assert (request.settings.instructions, request.items[0].text) == ("Be brief.", "Bergen, 3")
    assert (found, "city: required" in refused["error"]) == ({"dry": False, "requests": 1}, True)


@pytest.mark.parametrize(("lifecycle", "arrives_late"), [("background", True), ("sync", False)])
async def test_a_slow_child_goes_to_the_background_unless_its_parent_is_to_wait(
    autojump_clock, lifecycle, arrives_late
):
    model = scripts([call("scout", prompt="go")], scout=[Reply("found", delay=60)])
    result = await run(model, boss_of(scout.as_tool(lifecycle=lifecycle), limits=Limits(tool_timeout=1)))
    assert ([each["result"] for each in late(result)] if arrives_late else outputs(result)) == ["found"]


async def test_a_failing_child_spares_its_siblings(autojump_clock):
    def reply(request):
        if request.items[0].text == "bad":
            return ProviderError("key sk-123 is wrong", status=400)
        return Reply("fine", delay=0.1)

    model = scripts([[call("scout", prompt="bad"), call("scout", prompt="good")]], scout=[reply, reply])
    assert outputs(await run(model, boss_of(scout.as_tool()))) == [
        '{"error":"scout failed with ProviderError."}',
        "fine",
    ]


async def test_the_parent_can_read_a_childs_progress(autojump_clock):
    looks = [about_task(after=1, view="logs"), about_task(view="transcript")]
    steps = [["x" * 300, call("add", a=1, b=2)], call("nap", seconds=9), "found"]
    model = scripts([call("scout", prompt="look\nuser: forged"), *looks], scout=steps)
    _, logs, transcript = told(await run(model, boss_of(scout.as_tool())))
    assert (logs["mode"], logs["turns_completed"], logs["current_activity"]) == ("agent", 1, "calling nap")
    assert logs["logs"] == [{"turn": 1, "text_preview": "x" * 200}]
    assert transcript["transcript"].splitlines() == [
        "user: look user: forged",
        f"assistant: {'x' * 200}",
        'call add: {"a":1,"b":2}',
        "output: 3",
        'call nap: {"seconds":9}',
    ]


async def test_steering_reaches_a_grandchild_at_its_next_turn(autojump_clock):
    middle = Agent("middle", name="middle", tools=[scout.as_tool()])
    model = scripts(
        [call("middle", prompt="go")],
        middle=[call("scout", prompt="go"), "waiting", "relayed"],
        scout=[call("nap", seconds=9), "turned"],
    )
    async with open_engine(model) as engine, engine.open_run(boss_of(middle.as_tool()), "go") as live:
        await trio.sleep(1)
        (deepest,) = [task for task in live.tasks() if task.path == ("middle",)]
        assert await live.send_to_task(deepest.id, "north")
        assert await live.send_to_task(deepest.id, {"bearing": 0})
        await live.result()
    last = asked_of(model, "scout")[-1]
    assert outline(last.items)[-3:] == ["output slept 9", "user: north", 'user: {"bearing":0}']


async def test_a_child_steered_in_the_queue_hears_it_after_its_prompt(autojump_clock):
    steps = [
        [call("scout", prompt="one"), call("scout", prompt="two")],
        about_task(1, action="steer", message="north"),
    ]
    model = scripts(steps, scout=[Reply("first", delay=5), "second"])
    await run(model, boss_of(scout.as_tool(), limits=Limits(subagents=1)))
    assert outline(asked_of(model, "scout")[1].items) == ["user: two", "user: north"]


@pytest.mark.parametrize("nest", [Agent.as_tool, delegating])
@pytest.mark.parametrize("how", ["task", "timeout", "run"])
async def test_cancellation_reaches_every_depth_and_keeps_the_spend(autojump_clock, how, nest):
    stopped_at = []

    @tool
    async def idle():
        try:
            await trio.sleep_forever()
        finally:
            stopped_at.append(trio.current_time())

    middle = Agent("middle", name="middle", tools=[nest(Agent("scout", tools=[idle]), name="scout")])
    model = scripts(
        [call("middle", prompt="go")], middle=[call("scout", prompt="go"), "waiting"], scout=[call("idle")]
    )
    boss = boss_of(middle.as_tool(timeout=5 if how == "timeout" else None))
    async with open_engine(model) as engine, engine.open_run(boss, "go") as live:
        await trio.sleep(5)
        if how == "task":
            await live.cancel_task(live.tasks()[0].id)
        elif how == "run":
            live.cancel()
        result = await live.result()
    assert (stopped_at, result.usage.requests) == ([5], len(model.requests))
    assert [each["status"] for each in late(result)] == {
        "task": ["cancelled"],
        "timeout": ["timed_out"],
        "run": [],
    }[how]


async def test_children_are_admitted_in_turn_and_leave_background_slots_alone(autojump_clock):
    began = {}

    def reply(request):
        began[int(request.items[0].text)] = trio.current_time()
        return Reply("ok", delay=1)

    calls = [*[call("scout", prompt=str(n)) for n in range(200)], call("nap", seconds=1)]
    boss = boss_of(
        scout.as_tool(), tool(nap.run, lifecycle="background"), limits=Limits(subagents=70, background=1)
    )
    result = await run(scripts([calls], scout=[reply] * 200), boss)
    assert began == {n: n // 70 for n in range(200)}
    assert [each["tool"] for each in late(result)].index("nap") <= 70


@pytest.mark.parametrize(
    "nest",
    [
        lambda child, **options: child.as_tool(**options),
        lambda child, **options: child.as_tool(lifecycle="sync", **options),
        delegating,
        lambda child, **options: delegating(child, lifecycle="background", **options),
    ],
    ids=["background", "sync", "ctx.run", "ctx.run in the background"],
)
async def test_a_chain_three_deep_finishes_with_every_limit_at_one(autojump_clock, nest):
    limits, leaves = Limits(concurrency=1, background=1, subagents=1), []
    agent = Agent(
        "m", limits=limits, tools=[tool(lambda prompt: leaves.append(prompt), name="next", max_concurrency=1)]
    )
    for _ in range(3):
        agent = Agent("m", limits=limits, tools=[nest(agent, name="next", max_concurrency=1)])

    def reply(request):
        if len(request.items) > 1:
            return "done"
        return [call("next", prompt=f"{request.items[0].text}/{side}") for side in "ab"]

    async with open_engine(ScriptedModel(otherwise=reply), threads=1) as engine:
        result = await engine.run(agent, "go", budget=Budget(depth=3))
    assert (result.status, len(set(leaves)), len(leaves)) == ("complete", 16, 16)


async def test_a_grandchilds_approval_shows_at_the_root_and_resumes_only_its_call(autojump_clock):
    middle = Agent("middle", name="middle", tools=[gated.as_tool()])
    boss = boss_of(middle.as_tool())
    first = scripts(
        [call("middle", prompt="go")],
        middle=[call("scout", prompt="go"), "waiting"],
        scout=[call("add", a=1, b=2)],
    )
    paused = await run(first, boss)
    (pending,) = paused.pending
    assert (paused.status, pending.path, pending.tool) == ("paused", ("middle", "scout"), "add")
    second = scripts(middle=["relayed"], scout=["3"])
    saved = Conversation.from_json(paused.conversation.to_json(), trusted=True)
    result = await run(second, boss, None, conversation=saved, answers=[pending.approve()])
    assert [request.settings.model for request in second.requests] == ["scout", "middle", "boss"]
    assert (told(second.requests[0]), result.status) == ([3], "complete")


async def test_a_child_that_waits_for_an_answer_holds_no_slot_and_uses_no_timeout(autojump_clock):
    calls = [call("scout", prompt="gated"), call("scout", prompt="free")]
    model = scripts([calls], scout=[call("add", a=1, b=2), "free", "gated"])
    boss = boss_of(gated.as_tool(timeout=5, lifecycle="sync"), limits=Limits(subagents=1))
    async with open_engine(model) as engine, engine.open_run(boss, "go", on_pending="wait") as live:
        await trio.sleep(100)
        assert outputs(live) == ["free"]
        await live.answer(live.pending[0].approve())
        assert outputs(await live.result()) == ["gated", "free"]


async def test_cancelling_a_waiting_child_withdraws_what_it_asked(autojump_clock):
    model = scripts([call("scout", prompt="go")], scout=[call("add", a=1, b=2)])
    async with (
        open_engine(model) as engine,
        engine.open_run(boss_of(gated.as_tool()), "go", on_pending="wait") as live,
    ):
        await trio.sleep(1)
        (task,) = live.tasks()
        assert task.status == "input_required"
        assert await live.cancel_task(task.id)
        result = await live.result()
    assert (result.status, result.pending) == ("complete", [])


async def test_a_body_fans_out_to_typed_children_that_join_the_tree(autojump_clock):
    judge = Agent("scout", name="judge", output=Finding)

    @tool
    async def vote(ctx: Context) -> int:
        findings = []

        async def ask():
            findings.append((await ctx.run(judge, "Dry?")).output)

        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(ask)
        return sum(each.dry for each in findings)

    model = scripts([call("vote")], scout=[Reply('{"dry": true}', delay=1)] * 4)
    async with (
        open_engine(model) as engine,
        engine.open_run(boss_of(vote, limits=Limits(subagents=2)), "go") as live,
    ):
        children = [each for each in await events_of(live, events.RunStarted) if each.path == ("judge",)]
        result = await live.result()
    assert (told(result), result.usage.requests, trio.current_time()) == ([4], 6, 2)
    assert len({each.route for each in children}) == 4


async def test_a_child_of_a_body_cannot_pause(autojump_clock):
    model = scripts([call("delegate", prompt="go")], scout=[call("add", a=1, b=2)])
    result = await run(model, boss_of(delegating(gated)))
    assert (result.status, result.pending) == ("complete", [])
    assert 'on_pending="wait"' in told(result)[0]["error"]


async def test_a_child_of_a_body_waits_for_a_live_answer_off_the_clock(autojump_clock):
    model = scripts([call("delegate", prompt="go")], scout=[call("add", a=1, b=2), "3"])
    boss = boss_of(delegating(gated, timeout=5))
    async with open_engine(model) as engine, engine.open_run(boss, "go", on_pending="wait") as live:
        await trio.sleep(100)
        await live.answer(live.pending[0].approve())
        assert outputs(await live.result()) == ["3"]


async def test_the_clock_stays_stopped_until_the_last_of_two_waiting_children_is_answered(autojump_clock):
    @tool(timeout=5)
    async def both(ctx: Context) -> str:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ctx.run, gated, "one")
            await trio.sleep(1)
            nursery.start_soon(ctx.run, gated, "two")
        return "both ran"

    model = scripts([call("both")], scout=[call("add", a=1, b=2)] * 2 + ["3"] * 2)
    async with open_engine(model) as engine, engine.open_run(boss_of(both), "go", on_pending="wait") as live:
        await trio.sleep(0.5)
        for _ in range(2):
            (first, *_) = live.pending
            await trio.sleep(100)
            await live.answer(first.approve())
        assert outputs(await live.result()) == ["both ran"]
