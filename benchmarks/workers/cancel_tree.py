"""Cancels a parent whose subagents are all live, each waiting for its model."""

import trio
import trio.testing
from attrs import evolve

from terzetto import Limits, Response, open_engine
from terzetto.protocol.model import Attempt, Request

from ..script import Script
from .in_process import InProcess
from .meter import done, job, measuring, report
from .terzetto_setup import root


class SilentToChildren(InProcess):
    async def respond(self, request: Request, attempt: Attempt) -> Response:
        if request.items[0].text != job.prompt:
            attempt.sending()
            done["waiting"] += 1
            await trio.sleep_forever()
        return await super().respond(request, attempt)


async def main() -> None:
    width = Script.found_in(job.prompt).subagents
    parent = evolve(root, limits=Limits(subagents=width))
    async with open_engine(SilentToChildren()) as engine, engine.open_run(parent, job.prompt) as run:
        await trio.testing.wait_all_tasks_blocked(cushion=0.1)
        assert done["waiting"] == width, f"only {done['waiting']} of {width} subagents are live"
        with measuring():
            run.cancel()
            result = await run.result()
    assert result.status == "cancelled"
    report("terzetto", [])


trio.run(main)
