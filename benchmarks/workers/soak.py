"""Many runs through one engine, some failing and some cancelled, with samples of what the process holds."""

import gc
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import trio

from terzetto import Engine, ProviderError

from .meter import figures, job, measuring, megabytes, report
from .terzetto_setup import open_bench_engine, root

_AT_ONCE = 200
_SAMPLES = 5
_CANCEL_EVERY = 10
_EVENTS_PER_RUN = 12

endings: Counter[str] = Counter()
chance = random.Random(0)


async def converse(engine: Engine, numbers: Iterator[int]) -> None:
    for number in numbers:
        cancel_at = chance.randint(1, _EVENTS_PER_RUN) if number % _CANCEL_EVERY == 0 else None
        try:
            async with engine.open_run(root, job.prompt) as run:
                async for event in run.events():
                    if event.seq == cancel_at:
                        run.cancel()
                endings[(await run.result()).status] += 1
        except ProviderError:
            endings["failed"] += 1


def sample() -> list[float]:
    gc.collect()
    sockets = sum(path.is_socket() for path in Path("/proc/self/fd").iterdir())
    tasks = trio.lowlevel.current_statistics().tasks_living
    return [endings.total(), megabytes(), len(gc.get_objects()), tasks, sockets]


async def main() -> None:
    samples = []
    async with open_bench_engine() as engine:
        with measuring():
            for part in range(1, _SAMPLES + 1):
                numbers = iter(range(endings.total(), job.agents * part // _SAMPLES))
                async with trio.open_nursery() as nursery:
                    for _ in range(_AT_ONCE):
                        nursery.start_soon(converse, engine, numbers)
                samples.append(sample())
    assert endings["complete"] > job.agents / 2, f"most runs should complete: {endings}"
    figures.update(samples=samples, endings=endings)
    report("terzetto", [])


trio.run(main)
