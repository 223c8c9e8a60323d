"""What hooks hear of pauses, refusals and the other ways in which a run ends."""

import pytest
import trio

from terzetto import Agent, Hooks, LoopDetection, open_engine, step_count_is, tool
from terzetto.hooks import (
    PermissionRequest,
    PermissionRequestResult,
    PostModelCall,
    PostToolUse,
    PostToolUseFailure,
    PreToolUse,
    PreToolUseResult,
    SessionEnd,
)
from terzetto.testing import Reply, ScriptedModel, call
from tests.playing import play
from tests.scenes import add, nap, run

ADD = call("add", a=1, b=2)
gated = tool(add.run, require_approval=True)


@pytest.fixture
def seen():
    return []


@pytest.fixture
def after_calls(seen):
    return Hooks(dict.fromkeys([PostToolUse, PostToolUseFailure], seen.append))


async def test_a_denied_or_rejected_call_fires_no_post_hook(after_calls, seen):
    agent = Agent("m", tools=[gated], hooks=after_calls)
    paused = await run(model := ScriptedModel(ADD, "ok", ADD, "ok"), agent)
    await run(model, agent, None, conversation=paused.conversation, answers=[paused.pending[0].reject()])
    after_calls.on(PermissionRequest, lambda _: PermissionRequestResult("deny"))
    assert ((await run(model, agent)).status, seen) == ("complete", [])


async def test_a_rewrite_that_validation_refuses_is_a_failure(after_calls, seen):
    after_calls.on(PreToolUse, lambda _: PreToolUseResult(mutated_input={"a": -1, "b": 2}))
    await play([tool(add.run, validate=lambda a: a > 0)], ADD, agent={"hooks": after_calls})
    assert [(type(use), use.tool_input["a"]) for use in seen] == [(PostToolUseFailure, -1)]


@pytest.mark.parametrize("lifecycle", ["human", "deferred", "manual"])
async def test_a_paused_call_is_heard_of_only_when_it_is_answered(lifecycle, after_calls, seen):
    @tool(lifecycle=lifecycle)
    async def ask(ctx) -> int:
        return ctx.defer() if lifecycle == "deferred" else None

    model, agent = ScriptedModel(call("ask"), "ok"), Agent("m", tools=[ask], hooks=after_calls)
    paused = await run(model, agent)
    assert seen == []
    await run(model, agent, None, conversation=paused.conversation, answers=[paused.pending[0].resolve(7)])
    assert [(type(use), use.tool_output) for use in seen] == [(PostToolUse, 7)]


async def test_a_resume_a_retry_and_a_truncated_response_are_each_reported(seen):
    model = ScriptedModel(ADD, [], Reply("It is", finish_reason="length"))
    agent = Agent("m", tools=[gated], hooks={PostModelCall: seen.append})
    paused = await run(model, agent)
    await run(model, agent, None, conversation=paused.conversation, answers=[paused.pending[0].approve()])
    assert [each.turn_type for each in seen] == ["initial", "resume", "retry"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"stop_when": step_count_is(1), "final_turn": False}, "step_count"),
        ({"loop_detection": LoopDetection.strict()}, "loop_detected"),
        ({}, "interrupted"),
    ],
)
async def test_a_session_that_is_stopped_says_why(options, reason, seen, autojump_clock):
    agent = Agent("m", tools=[nap], hooks={SessionEnd: seen.append}, **options)
    async with open_engine(ScriptedModel(otherwise=call("nap", seconds=1))) as engine:
        live = await engine.spawn(agent, "go")
        await trio.sleep(5.5)
        live.interrupt()
        usage = (await live.result()).usage
    assert seen == [SessionEnd("stopped", reason, usage)]
