import itertools

import pytest
import trio

from terzetto import (
    Agent,
    Conversation,
    Escalation,
    LoopDetection,
    LoopGuard,
    Message,
    Only,
    ToolError,
    open_engine,
    tool,
)
from terzetto.hooks import DoomLoopDetected, DoomLoopDetectedResult
from terzetto.testing import ScriptedModel, call
from tests.scenes import add, errors, nap, outline, outputs, run

ADD = call("add", a=1, b=2)
STRICT = LoopDetection.strict()


@tool(require_approval=True)
async def pay(amount: int) -> str:
    return "paid"


def warnings(items):
    return [item.text for item in items[1:] if isinstance(item, Message) and item.role == "user"]


async def forever(step, *, tools=(add,), **options):
    model = ScriptedModel(otherwise=step)
    return await run(model, Agent("m", tools=tools, **options)), model


async def approving(model, agent):
    """Each approval comes in a new engine, through JSON."""
    result = await run(model, agent)
    while result.pending:
        saved = Conversation.from_json(result.conversation.to_json(), trusted=True)
        result = await run(
            model, agent, None, conversation=saved, answers=[it.approve() for it in result.pending]
        )
    return result


class TestDefault:
    @pytest.mark.parametrize("cycle", [1, 2])
    async def test_a_stuck_model_is_warned_and_then_stopped(self, cycle):
        @tool
        async def fetch(page: int) -> str:
            raise ToolError(f"no page {page}")

        steps = itertools.cycle([["Let me retry.", call("fetch", page=page)] for page in range(cycle)])
        result, model = await forever(lambda _: next(steps), tools=[fetch])
        assert (result.status, result.reason, result.verdict.streak) == ("stopped", "loop_detected", 20)
        assert len(model.requests) == len(outputs(result.conversation.items)) == 20 + cycle
        assert [len(warnings(each.items)) for each in model.requests][3 + cycle : 5 + cycle] == [0, 1]

    async def test_changing_and_declared_polls_go_on(self):
        ticks = itertools.count()
        changing = tool(name="changing")(lambda: next(ticks))
        declared = tool(name="declared", loop_key=False)(lambda: "queued")
        model = ScriptedModel(*[call("changing")] * 25, *[call("declared")] * 25, "done")
        result = await run(model, Agent("m", tools=[changing, declared]))
        assert (result.status, warnings(result.conversation.items)) == ("complete", [])

    async def test_it_can_be_turned_off(self):
        result = await run(ScriptedModel(*[ADD] * 25, "done"), Agent("m", tools=[add], loop_detection=False))
        assert result.status == "complete"

    async def test_a_streak_lasts_across_pauses_and_not_across_input(self):
        model, agent = ScriptedModel(*[call("pay", amount=1)] * 21, ADD, "done"), Agent("m", tools=[pay, add])
        stopped = await approving(model, agent)
        assert (stopped.reason, len(warnings(stopped.conversation.items))) == ("loop_detected", 16)
        result = await run(model, agent, "Try adding.", conversation=stopped.conversation)
        assert (result.status, result.verdict) == ("complete", None)

    async def test_a_subagent_that_is_stuck_is_stopped_alone(self):
        child = Agent("child", name="child", tools=[add])
        model = ScriptedModel(by_model={"m": [call("child", prompt="go"), "done"]}, otherwise=ADD)
        result = await run(model, Agent("m", tools=[child.as_tool(lifecycle="sync")]))
        assert result.status == "complete"
        assert "loop_detected" in errors(result.conversation.items)[0]

    async def test_relaunching_a_task_for_the_same_result_is_a_loop(self, autojump_clock):
        @tool(lifecycle="background")
        async def build() -> str:
            await trio.sleep(5)
            return "broken"

        steps = itertools.cycle([call("build"), "Waiting."])
        assert (await forever(lambda _: next(steps), tools=[build]))[0].reason == "loop_detected"


