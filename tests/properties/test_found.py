"""Scenarios that the long profile found, kept because a quick run would seldom meet them."""

import pytest
import trio

from terzetto import Agent, Budget, tool
from terzetto.testing import Act, Invoke, Respond, Scenario, Simulation, verify
from tests.properties.trees import Level, judge, simulation


def play(levels, scenario):
    trace = simulation(levels, Budget()).play(scenario)
    judge(trace, levels)
    return trace


@pytest.mark.parametrize("deed", ["cancel", "leave"])
def test_a_retried_body_shows_again_what_its_child_awaits(deed):
    asking = [Invoke("guarded", {"n": 0}, returns=True, answer="late"), Invoke("plain", {"n": 0}, 1, True)]
    replies = {"root": [Respond([Invoke("child_caller", {"n": 0})])], "child": [Respond(asking)]}
    trace = play(
        (Level(), Level(("guarded", "plain"), link="safe_nested")),
        Scenario(replies=replies, acts=[Act(deed, after=7, ticks=5)], waits=True),
    )

    assert [run.result.status for run in trace.runs] == ["cancelled", "complete"]
    assert len(trace.calls("guarded", status="completed")) == 1


def test_a_subagent_that_was_cancelled_before_its_first_entry_is_resumed():
    replies = {"root": [Respond([Invoke("child", {"prompt": "Go."})])]}
    scenario = Scenario(replies=replies, acts=[Act("cancel", after=3, ticks=40)])
    trace = play((Level(), Level(features=("slow_hooks",))), scenario)

    first, second = (run.result for run in trace.runs)
    assert not any(entries for route, entries in first.conversation.journals.items() if route)
    assert (first.status, second.status) == ("cancelled", "complete")
    assert [request.path for request in trace.requests].count(("child",)) == 1


@pytest.mark.parametrize("deed", ["cancel", "interrupt"])
def test_a_body_that_fails_just_as_it_is_cancelled_does_not_fail_the_run(deed):
    async def fail_when_cancelled():
        try:
            await trio.sleep_forever()
        finally:
            raise RuntimeError("The cleanup failed.")

    async def fan_out() -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fail_when_cancelled)
            await trio.sleep_forever()

    scenario = Scenario(replies={"agent": [Respond([Invoke("fan_out")])]}, acts=[Act(deed, after=3, ticks=9)])
    trace = Simulation(Agent("m", tools=[tool(fan_out)]), real=["fan_out"]).play(scenario)

    assert trace.runs[0].error is None
    assert [group.exceptions[0].args for group in trace.errors] == [("The cleanup failed.",)]
    verify(trace)


def test_a_message_to_a_run_that_only_repeats_its_result_is_refused():
    trace = play((Level(),), Scenario(acts=[Act("crash", after=5, ticks=1), Act("steer", after=3)]))

    assert [delivery.accepted for delivery in trace.deliveries] == [False]
    assert (trace.result.status, len(trace.requests)) == ("complete", 1)
