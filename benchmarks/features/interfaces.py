"""The ways to start a run and to watch it."""

import asyncio
import json
from functools import partial

import trio

from terzetto import Context, aio, blocking, open_engine, tool
from terzetto.providers import Compatible
from terzetto.stores import MemoryStore
from terzetto.web import EventStream

from .meter import Feature
from .model import ANSWER, DELTA, agent, check_sums, in_process


async def by_run(engine, agent, size):
    return [await engine.run(agent, "Hello") for _ in range(size)]


async def by_open_run(engine, agent, size):
    results = []
    for _ in range(size):
        async with engine.open_run(agent, "Hello") as run:
            results.append(await run.result())
    return results


async def by_spawn(engine, agent, size):
    return [await run.result() for run in [await engine.spawn(agent, "Hello") for _ in range(size)]]


async def by_map(engine, agent, size):
    async with engine.map(agent, ["Hello"] * size) as batch:
        return [item.result async for item in batch]


async def runs(start, meter, size):
    async with open_engine(in_process()) as engine:
        with meter:
            results = await start(engine, agent(), size)
    assert [result.text for result in results] == [ANSWER] * size


async def view(name, prompt, meter, size):
    @tool
    async def note(ctx: Context, a: int, b: int) -> None:
        ctx.set_shared({str(a): b})

    async with open_engine(Compatible(meter.rig.url, api="responses")) as engine:
        with meter:
            async with engine.open_run(agent(note), prompt.format(size)) as run:
                seen = [value async for value in getattr(run, name)()]
    assert len(seen) >= size or seen[-1].item.text == DELTA * size


async def subscribers(meter, size):
    texts = []

    async def read():
        texts.append("".join([delta async for delta in run.text()]))

    async with open_engine(Compatible(meter.rig.url)) as engine:
        async with engine.open_run(agent(), "200 deltas") as run:
            await meter.together(size, read)
    assert texts == [DELTA * 200] * size


async def served(meter, clients, deltas):
    bodies = []

    async def send(message):
        bodies.append(message.get("body", b""))

    async with open_engine(Compatible(meter.rig.url)) as engine:
        async with engine.open_run(agent(), f"{deltas} deltas") as run:
            await meter.together(
                clients, partial(EventStream(run), {"headers": []}, trio.sleep_forever, send)
            )
    assert b"".join(bodies).count(b'"text_delta"') == clients * deltas


async def sse_deltas(meter, size):
    await served(meter, 1, size)


async def sse_clients(meter, size):
    await served(meter, size, 200)


async def ag_ui(meter, size):
    from terzetto.web.ag_ui import AgUiStream

    bodies, adder = [], agent()

    async def send(message):
        bodies.append(message.get("body", b""))

    asked = {"id": "1", "role": "user", "content": f"{size} deltas"}
    request = {"threadId": "t", "runId": "r", "messages": [asked], "tools": [], "context": []}
    body = json.dumps(request | {"state": {}, "forwardedProps": {}})
    async with open_engine(Compatible(meter.rig.url), store=MemoryStore()) as engine:
        with meter:
            await AgUiStream(engine, adder, body, owner="ada")({"headers": []}, trio.sleep_forever, send)
    assert b"".join(bodies).count(DELTA.encode()) >= size


def blocking_runs(meter, size):
    adder = agent()
    with blocking.open_engine(in_process()) as engine:
        engine.bridge.call(meter.attach)
        with meter:
            assert all(engine.run(adder, "Hello").text == ANSWER for _ in range(size))


def blocking_text(meter, size):
    with blocking.open_engine(Compatible(meter.rig.url)) as engine:
        engine.bridge.call(meter.attach)
        with meter, engine.open_run(agent(), f"{size} deltas") as run:
            assert "".join(run.text()) == DELTA * size


def on_asyncio(use, meter, size):
    async def main():
        async with aio.open_engine(Compatible(meter.rig.url)) as engine:
            await engine.bridge.acall(meter.attach)
            with meter:
                await use(engine, size)

    asyncio.run(main())


async def aio_runs(engine, size):
    assert [result.text for result in await by_run(engine, agent(), size)] == [ANSWER] * size


async def aio_text(engine, size):
    async with engine.open_run(agent(), f"{size} deltas") as run:
        assert "".join([delta async for delta in run.text()]) == DELTA * size


async def aio_calls(engine, size):
    check_sums(await engine.run(agent(), f"1 rounds of {size} add"), size)


FEATURES = [
    Feature("engine.run", "run", 50, partial(runs, by_run)),
    Feature("engine.open_run", "run", 50, partial(runs, by_open_run)),
    Feature("engine.spawn", "run", 50, partial(runs, by_spawn)),
    Feature("engine.map", "run", 50, partial(runs, by_map)),
    *(
        Feature(f"run.{name}()", "delta", 2000, partial(view, name, "{} deltas"))
        for name in ("events", "text", "items")
    ),
    Feature("run.reasoning()", "delta", 2000, partial(view, "reasoning", "{} thoughts")),
    *(
        Feature(f"run.{name}()", "call", 50, partial(view, name, "1 rounds of {} note"))
        for name in ("tool_stream", "calls", "messages", "state")
    ),
    Feature("subscribers to 200 deltas", "subscriber", 100, subscribers),
    Feature("SSE: one client", "delta", 2000, sse_deltas),
    Feature("SSE: clients of 200 deltas", "client", 100, sse_clients),
    Feature("AG-UI", "delta", 2000, ag_ui),
    Feature("blocking: run", "run", 30, blocking_runs),
    Feature("blocking: text", "delta", 2000, blocking_text),
    Feature("asyncio: run over HTTP", "run", 20, partial(on_asyncio, aio_runs)),
    Feature("asyncio: text", "delta", 2000, partial(on_asyncio, aio_text)),
    Feature("asyncio: tools on the caller's loop", "call", 50, partial(on_asyncio, aio_calls)),
]
