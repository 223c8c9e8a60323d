"""One property for each guarantee, each over the trees and the events most likely to break it."""

from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from terzetto import Budget
from terzetto.testing import Act, Explore
from tests.properties.tools import TOOLS
from tests.properties.trees import BUDGETS, FEATURES, LIMITED, judge, simulation, trees

PENDING = ("guarded", "picky", "human", "guarded_human", "manual", "deferred", "ticket", "guarded_background")
TASKS = ("background", "limited_background", "safe_background", "listener", "deferred")
ENDINGS = ("cancel", "leave", "interrupt", "cancel_task")


def explore(guarantee, data, levels, budget, *deeds, **options):
    """One of the deeds, if any are given, is done in every example."""
    made = simulation(levels, budget, explore=Explore(**options))
    scenario = data.draw(made.strategies.scenarios)
    if deeds:
        act = data.draw(st.builds(Act, st.sampled_from(deeds), st.integers(0, 9), st.integers(0, 5)))
        scenario = evolve(scenario, acts=[act, *scenario.acts], observed=True)
    judge(made.play(scenario, data), levels, guarantee)


@given(st.data(), trees(), BUDGETS)
def test_paired(data, levels, budget):
    explore("Paired", data, levels, budget, "steer", *ENDINGS)


@given(
    st.data(),
    trees(
        ("guarded", "picky", "validated", "guarded_background"), ("guards", "asks", "one_round", "everything")
    ),
)
def test_gated(data, levels):
    explore("Gated", data, levels, Budget(), faults=False, delays=False)


@given(st.data(), trees(), BUDGETS)
def test_once(data, levels, budget):
    explore("Once", data, levels, budget, "crash", "leave", faults=False)


@given(st.data(), trees(), BUDGETS)
def test_contained(data, levels, budget):
    explore("Contained", data, levels, budget, *ENDINGS)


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


@given(st.data(), trees((*TASKS, *PENDING)), BUDGETS)
def test_delivered(data, levels, budget):
    explore("Delivered", data, levels, budget, "steer", "send", "send_to_task")


@given(st.data(), trees(TOOLS, ("compaction", "repair", "everything", "typed", "fallback", "detection")))
def test_stable(data, levels):
    explore("Stable", data, levels, Budget(), replies=6)


@given(st.data(), trees(), BUDGETS)
def test_accounted(data, levels, budget):
    explore("Accounted", data, levels, budget)


@given(st.data(), trees(), BUDGETS)
def test_observed(data, levels, budget):
    explore("Observed", data, levels, budget, "steer", *ENDINGS)


@given(st.data(), trees(("plain", "stubborn", "mapped", "stream", *TASKS, *PENDING), FEATURES), BUDGETS)
def test_resumable(data, levels, budget):
    explore("Resumable", data, levels, budget, "cancel", "leave")
