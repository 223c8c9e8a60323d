"""Runs trio on a virtual clock, with a schedule that can be repeated."""

import contextlib
import gc
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

import trio

T = TypeVar("T")

_REAL_WAITS = {"to_thread_run_sync", "run_in_thread", "wait_readable", "wait_writable"}
# A thread may itself be waiting for virtual time to pass, so the clock does not stand still for ever.
_PATIENCE = 2.0


class Stuck(Exception):
    """Every task waits for another, and none can be cancelled."""


class VirtualClock(trio.abc.Clock):
    """Jumps to the next deadline when all tasks are idle.

    Unlike trio's `MockClock` it stands still while a task waits for a thread or a socket, so that a
    sync tool is not timed out by a jump.
    """

    def __init__(self) -> None:
        self.now = 0.0
        self.main: trio.lowlevel.Task | None = None
        self._idle_since = math.inf

    def start_clock(self) -> None:
        self._idle_since = math.inf

    def current_time(self) -> float:
        return self.now

    def deadline_to_sleep_time(self, deadline: float) -> float:
        if deadline <= self.now:
            return 0
        if self.main is None:
            return _PATIENCE
        if any(map(_waits_for_the_world, family(self.main))):
            self._idle_since = min(self._idle_since, time.monotonic())
            if deadline == math.inf or time.monotonic() - self._idle_since < _PATIENCE:
                return _PATIENCE
        elif deadline == math.inf:
            raise Stuck(", ".join(task.name for task in family(self.main)))
        self.now, self._idle_since = deadline, math.inf
        return 0

    def run(self, main: Callable[[], Awaitable[T]], schedule: int) -> T:
        async def noted() -> T:
            self.main = trio.lowlevel.current_task()
            try:
                return await main()
            finally:
                self.main = None

        # Trio has no public switch for this. These are the two names that pytest-trio uses.
        scheduler: Any = trio._core._run
        was = scheduler._ALLOW_DETERMINISTIC_SCHEDULING, scheduler._r
        scheduler._ALLOW_DETERMINISTIC_SCHEDULING, scheduler._r = True, type(scheduler._r)(schedule)
        try:
            with collection_put_off():
                return trio.run(noted, clock=self)
        finally:
            scheduler._ALLOW_DETERMINISTIC_SCHEDULING, scheduler._r = was


@contextlib.contextmanager
def collection_put_off() -> Iterator[None]:
    """An example is short, and all of it is garbage afterwards. Collecting midway only ages it."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


def family(task: trio.lowlevel.Task) -> Iterator[trio.lowlevel.Task]:
    yield task
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from family(child)


def _waits_for_the_world(task: trio.lowlevel.Task) -> bool:
    innermost = list(task.iter_await_frames())[-4:]
    return any(frame.f_code.co_name in _REAL_WAITS for frame, _ in innermost)
