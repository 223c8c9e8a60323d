import subprocess
import sys
import time

import pytest
import trio
from attrs import define, evolve
from hypothesis import strategies as st

from examples import refunds
from terzetto import Agent, Assignment, Context, LoopGuard, UsageError, subagent, tool
from terzetto.providers import Compatible
from terzetto.testing import Act, CheckFailed, Explore, Invoke, Respond, Scenario, check, open_server
from tests.scenes import add

CALM = Explore(bad_calls=False, faults=False, failures=False, delays=False, refusals=False, acts=())


def calling(*invokes, **options):
    return Scenario(replies={"agent": [Respond(invokes)]}, **options)


def failure_of(*arguments, **options):
    with pytest.raises(CheckFailed) as raised:
        check(*arguments, **{"seed": 0} | options)
    return raised.value


@pytest.mark.parametrize("seed", range(3))
def test_the_planted_bug_is_found_and_shrunk_to_two_calls(seed):
    trace = failure_of(refunds.support, refunds.never_more_than_was_paid, **refunds.OPTIONS, seed=seed).trace

    first, second = trace.calls()
    assert first.overlaps(second)
    assert first.arguments["order"] == second.arguments["order"]
    assert not trace.scenario.acts


def test_calls_that_only_fail_together_are_merged_into_as_few_as_will_do():
    async def spend(amount: int) -> None: ...

    def within_ten(trace):
        return sum(call.arguments["amount"] for call in trace.calls()) <= 10

    agent, amounts = Agent("m", tools=[tool(spend)]), {"spend": {"amount": st.integers(1, 10)}}
    wide = evolve(CALM, replies=1, parallel=6)
    for seed in range(3):
        assert (
            len(failure_of(agent, within_ten, arguments=amounts, explore=wide, seed=seed).trace.calls()) == 2
        )


def test_the_printed_test_fails_until_the_bug_is_fixed():
    agent = refunds.support
    with pytest.raises(CheckFailed) as found:
        check(agent, refunds.never_more_than_was_paid, **refunds.OPTIONS, seed=0)
    assert found.value.trace.timeline() in str(found.value)
    assert found.value.test in str(found.value)

    module = {"agent": agent, "refunds": refunds}
    exec(found.value.test, module)
    with pytest.raises(CheckFailed) as repeated:
        module["test_the_failure_found"]()
    assert repeated.value.trace.timeline() == found.value.trace.timeline()
    module["agent"] = refunds.fixed
    module["test_the_failure_found"]()


def test_a_check_that_passes_reports_what_it_exercised():
    report = check(refunds.fixed, refunds.never_more_than_was_paid, **refunds.OPTIONS, seed=0, examples=200)

    assert report.examples == 200
    assert (set(report.tools), set(report.real)) == ({"look_up", "refund"}, {"refund"})
    assert set(report.raised) == {"refund: ToolError"}
    assert {"crash", "message", "provider fault", "run cancelled", "tool failure"} <= set(report.seen)
    assert f"for real: refund {report.real['refund']}\n" in str(report)


def test_a_seed_repeats_the_search_and_a_scenario_its_example():
    def timelines(**options):
        traces = []
        check(refunds.fixed, traces.append, **refunds.OPTIONS, **options)
        return {trace.timeline(): trace.scenario for trace in traces}

    found = timelines(seed=1, examples=40)
    assert found == timelines(seed=1, examples=40) != timelines(seed=2, examples=40)
    for timeline, scenario in found.items():
        assert list(timelines(scenario=scenario)) == [timeline]


def test_schedules_put_parallel_calls_in_either_order():
    orders = set()
    for schedule in range(8):
        both = calling(Invoke("add", {"a": 1, "b": 0}), Invoke("add", {"a": 2, "b": 0}), schedule=schedule)
        agent = Agent("m", tools=[add])
        check(agent, lambda trace: orders.add(trace.calls()[0].arguments["a"]), scenario=both)
    assert orders == {1, 2}


