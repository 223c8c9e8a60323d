"""A generated conversation is played once for each of its journal entries, with a crash just there."""

from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from terzetto.testing import Act, Explore
from tests.properties.trees import BUDGETS, judge, simulation, trees


@settings(max_examples=settings().max_examples // 4)
@given(st.data(), trees(), BUDGETS, st.booleans())
def test_a_crash_after_any_entry_breaks_no_guarantee(data, levels, budget, is_confirmed):
    made = simulation(levels, budget, explore=Explore(replies=3, acts=("steer", "cancel", "send_to_task")))
    whole = made.play(evolve(data.draw(made.strategies.scenarios), stored=True), data)
    for entries in range(len(whole.stored)):
        crash = Act("crash", after=entries, ticks=0 if is_confirmed else 1)
        trace = made.play(evolve(whole.scenario, acts=[*whole.scenario.acts, crash]))
        judge(trace, levels)
        assert any(run.crashed for run in trace.runs)