class TestStrict:
    async def test_a_call_runs_twice_is_refused_three_times_and_stops_the_run(self):
        result, model = await forever(ADD, loop_detection=STRICT)
        assert outline(result.conversation.items)[2::2] == ["output 3"] * 2 + ["error"] * 4
        assert (result.reason, result.verdict.tool, len(model.requests)) == ("loop_detected", "add", 6)

    async def test_only_the_repeated_call_of_a_round_is_refused(self):
        model = ScriptedModel(*[[ADD, call("add", a=n, b=0)] for n in range(3)], "done")
        result = await run(model, Agent("m", tools=[add], loop_detection=STRICT))
        assert outline(result.conversation.items)[-3:-1] == ["error", "output 2"]

    async def test_streaks_last_from_run_to_run_and_a_stop_does_not(self):
        stopped, _ = await forever(ADD, loop_detection=STRICT)
        agent = Agent("m", tools=[add], loop_detection=STRICT)
        again = await run(ScriptedModel(ADD), agent, "go on", conversation=stopped.conversation)
        other = await run(ScriptedModel("fine"), agent, "go on", conversation=stopped.conversation)
        assert (again.verdict.streak, other.status) == (7, "complete")

    async def test_a_run_cancelled_before_its_verdict_judges_the_round_on_resuming(self, autojump_clock):
        async def ponder(detected):
            await trio.sleep(10)

        agent = Agent("m", tools=[add], loop_detection=STRICT, hooks={DoomLoopDetected: ponder})
        async with open_engine(ScriptedModel(ADD, ADD, ADD, "done")) as engine:
            async with engine.open_run(agent, "go") as live:
                await trio.sleep(15)
            result = await engine.run(agent, conversation=live.conversation)
        assert outline(result.conversation.items)[2::2] == ["output 3", "output 3", "error"]

    async def test_manual_calls_are_exempt(self):
        ask = tool(name="ask", lifecycle="manual")(lambda: "")
        model, agent = ScriptedModel(otherwise=call("ask")), Agent("m", tools=[ask], loop_detection=STRICT)
        result = await run(model, agent)
        for _ in range(7):
            answers = [result.pending[0].resolve("no")]
            result = await run(model, agent, None, conversation=result.conversation, answers=answers)
        assert result.status == "paused"

    async def test_warnings_make_one_message_which_outlasts_a_pause(self):
        both = [ADD, call("add", a=0, b=0), call("pay", amount=1)]
        agent = Agent("m", tools=[add, pay], loop_detection=LoopDetection.strict(observe=None, steer=2))
        await approving(model := ScriptedModel(both, both, "done"), agent)
        [warning] = warnings(model.requests[-1].items)
        assert [line.split()[3] for line in warning.splitlines()] == ["add", "pay"]

    async def test_an_escalation_alters_one_request_at_a_time_until_it_is_spent(self):
        escalation = Escalation("strong", advisor={"model": "wise"}, limit=2)
        detection = LoopDetection.strict(observe=None, escalate=2, block=None, escalation=escalation)
        agent = Agent("m", tools=[pay, add], loop_detection=detection, params={"models": ["m", "n"]})
        await approving(model := ScriptedModel(otherwise=[call("pay", amount=1), ADD]), agent)
        assert [each.settings.model for each in model.requests] == ["m", "m", "strong", "strong", "m", "m"]
        escalated = model.requests[2].settings
        assert (escalated.params, escalated.tool_choice) == ({}, Only("openrouter:advisor"))
        parameters = escalated.tools[-1].config["parameters"]
        assert (parameters["model"], parameters["forward_transcript"]) == ("wise", True)
        assert warnings(model.requests[2].items)

    @pytest.mark.parametrize(("override", "rounds"), [("stop", 2), ("observe", 8), ("escalate", 8)])
    async def test_the_last_override_wins_if_it_is_possible(self, override, rounds):
        handlers = [lambda _: DoomLoopDetectedResult("block"), lambda _: DoomLoopDetectedResult(override)]
        agent = Agent("m", tools=[add], loop_detection=STRICT, hooks={DoomLoopDetected: handlers})
        items = (await run(ScriptedModel(*[ADD] * 8, "done"), agent)).conversation.items
        assert (len(outputs(items)), len(errors(items))) == (rounds, override == "stop")


def sums(count):
    return [call("add", a=n, b=0) for n in range(count)]


class TestGuard:
    async def test_a_budget_is_exact_under_parallel_calls_and_leads_to_the_final_turn(self, autojump_clock):
        model = ScriptedModel([call("nap", seconds=n) for n in range(1, 21)], "done")
        result = await run(model, Agent("m", tools=[nap], loop_guard=LoopGuard(max_calls=5)))
        assert (result.reason, result.text, len(errors(result.conversation.items))) == (
            "loop_guard",
            "done",
            15,
        )

    async def test_a_finding_steers_and_a_refusal_is_the_calls_error(self):
        result = await run(
            ScriptedModel(ADD, ADD, ADD, "done"), Agent("m", tools=[add], loop_guard=LoopGuard)
        )
        assert "same outcome 2 times" in warnings(result.conversation.items)[0]
        assert "3 identical calls" in errors(result.conversation.items)[0]

    async def test_refusals_cannot_go_on_for_ever(self):
        result, model = await forever(ADD, loop_guard=LoopGuard(max_calls=5), loop_detection=False)
        assert (result.reason, len(model.requests)) == ("loop_guard", 7)

    async def test_the_time_limit_interrupts_a_call(self, autojump_clock):
        guard = LoopGuard(max_duration=10, now=trio.current_time)
        result = await run(
            ScriptedModel(call("nap", seconds=99), "done"), Agent("m", tools=[nap], loop_guard=guard)
        )
        assert (result.reason, trio.current_time()) == ("loop_guard", 10)

    @pytest.mark.parametrize(("shared", "refused"), [(True, 1), (False, 0)])
    async def test_a_guard_is_shared_by_runs_unless_each_makes_its_own(self, shared, refused):
        def make():
            return LoopGuard(max_calls=3)

        agent = Agent("m", tools=[add], loop_guard=make() if shared else make)
        results = [await run(ScriptedModel(sums(2), "done"), agent) for _ in range(2)]
        assert len(errors(results[1].conversation.items)) == refused

    async def test_a_call_counts_once_however_often_it_pauses(self):
        guard, child = LoopGuard(), Agent("child", name="child", tools=[pay])
        payments = [call("pay", amount=n) for n in range(4)]
        model = ScriptedModel(
            by_model={"m": [call("child", prompt="go")], "child": payments}, otherwise="done"
        )
        result = await approving(model, Agent("m", tools=[child.as_tool(lifecycle="sync")], loop_guard=guard))
        assert (outputs(result.conversation.items), guard.summary().total_calls) == (["done"], 1)