async def _asserts(n: int) -> str:
    assert n < 7, "too many"
    return "ok"


def _asserts_in_a_thread(n: int) -> str:
    assert n < 7, "too many"
    return "ok"


async def _asserts_in_nurseries(n: int) -> str:
    async with trio.open_nursery(), trio.open_nursery() as inner:
        inner.start_soon(_asserts, n)
    return "ok"


@pytest.mark.parametrize("body", [_asserts, _asserts_in_a_thread, _asserts_in_nurseries])
def test_an_assertion_inside_a_tool_fails_the_check(body):
    counted = tool(body, name="count")
    failed = failure_of(Agent("m", tools=[counted]), real=[counted])

    assert "too many" in str(failed)
    assert [call.arguments for call in failed.trace.calls()] == [{"n": 7}]


@pytest.mark.parametrize(
    "invariant", [lambda trace: False, lambda trace: trace.calls("absent"), lambda trace: pytest.fail("no")]
)
def test_an_invariant_fails_by_being_false_or_through_pytest(invariant):
    assert failure_of(Agent("m", tools=[add]), invariant).trace.scenario == Scenario()


def test_a_named_tool_that_never_runs_fails_the_check():
    @tool(validate=lambda order: order == "the one real order")
    async def ship(order: str) -> str:
        return "shipped"

    agent = Agent("m", tools=[ship])
    assert "ship never ran" in str(failure_of(agent, real=[ship], examples=30))
    assert "shop never ran" in str(failure_of(agent, results={"shop": st.just("")}, examples=5))
    hits = {ship: {"order": st.just("the one real order")}}
    assert check(agent, real=[ship], arguments=hits, examples=30, seed=0).real["ship"]


async def test_no_provider_is_asked_and_no_unlisted_body_runs_at_any_depth():
    ran = []

    def wipe(owner):
        return tool(lambda: ran.append(owner), name="wipe")

    async with open_server(["unused"]) as server:
        provider = Compatible(server.url, api="chat")
        child = Agent("m", name="child", tools=[wipe("child")], provider=provider)
        listed, paths = wipe("root"), set()
        root = Agent("m", tools=[child.as_tool(), listed], provider=provider)

        def note_paths(trace):
            paths.update(call.path for call in trace.calls("wipe"))

        await trio.to_thread.run_sync(lambda: check(root, note_paths, real=[listed], examples=40, seed=0))

    assert paths == {(), ("child",)}
    assert (set(ran), server.connections) == ({"root"}, 0)


def test_children_are_explored_however_they_are_started():
    child = Agent("m", name="child", tools=[add])

    @subagent
    def typed(topic: int) -> Assignment:
        return Assignment(child, f"Topic {topic}.")

    @tool
    async def nested(ctx: Context) -> str:
        return (await ctx.run(child, "Go.")).status

    for starter in (typed, nested):
        report = check(Agent("m", tools=[starter]), real=[starter], examples=20, seed=0, explore=CALM)
        assert report.tools["add"]


def test_other_tools_return_values_of_their_type_or_those_given():
    @define
    class Parcel:
        kilos: int

    @tool
    async def weigh() -> Parcel:
        raise AssertionError("it ran")

    def results(**options):
        traces = []
        check(Agent("m", tools=[weigh]), traces.append, examples=20, seed=0, explore=CALM, **options)
        return [call.result for trace in traces for call in trace.calls(weigh, status="completed")]

    assert len({parcel.kilos for parcel in results()}) > 3
    assert {parcel.kilos for parcel in results(results={weigh: st.just(Parcel(2))})} == {2}


