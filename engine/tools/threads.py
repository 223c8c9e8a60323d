"""Runs a sync body in a thread, which cannot be killed.

So cancellation waits for it and keeps its result. Only past its own timeout is it left behind, and
it then keeps its slots until it ends.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from ..actors.job import Job
from ..actors.pipeline import Abandoned
from .context import Context


class _Thread:
    """Stands in for the limiter, which is how trio tells that a thread has begun and has really ended."""

    def __init__(self, work: Callable[[], Any], limiter: trio.CapacityLimiter) -> None:
        self._work = work
        self._limiter = limiter
        self._value: Any = None
        self._error: BaseException | None = None
        self._waits = 0
        self.has_begun = self._has_slot = False
        self.ended = trio.Event()
        self.on_end: Callable[[], None] | None = None

    async def acquire_on_behalf_of(self, borrower: object) -> None:
        await self._limiter.acquire_on_behalf_of(self)
        self.has_begun = self._has_slot = True

    def release_on_behalf_of(self, borrower: object) -> None:
        self._give_up_slot()
        self.ended.set()
        if self.on_end:
            self.on_end()

    def _give_up_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._limiter.release_on_behalf_of(self)

    async def idle(self, wait: Callable[..., Awaitable[Any]], *args: object) -> Any:
        """Wait without a slot, which the awaited child may need. If cancelled, unwind without one."""
        self._waits += 1
        self._give_up_slot()
        try:
            return await wait(*args)
        finally:
            try:
                if self._waits == 1 and not self.ended.is_set():
                    await self.acquire_on_behalf_of(self)
            finally:
                self._waits -= 1
                if self._waits or self.ended.is_set():
                    self._give_up_slot()

    def run(self) -> None:
        try:
            self._value = self._work()
        except BaseException as error:
            self._error = error

    def outcome(self) -> Any:
        if self._error:
            raise self._error
        return self._value


@trio.lowlevel.enable_ki_protection
async def run_in_thread(work: Callable[[], Any], job: Job, ctx: Context) -> Any:
    thread = _Thread(work, job.seat.tree.host.threads)
    scope = job.scope if job.scope and job.scope.deadline != math.inf else None
    ctx._token = trio.lowlevel.current_trio_token()
    ctx._idle = thread.idle
    ctx._waits = set() if scope else None
    try:
        await trio.to_thread.run_sync(
            thread.run,
            limiter=thread,  # type: ignore[arg-type]
            abandon_on_cancel=scope is not None,
            thread_name=f"terzetto tool {job.state.call.name}",
        )
    except trio.Cancelled:
        if not (scope and thread.has_begun):
            raise
        ctx._cancel_waits()
        with trio.CancelScope(shield=True, deadline=scope.deadline):
            await thread.ended.wait()
        if not thread.ended.is_set():
            ctx._is_revoked = True
            thread.on_end = job.hand_over_slots()
            raise Abandoned from None
    return thread.outcome()
