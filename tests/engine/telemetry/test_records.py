"""What an integration is told, and that it can do a run no harm."""

import pytest
import trio

from terzetto import Agent, CallbackError, ProviderError, ToolError, UsageError, open_engine, tool
from terzetto import telemetry as t
from terzetto.hooks import PreToolUse
from terzetto.testing import Reply, ScriptedModel, call


class Diary(t.Integration):
    def __init__(self, recording=t.Integration.recording):
        self.recording = recording
        self.told = []

    async def on_event(self, invocation, record):
        self.told.append((invocation, record))

    def of(self, kind):
        return [record for _, record in self.told if isinstance(record, kind)]

    @property
    def outline(self):
        return [f"{type(record).__name__} {record.step}" for _, record in self.told]


@tool
async def look(query: str) -> str:
    return "RESULT"


@tool
async def fail() -> str:
    raise ToolError("RESULT went wrong, with Bearer abcdef123456")


@tool(timeout=1)
async def hang() -> str:
    await trio.sleep_forever()


@tool(require_approval=True)
async def pay() -> str:
    return "paid"


AGENT = Agent("m", name="clerk", instructions="INSTRUCTIONS", tools=[look, fail, hang, pay])


async def diary_of(*steps, agent=AGENT, **recording):
    diary = Diary(t.Recording(**recording))
    async with open_engine(ScriptedModel(*steps), telemetry=[diary]) as engine:
        await engine.run(agent, "PROMPT", context="CONTEXT")
    return diary


async def test_a_run_is_told_step_by_step():
    diary = await diary_of(call("look", query="a"), "done")
    assert diary.outline == [
        "Started 0",
        *("StepStarted 1", "ModelCallStarted 1", "ModelCallFinished 1"),
        *("ToolCallStarted 1", "ToolCallFinished 1", "StepFinished 1"),
        *("StepStarted 2", "ModelCallStarted 2", "ModelCallFinished 2", "StepFinished 2"),
        "Finished 2",
    ]
    (invocation,) = {invocation for invocation, _ in diary.told}
    assert (invocation.agent, invocation.model, invocation.parent) == ("clerk", "m", None)
    answers = diary.of(t.ModelCallFinished)
    assert [(it.finish_reason, it.response_id, it.usage.input_tokens) for it in answers] == [
        ("tool_calls", "scripted", 10),
        ("stop", "scripted", 10),
    ]
    assert diary.of(t.Finished)[0].usage.input_tokens == 20


async def test_a_resume_is_a_new_invocation_whose_approved_calls_are_step_0():
    diary = Diary()
    async with open_engine(ScriptedModel(call("pay"), "done"), telemetry=[diary], secret="s" * 32) as engine:
        paused = await engine.run(AGENT, "go")
        (pending,) = paused.pending
        await engine.run(AGENT, conversation=paused.conversation, answers=[pending.approve()])
    assert [(it.status, it.pending) for it in diary.of(t.Finished)] == [
        ("paused", {pending.id: "approval"}),
        ("complete", {}),
    ]
    assert [it.step for it in diary.of(t.ToolCallFinished)] == [0]
    assert len({invocation.id for invocation, _ in diary.told}) == 2
    assert pending.signature not in repr(diary.told)


async def test_every_call_finishes_however_it_went(autojump_clock):
    calls = [call("fail"), call("hang"), call("look", query=None), call("unknown")]
    diary = await diary_of(calls, "done", outputs=True)
    finished = {it.tool: it for it in diary.of(t.ToolCallFinished)}
    assert {name: (it.status, it.error.type) for name, it in finished.items()} == {
        "fail": ("failed", "ToolError"),
        "hang": ("timed_out", "timed_out"),
        "look": ("refused", "refused"),
        "unknown": ("refused", "refused"),
    }
    assert finished["fail"].error.message == "RESULT went wrong, with [redacted]"
    assert len(diary.of(t.ToolCallStarted)) == 4
    assert [(it.step, it.source) for it in diary.of(t.Errored)] == [(1, "tool")] * 4


async def test_a_background_call_is_told_once_under_the_step_that_made_it(autojump_clock):
    @tool(lifecycle="background")
    async def slow() -> str:
        await trio.sleep(10)
        return "late"

    diary = await diary_of(call("slow"), "waiting", "done", agent=Agent("m", tools=[slow]), outputs=True)
    assert [(it.step, it.output) for it in diary.of(t.ToolCallFinished)] == [(1, "late")]


async def test_a_retry_is_another_model_call_of_the_same_step(autojump_clock):
    diary = await diary_of(ProviderError("busy", status=503, failure="transient"), "done")
    assert diary.outline[1:-1] == [
        *("StepStarted 1", "ModelCallStarted 1", "ModelCallFinished 1", "Errored 1"),
        *("ModelCallStarted 1", "ModelCallFinished 1", "StepFinished 1"),
    ]
    assert [(it.source, it.error) for it in diary.of(t.Errored)] == [
        ("model", t.Fault("ProviderError", None, 503))
    ]


