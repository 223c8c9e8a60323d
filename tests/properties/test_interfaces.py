"""A run is the same through the facades and as server-sent events, wherever a client breaks off."""

import asyncio

import trio
from hypothesis import given
from hypothesis import strategies as st

from terzetto import Agent, Context, ProviderError, Reasoning, ToolError, aio, blocking, open_engine, tool
from terzetto.events import to_json
from terzetto.stores import MemoryStore
from terzetto.testing import Reply, ScriptedModel, call
from terzetto.web import EventStream, public_json
from tests.properties.trees import examples
from tests.serving import parse_events

# No generated text is this long, so it shows wherever private content has got to.
PRIVATE = "confidential"


@tool
async def note(ctx: Context, text: str) -> str:
    ctx.set_shared(text=text)
    ctx.log(text)
    return text


@tool
def refuse(text: str) -> str:
    raise ToolError(text)


@tool(require_approval=True)
async def pay(text: str) -> str:
    return text


AGENT = Agent("m", tools=[note, refuse, pay, Agent("child", name="scout").as_tool(lifecycle="sync")])
CALLS = [
    *[call(name, text=PRIVATE) for name in ("note", "refuse", "pay", "unknown")],
    call("scout", prompt=PRIVATE),
]
TEXT = st.text(min_size=1, max_size=8)
SCRIPTS = st.lists(
    st.tuples(
        TEXT, st.none() | st.sampled_from(CALLS), st.sampled_from([None, None, "transient", "permanent"])
    ),
    max_size=4,
)


def model_for(script):
    """Each step says something, and then makes one call or fails. So the order of events is fixed."""
    replies = [
        Reply(
            Reasoning(PRIVATE),
            text,
            *filter(None, [called]),
            error=failure and ProviderError(PRIVATE, failure=failure, retry_after=0.001),
        )
        for text, called, failure in script
    ]
    return ScriptedModel(*replies, by_model={"child": [PRIVATE] * len(script)}, otherwise="Done.")


def comparable(event):
    return to_json(event) | {"at": None}


async def read_async(opening):
    seen = []
    async with opening as engine, engine.open_run(AGENT, PRIVATE, conversation="c") as run:
        try:
            async for event in run.events():
                seen.append(comparable(event))
            return seen, (await run.result()).status
        except ProviderError as error:
            return seen, error.message


def read_blocking(opening):
    seen = []
    with opening as engine, engine.open_run(AGENT, PRIVATE, conversation="c") as run:
        try:
            for event in run.events():
                seen.append(comparable(event))
            return seen, run.result().status
        except ProviderError as error:
            return seen, error.message


@examples(0.5)
@given(SCRIPTS)
def test_the_facades_give_the_events_and_the_ending_that_trio_does(script):
    on_trio = trio.run(read_async, open_engine(model_for(script), store=MemoryStore()))
    assert asyncio.run(read_async(aio.open_engine(model_for(script), store=MemoryStore()))) == on_trio
    assert read_blocking(blocking.open_engine(model_for(script), store=MemoryStore())) == on_trio


async def visit(run, last_id, most):
    """The frames that a browser has when its connection drops, after at most so many."""
    body, dropped = bytearray(), trio.Event()

    async def send(message):
        body.extend(message.get("body", b""))
        if len(parse_events(body.decode())) >= most:
            dropped.set()

    async def receive():
        await dropped.wait()
        return {"type": "http.disconnect"}

    await EventStream(run)({"headers": [(b"last-event-id", last_id.encode())]}, receive, send)
    return parse_events(body.decode())[:most]


@examples(0.5)
@given(SCRIPTS, st.lists(st.integers(1, 6), max_size=6))
def test_a_browser_that_rejoins_gets_each_public_event_once_and_nothing_private(script, stays):
    async def main():
        async with open_engine(model_for(script)) as engine:
            run, frames, events = await engine.spawn(AGENT, PRIVATE), [], []
            for most in (*stays, 10_000):
                frames += await visit(run, frames[-1][0] if frames else "", most)
            try:
                async for event in run.events():
                    events.append(event)
                status = (await run.result()).status
            except ProviderError:
                status = "failed"
        *sent, end = [data for _, data in frames]
        assert [it["seq"] for it in sent] == [event.seq for event in events if public_json(event)]
        assert (end["type"], end["status"]) == ("end", status)
        assert PRIVATE not in str(frames)

    trio.run(main)
