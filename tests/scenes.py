"""The props that most scenarios share."""

import json

import trio

from terzetto import Call, Message, Output, open_engine, tool


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
async def nap(seconds: float) -> str:
    """Sleep."""
    await trio.sleep(seconds)
    return f"slept {seconds:g}"


async def run(model, agent, input="go", **options):
    async with open_engine(model) as engine:
        return await engine.run(agent, input, **options)


async def collect(view):
    return [each async for each in view]


def outputs(items):
    return [item.content for item in items if isinstance(item, Output)]


def errors(items):
    return [json.loads(item.content)["error"] for item in items if isinstance(item, Output) and item.is_error]


def outline(items):
    """A history in a few words an item."""

    def word(item):
        match item:
            case Message():
                return f"{item.role}: {item.text}"
            case Call():
                return f"call {item.name}"
            case Output():
                return "error" if item.is_error else f"output {item.content}"
        return type(item).__name__.lower()

    return [word(item) for item in items]
