"""The agents that the workers serve. Each follows a plan that its prompt spells out as JSON."""

import json
import os
from pathlib import Path

import trio

from terzetto import Agent, Call, Context, Message, Output, Price, ProviderError, tool
from terzetto.testing import ScriptedModel, call
from tests.engine.stores.office import Effects, pay

ENDLESS = "endless"


def plan(*rounds):
    """Each round is a list of [tool, arguments], an HTTP status to fail with, or ENDLESS."""
    return json.dumps(rounds)


def step(tool, **arguments):
    return [tool, arguments]


def delegate(agent, *rounds):
    return step(agent, prompt=plan(*rounds))


def reply(request):
    """Goes by the history alone, so that any process can take over. The answer repeats all it was told."""
    made = sum(isinstance(item, Call) for item in request.items)
    for calls in json.loads(request.items[0].text):
        if isinstance(calls, int):
            return ProviderError("a secret prompt", status=calls)
        if calls == ENDLESS:
            return call("note", text=f"{made}")
        if not made:
            return [call(name, arguments) for name, arguments in calls]
        made -= len(calls)
    outputs = [item.content for item in request.items if isinstance(item, Output)]
    said = [item.text for item in request.items[1:] if isinstance(item, Message) and item.role == "user"]
    return " | ".join([*outputs, *said]) or "idle"


MODEL = ScriptedModel(otherwise=reply, record=False, prices={"m": Price(input=1000, output=1000)})


def context(run):
    return Effects(run.labels["effects"])


def door(effects):
    """Calls of `hold` go on once this file exists."""
    return Path(f"{effects.path}.door")


@tool
async def note(ctx: Context[Effects], text: str) -> str:
    """Have an effect."""
    ctx.context.add(f"note {text}")
    return f"noted {text}"


@tool
async def hold(ctx: Context[Effects], text: str) -> str:
    """Have an effect, and wait at the door."""
    ctx.context.add(f"hold {text} {os.getpid()}")
    try:
        while not door(ctx.context).exists():  # noqa: ASYNC110
            await trio.sleep(0.1)
    except trio.Cancelled:
        ctx.context.add(f"cut {text}")
        raise
    return f"held {text}"


@tool(lifecycle="manual")
async def ask(question: str) -> str:
    """Ask a person."""


@tool
async def where(ctx: Context[Effects]) -> str:
    """Say where this call stands."""
    return f"{ctx.conversation_id} {ctx.idempotency_key} {'/'.join(ctx.path)}"


@tool
async def fumble(text: str) -> str:
    """Raise an error that quotes the model."""
    raise LookupError(text)


TOOLS = [note, hold, pay, ask, where, fumble]

packer = Agent("m", name="packer", tools=TOOLS, provider=MODEL)
remote_packer = packer.as_tool(remote=True, lifecycle="sync")
loader = Agent(
    "m",
    name="loader",
    tools=[*TOOLS, remote_packer, packer.as_tool(name="nearby", lifecycle="sync")],
    provider=MODEL,
)
boss = Agent(
    "m",
    name="boss",
    tools=[
        *TOOLS,
        remote_packer,
        packer.as_tool(name="later", remote=True, grace=0),
        loader.as_tool(remote=True, lifecycle="sync"),
    ],
    provider=MODEL,
)
