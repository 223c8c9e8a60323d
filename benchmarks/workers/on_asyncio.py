"""A trial of an engine that runs on asyncio."""

import asyncio

from .meter import Converse, beat, job, measuring, report, warming_up


async def run_trial(distribution: str, converse: Converse) -> None:
    with warming_up():
        await converse(job.warm_up)
    lateness: list[float] = []
    with measuring():
        heart = asyncio.create_task(beat(asyncio.sleep, lateness))
        async with asyncio.TaskGroup() as group:
            for _ in range(job.agents):
                group.create_task(converse(job.prompt))
        heart.cancel()
    report(distribution, lateness)
