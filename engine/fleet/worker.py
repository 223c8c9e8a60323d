"""The Temporal worker. It runs on the link's asyncio loop, and does each activity's work on trio."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from datetime import timedelta

import trio
from temporalio import activity
from temporalio import worker as temporal
from temporalio.exceptions import ApplicationError

from ..actors.tree import logger
from ..bridge import Portal
from ..protocol.errors import FleetError, FleetUnreachable, InvalidJournal, StoreError, UsageError
from ..scopes import open_background
from .link import Link
from .shift import Service, Shift
from .workflow import RESUME, ConversationWorkflow, Wake

_TIME_TO_STOP = timedelta(minutes=2)  # After the grace, for cancelled runs to store their last entries.
_WORKFLOW_TASKS = 100


class _Slots(temporal.CustomSlotSupplier):
    """Temporal's limit on activities, which a run can step out of while it waits for another."""

    def __init__(self, loop: asyncio.AbstractEventLoop, limit: int) -> None:
        self._loop = loop
        self._free = limit
        self._changed = asyncio.Event()

    def add(self, count: int) -> None:
        """From any thread."""
        self._loop.call_soon_threadsafe(self._add, count)

    def _add(self, count: int) -> None:
        self._free += count
        self._changed.set()

    async def reserve_slot(self, ctx: temporal.SlotReserveContext) -> temporal.SlotPermit:
        while self._free <= 0:
            self._changed.clear()
            await self._changed.wait()
        self._free -= 1
        return temporal.SlotPermit()

    def try_reserve_slot(self, ctx: temporal.SlotReserveContext) -> None:
        """No run is taken for having its workflow here, so runs go to whichever worker has room."""

    def mark_slot_used(self, ctx: temporal.SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: temporal.SlotReleaseContext) -> None:
        self.add(1)


class Worker:
    def __init__(self, link: Link, service: Service, runs: int, heartbeat: float) -> None:
        self._link = link
        self._service = service
        self._slots = _Slots(link.loop, runs)
        self._heartbeat = heartbeat
        self._stopping = asyncio.Event()
        self._shifts: set[Shift] = set()

    async def serve(self, on_ready: Callable[[], None]) -> None:
        """Run until cancelled, and then hand every run over."""
        async with open_background() as nursery:
            nursery.start_soon(self._work)
            try:
                on_ready()
                await trio.sleep_forever()
            finally:
                self._link.loop.call_soon_threadsafe(self._stop)

    async def _work(self) -> None:
        with trio.CancelScope(shield=True):
            async with open_background() as nursery:
                self._portal = Portal(nursery)
                try:
                    await self._link.call(self._poll())
                except RuntimeError as error:
                    raise FleetError(f"the Temporal worker failed: {error}") from error

    def _stop(self) -> None:
        self._stopping.set()
        for shift in self._shifts:
            self._portal.soon(shift.hand_over)

    async def _poll(self) -> None:
        tasks, heartbeat = temporal.FixedSizeSlotSupplier(_WORKFLOW_TASKS), timedelta(seconds=self._heartbeat)
        async with temporal.Worker(
            self._link.client,
            task_queue=self._service.fleet.queue,
            workflows=[ConversationWorkflow],
            activities=[self._resume],
            workflow_runner=temporal.UnsandboxedWorkflowRunner(),
            tuner=temporal.WorkerTuner.create_composite(
                workflow_supplier=tasks,
                activity_supplier=self._slots,
                local_activity_supplier=tasks,
                nexus_supplier=tasks,
            ),
            max_heartbeat_throttle_interval=heartbeat,
            # Histories are short, so another worker can replay one sooner than a dead one is missed.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            graceful_shutdown_timeout=timedelta(seconds=self._service.grace) + _TIME_TO_STOP,
        ):
            await self._stopping.wait()

    @activity.defn(name=RESUME)
    async def _resume(self, wake: Wake) -> bool:
        if self._stopping.is_set():
            return True
        shift = Shift(self._service, wake.conversation, self._slots.add)
        self._shifts.add(shift)
        work = asyncio.ensure_future(self._portal.acall(shift.run))
        work.add_done_callback(lambda _: self._shifts.remove(shift))
        is_cancelled = False
        while not work.done():
            try:
                await asyncio.wait([work], timeout=min(self._heartbeat, wake.lease / 3))
                if not work.done():
                    activity.heartbeat()
            except asyncio.CancelledError:
                # Otherwise Temporal has given up on this worker, and another is waiting for the lease.
                details = activity.cancellation_details()
                is_cancelled = bool(details and details.cancel_requested)
                self._portal.soon(shift.cancel if is_cancelled else shift.hand_over)
        if error := work.exception():
            raise _reported(wake.conversation, error) from None
        if is_cancelled:
            raise asyncio.CancelledError
        return work.result()


def _reported(id: str, error: BaseException) -> ApplicationError:
    """Most errors can quote a conversation, so only their type goes to Temporal."""
    kind, worker = type(error).__name__, activity.client().identity
    if type(error) in (FleetError, UsageError):
        logger.error("%r cannot run here: %s", id, error)
        return ApplicationError(str(error), type=FleetError.__name__, non_retryable=True)
    may_pass = isinstance(error, StoreError | FleetUnreachable) and not isinstance(error, InvalidJournal)
    if may_pass:
        logger.warning("%r was broken off by %s: %s", id, kind, error)
    else:
        logger.error("the run of %r failed", id, exc_info=error)
    message = f"the run of {id!r} failed with {kind}: see the log of worker {worker}"
    return ApplicationError(message, type=kind, non_retryable=not may_pass)
