"""A trial of an engine that runs on trio."""

import trio

from .meter import Converse, beat, job, measuring, report, warming_up


async def run_trial(distribution: str, converse: Converse) -> None:
    with warming_up():
        await converse(job.warm_up)
    lateness: list[float] = []
    with measuring():
        async with trio.open_nursery() as host:
            host.start_soon(beat, trio.sleep, lateness)
            async with trio.open_nursery() as nursery:
                for _ in range(job.agents):
                    nursery.start_soon(converse, job.prompt)
            host.cancel_scope.cancel()
    report(distribution, lateness)
