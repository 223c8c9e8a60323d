"""The three APIs, over loopback HTTP."""

from functools import partial

from terzetto import open_engine, tool
from terzetto.providers import Compatible

from .meter import Feature
from .model import ANSWER, DELTA, agent, check_sums, history, many_tools, outputs


async def exchange(meter, api, agent, input):
    async with open_engine(Compatible(meter.rig.url, api=api)) as engine:
        with meter:
            result = await engine.run(agent, input)
    assert result.status == "complete", result
    return result


async def deltas(api, meter, size):
    assert (await exchange(meter, api, agent(), f"{size} deltas")).text == DELTA * size


async def calls(api, meter, size):
    check_sums(await exchange(meter, api, agent(), f"1 rounds of {size} add"), size)


async def long_history(api, meter, size):
    assert len((await exchange(meter, api, agent(), history(size))).conversation.items) > size - 4


async def argument(api, meter, size):
    @tool
    async def measure(text: str) -> int:
        return len(text)

    result = await exchange(meter, api, agent(measure), f"{size * 1000} characters")
    assert outputs(result) == [str(size * 1000)]


async def large_result(meter, size):
    rows = [{"id": n, "text": DELTA * 10} for n in range(size * 10)]

    @tool
    async def fetch(a: int, b: int) -> list[dict[str, int | str]]:
        return rows

    assert DELTA in outputs(await exchange(meter, "responses", agent(fetch), "1 rounds of 1 fetch"))[0]


async def tools(meter, size):
    check_sums(await exchange(meter, "responses", agent(*many_tools(size)), "3 rounds of 1 add"), 3)


async def queued(meter, size):
    texts, adder = [], agent()

    async def ask():
        texts.append((await engine.run(adder, "Hello")).text)

    async with open_engine(Compatible(meter.rig.url, max_concurrency=8)) as engine:
        await meter.together(size, ask)
    assert texts == [ANSWER] * size


FEATURES = [
    *(
        Feature(f"{api}: {name}", unit, size, partial(trial, api))
        for api in ("responses", "chat", "messages")
        for name, unit, size, trial in [
            ("streamed text", "delta", 2000, deltas),
            ("calls in one response", "call", 50, calls),
            ("history", "item", 500, long_history),
            ("one large argument", "kB", 100, argument),
        ]
    ),
    Feature("one large result", "kB", 100, large_result),
    Feature("tools on offer", "tool", 50, tools),
    Feature("requests queued at the gate", "request", 100, queued),
]
