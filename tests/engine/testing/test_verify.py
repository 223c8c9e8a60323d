"""Each guarantee's check can fail: a sound trace is falsified in one way, and that one must be named."""

import pytest

from terzetto import Agent, Budget, Message, tool
from terzetto.testing import GUARANTEES, Act, Invoke, Respond, Scenario, Simulation, Violation, verify


@tool(require_approval=True)
async def pay(amount: int) -> str: ...


def change(record, **fields):
    for name, value in fields.items():
        setattr(record, name, value)


FALSEHOODS = {
    "Paired": lambda trace: change(trace.requests[1], items=trace.requests[1].items[:2]),
    "Gated": lambda trace: change(trace.deliveries[-1], answer=trace.deliveries[-1].pending.reject("No.")),
    "Once": lambda trace: trace.bodies.append(trace.bodies[0]),
    "Contained": lambda trace: change(trace.bodies[0], ended=None),
    "Bounded": lambda trace: change(trace, budget=Budget(requests=1)),
    "Delivered": lambda trace: change(trace.deliveries[0], accepted=False),
    "Stable": lambda trace: change(trace.requests[0], items=(Message("user", "Other words."),)),
    "Accounted": lambda trace: change(trace.requests[1], response=None),
    "Observed": lambda trace: trace.runs[0].events.pop(),
    "Resumable": lambda trace: change(trace.bodies[0], key="9.9"),
}


@pytest.mark.parametrize("name", GUARANTEES)
def test_a_falsified_trace_is_caught(name):
    replies = {"agent": [Respond([Invoke("pay", {"amount": 5}, returns="Paid.")])]}
    trace = Simulation(Agent("m", tools=[pay])).play(Scenario(replies=replies, acts=[Act("steer", after=1)]))
    verify(trace)

    FALSEHOODS[name](trace)
    with pytest.raises(Violation, match=f"^{name} does not hold"):
        verify(trace, name)
