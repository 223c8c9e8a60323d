"""The shop's agents, and a stand-in that plays their models by rule."""

import re

from terzetto import Agent, Call, Message, Output, ToolError, tool
from terzetto.testing import Reply, ScriptedModel, call

ORDERS = {"A17": "a teapot for 32 euros, delivered on Monday", "B42": "a lamp for 80 euros, on its way"}
POLICY = (
    "You can send anything back within thirty days of the day that it reached you, and you need not give "
    "a reason. Pack it as it came, print the label from your order page, and leave it at any post office. "
    "We pay the postage. Once the parcel is with us we check it, which takes a day or two, and then the "
    "money goes back the way that you paid. If something arrived broken, keep it: tell me the number of "
    "the order, and I will refund it at once. Gift cards and things made to measure cannot be returned."
)


def describe(order: str) -> str:
    if order not in ORDERS:
        raise ToolError(f"There is no order {order}.")
    return ORDERS[order]


@tool
async def look_up(order: str) -> str:
    """What was ordered, and where it is."""
    return f"Order {order} is {describe(order)}."


@tool(require_approval=True)
async def refund(order: str) -> str:
    """Pay an order back."""
    return f"I have refunded order {order}: {describe(order)}."


tracker = Agent("openai/gpt-5-mini", name="tracker", description="Finds an order.", tools=[look_up])
support = Agent(
    "openai/gpt-5",
    name="support",
    instructions=f"You help the customers of a shop. Its policy on returns: {POLICY}",
    tools=[tracker.as_tool(lifecycle="sync"), refund],
)


def stand_in(pace: float) -> ScriptedModel:
    def respond(request):
        start = max(
            n for n, item in enumerate(request.items) if isinstance(item, Message) and item.role == "user"
        )
        asked, since = request.items[start].text, request.items[start:]
        orders = re.findall(r"\b[A-Z]\d+\b", asked.upper())
        told = [item for item in since if isinstance(item, Output)]
        said: list[str] | list[Call]
        if told:
            said = [" ".join("I could not do that." if it.is_error else it.content for it in told)]
        elif request.settings.model == tracker.model:
            said = [call("look_up", order=asked)]
        elif orders and "refund" in asked.lower():
            said = [call("refund", order=order) for order in orders]
        elif orders:
            said = [call("tracker", prompt=order) for order in orders]
        elif "return" in asked.lower():
            said = [POLICY]
        else:
            said = [f"You said: {asked}\nI can find or refund the orders A17 and B42, and explain returns."]
        return Reply(*said, pace=pace)

    return ScriptedModel(otherwise=respond, record=False)
