"""A generated conversation is played once for each of its journal entries, with a crash just there."""

from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from terzetto.testing import Act, Explore
from tests.properties.trees import BUDGETS, examples, judge, simulation, trees


@examples(0.2)
@given(st.data(), trees(), BUDGETS, st.booleans())
def test_a_crash_after_any_entry_breaks_no_guarantee(data, levels, budget, is_confirmed):
    made = simulation(
        levels, budget, explore=Explore(replies=2, parallel=2, acts=("steer", "cancel", "send_to_task"))
    )
    whole = made.play(evolve(data.draw(made.strategies.scenarios), stored=True), data)
    for entries in range(len(whole.stored)):
        crash = Act("crash", after=entries, ticks=0 if is_confirmed else 1)
        trace = made.play(evolve(whole.scenario, acts=[*whole.scenario.acts, crash]))
        judge(trace, levels)
        assert any(run.crashed for run in trace.runs)
