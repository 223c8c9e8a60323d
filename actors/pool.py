"""The tool pool: an actor that gives each call it is sent a task of its own."""

import trio

from .job import Job
from .limits import Line
from .mailbox import Mailbox, PoolStopped
from .pipeline import run_call
from .seat import Seat

# Starting a round of thousands at once would stall the host, and keep all their gates in memory.
_CALLS_PER_TICK = 128


class Pool:
    __slots__ = ("_inbox", "_line", "_scope", "_seat", "is_stopping")

    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self.is_stopping = False
        self._line: Line | None = None
        self._inbox: Mailbox[list[Job]] = Mailbox()
        self._scope: trio.CancelScope | None = None

    def submit(self, jobs: list[Job]) -> None:
        self._inbox.post(jobs)
        if self._scope is None:
            self._scope = trio.CancelScope()
            self._seat.nursery.start_soon(self._run, self._scope, name="terzetto pool")

    def stop(self) -> None:
        """Cancel every call in the pool. `PoolStopped` follows when they are gone, if it was running."""
        if self._scope:
            self._scope.cancel()
            self.is_stopping = True

    def close(self) -> None:
        """Start no more calls. An idle pool then ends without the cost of being cancelled."""
        self._inbox.is_open = False
        self._inbox.post([])

    @trio.lowlevel.enable_ki_protection
    async def _run(self, scope: trio.CancelScope) -> None:
        with scope:
            async with trio.open_nursery() as calls:
                while self._inbox.is_open:
                    for jobs in self._inbox.drain() or await self._inbox.receive():
                        if jobs:
                            await self._start(jobs, calls)
        self._inbox.drain()
        self._scope = None
        if self._line:
            self._line.restart()
        self._seat.mailbox.post(PoolStopped())

    async def _start(self, jobs: list[Job], calls: trio.Nursery) -> None:
        concurrency = self._seat.spec.limits.concurrency
        if self._line is None and (concurrency or jobs[0].plan.has_limits):
            self._line = Line(concurrency)
        for count, job in enumerate(jobs, 1):
            calls.start_soon(run_call, job, self._line.join() if self._line else None, name=job.state.key)
            if not count % _CALLS_PER_TICK:
                await trio.lowlevel.checkpoint()
        jobs.clear()  # The pool would otherwise keep its last round alive while it waits.
