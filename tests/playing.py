"""Short ways to play a scripted run and read what the model was told."""

import json
from contextlib import asynccontextmanager

from terzetto import Agent, Message, Output, open_engine
from terzetto.protocol import notices
from terzetto.testing import Reply, ScriptedModel, call


async def play(tools, *steps, agent=None, **options):
    """Run an agent with these tools against these steps, after which the model says "done"."""
    model = ScriptedModel(*steps, otherwise="done")
    async with open_engine(model) as engine:
        return await engine.run(Agent("m", tools=tools, **agent or {}), "go", **options)


@asynccontextmanager
async def playing(tools, *steps, agent=None, **options):
    model = ScriptedModel(*steps, otherwise="done")
    async with (
        open_engine(model) as engine,
        engine.open_run(Agent("m", tools=tools, **agent or {}), "go", **options) as run,
    ):
        yield run


async def events_of(run, kind):
    return [event async for event in run.events(after=0) if isinstance(event, kind)]


def _items(source):
    return source.conversation.items if hasattr(source, "conversation") else source.items


def outputs(source):
    """The content of each output in a result, a run or a request."""
    return [item.content for item in _items(source) if isinstance(item, Output)]


def told(source):
    """The same, parsed."""
    return [json.loads(content) for content in outputs(source)]


def late(source):
    """The envelopes of the results that came after a placeholder."""
    texts = [item.text for item in _items(source) if isinstance(item, Message)]
    return [
        json.loads(line)
        for text in texts
        if text.startswith(notices.LATE_RESULTS)
        for line in text.splitlines()[1:]
    ]


def about_task(index=0, *, after=0, **arguments):
    """A step that calls the task tool, some seconds from now, on the task of an earlier call."""

    def step(request):
        task_id = json.loads(outputs(request)[index])["task_id"]
        return Reply(call("task", {"task_id": task_id} | arguments), delay=after)

    return step
