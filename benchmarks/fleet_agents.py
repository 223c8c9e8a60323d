"""What the fleet benchmark's worker serves. The model is scripted, so no time goes to HTTP."""

import trio

from terzetto import Agent, Output, tool
from terzetto.testing import ScriptedModel, call


@tool
async def look_up(key: str, seconds: float) -> str:
    """Take a while, and return half a kilobyte."""
    await trio.sleep(seconds)
    return key.ljust(500, "x")


def _work(request):
    turns, seconds = request.items[0].text.split()
    done = sum(isinstance(item, Output) for item in request.items)
    return call("look_up", key=f"{done}", seconds=float(seconds)) if done < int(turns) - 1 else "Done."


def _delegate(request):
    count, prompt = request.items[0].text.split(" ", 1)
    return "Done." if len(request.items) > 1 else [call("clerk", prompt=prompt)] * int(count)


clerk = Agent("m", name="clerk", tools=[look_up], provider=ScriptedModel(otherwise=_work, record=False))
foreman = Agent(
    "m",
    name="foreman",
    tools=[clerk.as_tool(remote=True, lifecycle="sync")],
    loop_detection=False,
    provider=ScriptedModel(otherwise=_delegate, record=False),
)
