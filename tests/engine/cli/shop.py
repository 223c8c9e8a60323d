"""The agents that the tests run. Their models reply by rule, so that any process can resume them."""

import trio

from terzetto import Agent, Context, Message, Output, Price, tool
from terzetto.testing import ScriptedModel, call


@tool(require_approval=True)
async def buy(item: str) -> str:
    """Buy something."""
    async with await trio.Path("bought.txt").open("a") as file:
        await file.write(f"{item}\n")
    return f"Bought {item}."


@tool(lifecycle="manual")
def count(item: str) -> int:
    """Have someone count the stock."""


@tool
async def dawdle(ctx: Context[str], item: str) -> str:
    """Take for ever."""
    await trio.sleep_forever()


@tool
async def greet(ctx: Context[str], item: str) -> str:
    """Greet the customer."""
    if item == "nobody":
        raise LookupError("\x1b[2Jsecret")
    return f"Hello, {ctx.context}."


def reply(request):
    """Calls the agent's first tool on each word of the last prompt, then repeats what came back."""
    last = request.items[-1]
    if type(last) is Message:
        name = request.settings.tools[0].name
        return [call(name, {"prompt" if name == "clerk" else "item": word}) for word in last.text.split()]
    return " ".join(item.content for item in request.items if type(item) is Output)


model = ScriptedModel(otherwise=reply, prices={"m": Price(100, 100)})
customer = "Ada"
clerk = Agent("m", name="clerk", tools=[buy], provider=model)
boss = Agent("m", name="boss", tools=[clerk.as_tool(lifecycle="sync")], provider=model)
counter = Agent("m", name="counter", tools=[count], provider=model)
idler = Agent("m", name="idler", tools=[dawdle], provider=model)
greeter = Agent("m", name="greeter", tools=[greet], provider=model)
