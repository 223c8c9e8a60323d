"""One long-lived conversation with a generated tree, on which anything may be done in any order."""

from attrs import evolve
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from terzetto.testing import Act, Explore
from tests.properties.trees import BUDGETS, examples, judge, simulation, trees

LIVE = ("steer", "interrupt", "cancel", "leave", "cancel_task", "send_to_task")


class Lifetime(RuleBasedStateMachine):
    @initialize(data=st.data(), levels=trees(), budget=BUDGETS, stored=st.booleans())
    def begin(self, data, levels, budget, stored):
        made = simulation(levels, budget, explore=Explore(acts=(), replies=3))
        scenario = evolve(data.draw(made.strategies.scenarios), stored=stored, observed=True)
        self.levels, self.driver = levels, made.begin(scenario, data)
        self.deeds = (*LIVE, "send", "crash", "outage") if stored else LIVE
        self.run(data, [])

    def run(self, data, answers):
        act = st.builds(Act, st.sampled_from(self.deeds), st.integers(0, 9), st.integers(0, 5))
        self.driver.plan(data.draw(st.lists(act, max_size=2)))
        self.driver.play(lambda: self.driver.run_once(answers))

    @rule(data=st.data())
    def say_something(self, data):
        self.driver.say_something()
        self.run(data, [])

    @rule(data=st.data())
    def resume(self, data):
        self.run(data, [])

    @precondition(lambda self: self.driver.conversation and self.driver.conversation.pending)
    @rule(data=st.data(), with_input=st.booleans())
    def answer_some(self, data, with_input):
        if with_input:
            self.driver.say_something()
        answers = data.draw(st.permutations(self.driver.decide()))
        self.run(data, answers[: data.draw(st.integers(1, 3))])

    @rule()
    def see_it_through(self):
        self.driver.plan([])
        self.driver.play(self.driver.see_it_through)

    @invariant()
    def guarantees_hold(self):
        judge(self.driver.trace, self.levels)


TestLifetime = Lifetime.TestCase
TestLifetime.settings = examples(stateful_step_count=6)
