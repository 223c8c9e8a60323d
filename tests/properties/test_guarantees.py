"""One property for each guarantee, each over the trees and the events most likely to break it."""

from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from terzetto import Budget
from terzetto.testing import Act, Explore
from tests.properties.tools import TOOLS
from tests.properties.trees import BUDGETS, FEATURES, LIMITED, chains, examples, judge, simulation, trees

PENDING = ("guarded", "picky", "human", "guarded_human", "manual", "deferred", "ticket", "guarded_background")
TASKS = ("background", "limited_background", "safe_background", "listener", "deferred")
ENDINGS = ("cancel", "leave", "interrupt", "cancel_task")


def explore(guarantee, data, levels, budget, *deeds, **options):
    """One of the deeds, if any are given, is done in every example."""
    made = simulation(levels, budget, explore=Explore(**{"replies": 4} | options))
    scenario = data.draw(made.strategies.scenarios)
    scenario = evolve(scenario, stored=data.draw(st.booleans()))
    if deeds:
        act = data.draw(st.builds(Act, st.sampled_from(deeds), st.integers(0, 9), st.integers(0, 5)))
        scenario = evolve(scenario, acts=[act, *scenario.acts], observed=True)
    judge(made.play(scenario, data), levels, guarantee)


@examples(2)
@given(st.data(), trees(), BUDGETS)
def test_paired(data, levels, budget):
    explore("Paired", data, levels, budget, "steer", *ENDINGS)


@examples(2)
@given(
    st.data(),
    trees(
        ("guarded", "picky", "validated", "guarded_background"),
        ("guards", "broken_guard", "asks", "one_round", "everything"),
    ),
)
def test_gated(data, levels):
    explore("Gated", data, levels, Budget(), faults=False, delays=False)


@examples(2)
@given(st.data(), trees(), BUDGETS)
def test_once(data, levels, budget):
    explore("Once", data, levels, budget, "crash", "crash", "outage", "leave", faults=False)


@examples(2)
@given(st.data(), trees(), BUDGETS)
def test_contained(data, levels, budget):
    explore("Contained", data, levels, budget, *ENDINGS)


@examples(2)
@given(
    st.data(),
    trees(
        ("plain", "limited", "exclusive", "background", "limited_background", "guarded"),
        ("narrow", "two_wide"),
    ),
    BUDGETS | LIMITED,
)
def test_bounded(data, levels, budget):
    explore("Bounded", data, levels, budget, bad_calls=False, parallel=4)


@examples(2)
@given(st.data(), trees((*TASKS, *PENDING)), BUDGETS)
def test_delivered(data, levels, budget):
    explore("Delivered", data, levels, budget, "steer", "send", "send_to_task")


@examples(2)
@given(st.data(), trees(TOOLS, ("compaction", "repair", "everything", "typed", "fallback", "detection")))
def test_stable(data, levels):
    explore("Stable", data, levels, Budget(), replies=6)


@examples(2)
@given(st.data(), trees(), BUDGETS)
def test_accounted(data, levels, budget):
    explore("Accounted", data, levels, budget)


@examples(2)
@given(st.data(), trees(), BUDGETS)
def test_observed(data, levels, budget):
    explore("Observed", data, levels, budget, "steer", *ENDINGS)


@examples(2)
@given(
    st.data(), trees(("plain", "timed", "mapped", "stream", "guarded", "human", "manual"), depth=1), BUDGETS
)
def test_observed_or_not_the_outcome_is_the_same(data, levels, budget):
    """One call at a time, since a subscriber is one more task in the schedule, and may decide a race."""
    made = simulation(levels, budget, explore=Explore(parallel=1, acts=()))
    scenario = evolve(data.draw(made.strategies.scenarios), waits=False, observed=True)
    seen = made.play(scenario, data)
    unseen = made.play(evolve(seen.scenario, observed=False))
    judge(unseen, levels)
    assert unseen.timeline() == seen.timeline()
    assert [it.items for it in unseen.requests] == [it.items for it in seen.requests]


@examples(2)
@given(st.data(), trees(always="everything"), BUDGETS)
def test_all_hold_with_hooks_repair_compaction_detection_and_a_final_turn(data, levels, budget):
    explore("Paired", data, levels, budget, replies=5)


@examples(2)
@given(st.data(), trees(("plain", "stubborn", "mapped", "stream", *TASKS, *PENDING), FEATURES), BUDGETS)
def test_resumable(data, levels, budget):
    explore("Resumable", data, levels, budget, "cancel", "leave")


@examples(0.4)
@given(st.data(), chains(("plain", "background"), root_features=("asks", "guards")))
def test_gated_by_rules_from_above(data, levels):
    explore("Gated", data, levels, Budget(), faults=False, bad_calls=False, acts=(), replies=2)


@examples(0.6)
@given(st.data(), chains(("guarded", "manual", "deferred")))
def test_delivered_to_subagents_that_pause(data, levels):
    explore("Delivered", data, levels, Budget(), "send_to_task", faults=False, bad_calls=False, replies=2)
