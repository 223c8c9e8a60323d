"""Concurrency limits for a loop's foreground calls, granted in call order.

Calls pass their gates at different speeds, and trio runs tasks in no set order. So each call has a
ticket for a line, and asks for its slots only once the call before it has.
"""

from __future__ import annotations

import trio

from ..protocol.spec import ToolSpec
from .job import Job


class Line:
    def __init__(self, concurrency: int | None) -> None:
        self._round = trio.CapacityLimiter(concurrency) if concurrency else None
        self._by_tool: dict[str, trio.CapacityLimiter] = {}
        self._last: trio.Event | None = None
        self._running = 0
        self._idle = trio.lowlevel.ParkingLot()

    def join(self) -> Ticket:
        ticket = Ticket(self, self._last)
        self._last = ticket.passed
        return ticket

    def limiters_for(self, tool: ToolSpec) -> list[trio.CapacityLimiter]:
        """The tool's own comes first, so that a call waiting for it holds no slot of the round."""
        limiters = [self._round] if self._round else []
        if tool.max_concurrency:
            name = tool.definition.name
            if name not in self._by_tool:
                self._by_tool[name] = trio.CapacityLimiter(tool.max_concurrency)
            limiters.insert(0, self._by_tool[name])
        return limiters

    def restart(self) -> None:
        """Every call in the line has been cancelled. Threads that outlive theirs keep their slots."""
        self._last, self._running = None, 0


class Ticket:
    """A call's place in the line. `passed` lets the next call ask for its slots."""

    def __init__(self, line: Line, ahead: trio.Event | None) -> None:
        self._line = line
        self._ahead = ahead
        self._is_running = False
        self.passed = trio.Event()

    async def take_slots(self, job: Job) -> None:
        line = self._line
        await self._reach_the_front()
        if job.tool.exclusive:
            # It stays at the front until it is done, which keeps everyone else out.
            while line._running:
                await line._idle.park()
        else:
            self.passed.set()
        line._running += 1
        self._is_running = True
        job.slots = []
        for limiter in line.limiters_for(job.tool):
            try:
                # A checkpoint here would let the next call overtake.
                limiter.acquire_on_behalf_of_nowait(job)
            except trio.WouldBlock:
                await limiter.acquire_on_behalf_of(job)
            job.slots.append(limiter)

    async def step_aside(self) -> None:
        """For a call that needs no slot. Those behind it must still not overtake those ahead."""
        await self._reach_the_front()
        self.passed.set()

    async def leave(self) -> None:
        if self._is_running:
            self._line._running -= 1
            if not self._line._running:
                self._line._idle.unpark_all()
        await self.step_aside()

    async def _reach_the_front(self) -> None:
        if self._ahead is not None and not self._ahead.is_set():
            await self._ahead.wait()
        self._ahead = None
