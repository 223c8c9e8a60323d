"""A research fan-out under one budget: a subagent for each topic, watched as it happens.

python examples/research.py
"""

import trio

from terzetto import Agent, Budget, Output, open_engine, tool
from terzetto.events import RunEnded
from terzetto.testing import ScriptedModel, call

NOTES = {
    "Bergen": "rain on most days, and a funicular",
    "Oslo": "museums on the fjord",
    "Tromsø": "northern lights in winter",
}


@tool
async def look_up(place: str) -> str:
    """What our notes say about a place."""
    return NOTES[place]


scout = Agent("openai/gpt-5-mini", name="scout", tools=[look_up])
editor = Agent(
    "openai/gpt-5", instructions="Send a scout to each place.", tools=[scout.as_tool(lifecycle="sync")]
)


def stand_in(request):
    """Plays both models by rule. Give `open_engine` no provider to use real ones, through OpenRouter."""
    asked = request.items[0].text
    found = [item.content for item in request.items if isinstance(item, Output)]
    if request.settings.model == scout.model:
        return f"{asked}: {found[0]}." if found else call("look_up", place=asked)
    return "\n".join(found) if found else [call("scout", prompt=place) for place in NOTES if place in asked]


async def main() -> None:
    # The budget is for the whole tree. With a real provider, `cost=` limits it in dollars.
    budget = Budget(requests=20, tokens=50_000)
    async with (
        open_engine(ScriptedModel(otherwise=stand_in)) as engine,
        engine.open_run(editor, "Compare Bergen, Oslo and Tromsø", budget=budget) as run,
    ):
        async for event in run.events():
            if isinstance(event, RunEnded) and event.path:
                print(f"{'/'.join(event.path)} is {event.status} after {event.usage.requests} requests")
        result = await run.result()
    print(result.text)
    print(f"{result.status}: {result.usage.requests} of {budget.requests} requests")


if __name__ == "__main__":
    trio.run(main)
