"""Cancels trio tasks in the shape of a tree of subagents: each has a nursery, and a request waiting in it."""

import trio
import trio.testing

from ..script import Script
from .meter import job, measuring, report


async def request() -> None:
    with trio.CancelScope():
        await trio.sleep_forever()


async def subagent() -> None:
    with trio.CancelScope():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(request)
            await trio.sleep_forever()


async def parent(scope: trio.CancelScope, ended: trio.Event) -> None:
    with scope:
        async with trio.open_nursery() as nursery:
            for _ in range(Script.found_in(job.prompt).subagents):
                nursery.start_soon(subagent)
    ended.set()


async def main() -> None:
    scope, ended = trio.CancelScope(), trio.Event()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(parent, scope, ended)
        await trio.testing.wait_all_tasks_blocked(cushion=0.1)
        with measuring():
            scope.cancel()
            await ended.wait()
    report("trio", [])


trio.run(main)