@pytest.mark.parametrize(
    ("agent", "error", "source"),
    [(AGENT, ProviderError, "model"), (Agent(lambda turn: 1 / 0), CallbackError, "callback")],
)
async def test_a_run_that_fails_says_where(agent, error, source):
    diary = Diary()
    with pytest.raises(error):
        async with open_engine(ScriptedModel(ProviderError("no", status=400)), telemetry=[diary]) as engine:
            await engine.run(agent, "go")
    assert diary.of(t.Errored)[-1].source == source
    assert diary.of(t.Finished)[0].status == "failed"


async def test_a_hook_that_fails_is_an_error_of_its_step():
    agent = Agent("m", tools=[look], hooks={PreToolUse: lambda use: 1 / 0})
    diary = await diary_of(call("look", query="a"), "done", agent=agent)
    assert [(it.step, it.source) for it in diary.of(t.Errored)] == [(1, "hook"), (1, "tool")]


async def test_a_cancelled_run_is_aborted_even_if_the_engine_goes_with_it(autojump_clock):
    diary = Diary()
    with trio.move_on_after(5):
        async with open_engine(
            ScriptedModel(call("look", query="a"), Reply("so", delay=10)), telemetry=[diary]
        ) as engine:
            await engine.run(AGENT, "go")
    assert diary.outline[-2:] == ["ModelCallFinished 2", "Aborted 1"]
    assert diary.of(t.ModelCallFinished)[-1].finish_reason == "cancelled"


@pytest.mark.parametrize("inputs", [False, True])
@pytest.mark.parametrize("outputs", [False, True])
async def test_content_is_told_only_on_request(inputs, outputs):
    diary = await diary_of(
        [call("look", query="ARGUMENT"), call("fail")], "ANSWER", inputs=inputs, outputs=outputs
    )
    told = repr(diary.told)
    assert [word in told for word in ("INSTRUCTIONS", "PROMPT", "ARGUMENT")] == [inputs] * 3
    assert [word in told for word in ("RESULT", "ANSWER")] == [outputs] * 2
    assert "CONTEXT" not in told


async def test_an_agent_that_is_not_covered_is_left_out_with_its_subagents():
    class Discreet(Diary):
        def covers(self, agent):
            return agent.name != "private"

    private = Agent("m", name="private", tools=[Agent("m", name="leaf").as_tool(lifecycle="sync")])
    root = Agent("m", name="root", tools=[private.as_tool(lifecycle="sync")])
    model = ScriptedModel(call("private", prompt="a"), call("leaf", prompt="b"), "1", "2", "3")
    async with open_engine(model, telemetry=[discreet := Discreet(), diary := Diary()]) as engine:
        await engine.run(root, "go")
    assert {invocation.agent for invocation, _ in discreet.told} == {"root"}
    top, middle, leaf = dict.fromkeys(invocation for invocation, _ in diary.told)
    assert (middle.parent, leaf.parent, leaf.path) == (top.id, middle.id, ("private", "leaf"))


async def test_a_stuck_or_failing_integration_holds_up_neither_the_run_nor_the_others(autojump_clock, caplog):
    class Stuck(t.Integration):
        backlog = 5

        async def on_event(self, invocation, record):
            await trio.sleep_forever()

    class Failing(t.Integration):
        def in_place(self, invocation, record):
            raise OSError

        async def on_event(self, invocation, record):
            raise OSError

    model = ScriptedModel(call("look", query="a"), "done")
    async with open_engine(model, telemetry=[Stuck(), Failing(), diary := Diary()]) as engine:
        assert (await engine.run(AGENT, "go")).text == "done"
        assert trio.current_time() == 0
    assert trio.current_time() == Stuck.flush_timeout
    assert len(diary.told) == 12
    assert "Stuck missed 12 records" in caplog.text
    assert "Failing missed 0 records and raised 24 times" in caplog.text


async def test_subscribers_see_the_same_with_telemetry_on():
    seen = []
    for telemetry in ([], [Diary()]):
        model = ScriptedModel(call("look", query="a"), "all done")
        async with open_engine(model, telemetry=telemetry) as engine, engine.open_run(AGENT, "go") as run:
            seen.append([(event.seq, type(event)) async for event in run.events()])
    assert seen[0] == seen[1]


@pytest.mark.parametrize("wrong", [Diary(), [Diary], [print]])
async def test_what_is_no_list_of_integrations_is_refused(wrong):
    with pytest.raises(UsageError, match="list of Integrations"):
        async with open_engine(telemetry=wrong):
            pass