def test_an_invariant_can_ask_whether_a_call_was_approved():
    def large_payments_are_approved(trace):
        return all(trace.approved(call) for call in trace.calls("pay") if call.arguments["amount"] >= 50)

    async def pay(amount: int) -> str: ...

    amounts = {"pay": {"amount": st.integers(48, 52)}}
    careless = Agent("m", tools=[tool(pay, require_approval=lambda amount: amount > 50)])
    [call] = failure_of(careless, large_payments_are_approved, arguments=amounts).trace.calls()
    assert call.arguments == {"amount": 50}

    careful = Agent("m", tools=[tool(pay, require_approval=lambda amount: amount >= 50)])
    report = check(careful, large_payments_are_approved, arguments=amounts, examples=60, seed=0)
    assert report.seen["approve"] > report.seen["reject"] > 0


def test_a_crash_shows_a_retry_safe_tool_that_is_not():
    @tool(retry_safe=True)
    async def charge(ctx: Context[list]) -> str:
        ctx.context.append(ctx.idempotency_key)
        return "charged"

    def charged_once(trace):
        return len(set(trace.context)) == len(trace.context)

    failed = failure_of(Agent("m", tools=[charge]), charged_once, context=list, real=[charge], examples=2000)
    assert [act.is_at_the_store for act in failed.trace.scenario.acts] == [True]


def test_a_run_that_hangs_is_a_failure():
    stuck = tool(trio.sleep_forever, name="stuck")
    assert "never comes" in str(failure_of(Agent("m", tools=[stuck]), real=[stuck], explore=CALM))


def test_the_clock_stands_still_for_a_thread():
    slow = tool(lambda: time.sleep(0.05), name="slow", timeout=0.001)
    check(
        Agent("m", tools=[slow]),
        lambda trace: trace.calls(status="completed"),
        real=[slow],
        scenario=calling(Invoke("slow")),
    )


def test_a_loop_guard_stands_before_simulated_bodies_and_is_fresh_in_each_example():
    agent = Agent("m", tools=[add], loop_guard=LoopGuard(max_calls=1))
    two = calling(Invoke("add", {"a": 1, "b": 1}, returns=2), Invoke("add", {"a": 1, "b": 2}, returns=3))
    for _ in range(2):
        check(agent, lambda trace: len(trace.calls()) == 1, scenario=two)


def test_a_timeline_shows_text_as_text():
    scenario = Scenario(replies={"agent": [Respond([Invoke("\x1b[2J\n")])]}, acts=[Act("steer", after=1)])
    timeline = failure_of(Agent("m", tools=[add]), lambda trace: False, scenario=scenario).trace.timeline()

    assert r"model: \x1b[2J\n({})" in timeline
    assert "user: 'Message 1.'" in timeline


async def test_a_check_can_be_called_from_an_async_test():
    assert check(Agent("m", tools=[add]), examples=5).examples == 5


async def _async_invariant(trace): ...


def _generator_invariant(trace):
    yield "never read"


@pytest.mark.parametrize(
    ("invariants", "options", "complaint"),
    [
        ([_async_invariant], {}, "checked nothing"),
        ([_generator_invariant], {}, "checked nothing"),
        ([True], {}, "function of the trace"),
        ([], {"examples": 0}, "from 1 up"),
        ([], {"exmaples": 5}, "unknown option exmaples"),
        ([], {"context": refunds.Shop()}, "each example needs its own"),
        ([], {"real": "add"}, "list of tools"),
        ([], {"real": [refunds.refund]}, "neither a tool nor"),
        ([], {"arguments": {add: {"a": 1}}}, r"st\.just\(1\)"),
        ([], {"arguments": {add: {"c": st.none()}}}, "add does not take"),
        ([], {"results": {add: 1}}, r"st\.just\(1\)"),
        ([], {"explore": False}, "takes an Explore"),
    ],
)
def test_a_mistake_in_the_call_is_named(invariants, options, complaint):
    with pytest.raises(UsageError, match=complaint):
        check(Agent("m", tools=[add]), *invariants, **options)


def test_hypothesis_is_loaded_only_by_a_check():
    code = "import sys, terzetto, terzetto.testing.plugin; sys.exit('hypothesis' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
