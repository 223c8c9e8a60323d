"""A support agent with a planted bug, and its fix. docs/testing.md tells the story.

python examples/refunds.py
"""

import trio
from attrs import Factory, define
from hypothesis import strategies as st

from terzetto import Agent, Context, ToolError, tool
from terzetto.testing import CheckFailed, Trace, check


@define
class Shop:
    paid: dict[str, int] = Factory(lambda: {"A-1": 100, "B-2": 40})
    refunded: dict[str, int] = Factory(lambda: {"A-1": 0, "B-2": 0})


@tool
async def look_up(order: str) -> str:
    """Where an order is."""
    raise NotImplementedError("This would ask the warehouse. A check never runs it.")


async def refund(ctx: Context[Shop], order: str, amount: int) -> str:
    """Give back some of what was paid for an order."""
    shop = ctx.context
    if not 0 < amount <= shop.paid[order] - shop.refunded[order]:
        raise ToolError("That is more than is left of the order.")
    await trio.sleep(0.3)  # The payment provider.
    shop.refunded[order] += amount
    return "Refunded."


support = Agent("openai/gpt-5-mini", name="support", tools=[look_up, tool(refund)])
fixed = Agent("openai/gpt-5-mini", name="support", tools=[look_up, tool(refund, max_concurrency=1)])

OPTIONS = {
    "context": Shop,
    "real": ["refund"],
    "arguments": {"refund": {"order": st.sampled_from(["A-1", "B-2"]), "amount": st.integers(1, 100)}},
}


def never_more_than_was_paid(trace: Trace) -> None:
    shop = trace.context
    for order, paid in shop.paid.items():
        assert shop.refunded[order] <= paid, f"{shop.refunded[order]} of {paid} refunded on {order}"


if __name__ == "__main__":
    try:
        check(support, never_more_than_was_paid, **OPTIONS, seed=0)
    except CheckFailed as failure:
        print(failure)
    print("With the fix:")
    print(check(fixed, never_more_than_was_paid, **OPTIONS, seed=0))
