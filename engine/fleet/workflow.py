"""One workflow for each conversation that has work to do. It ends when the conversation rests.

Whoever adds to a conversation's inbox wakes it afterwards, by signal-with-start. A wake that comes
during an activity causes another, and Temporal ends no workflow with a signal unhandled. So no letter
is left unread, and a paused conversation costs Temporal nothing.
"""

from __future__ import annotations

import asyncio
import contextlib
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

RESUME = "terzetto.resume"

# For dead workers and a store that is down. The last attempt comes about seven minutes after the first.
_RETRIES = RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=30), maximum_attempts=20)
_NO_LIMIT = timedelta(days=3650)


@dataclass(frozen=True)
class Wake:
    """All that passes through Temporal.

    Attributes:
        lease: The store's. A worker that is silent for that long is given up on.
    """

    conversation: str
    lease: float


@workflow.defn(name="terzetto.conversation", sandboxed=False)
class ConversationWorkflow:
    def __init__(self) -> None:
        self._is_woken = False

    @workflow.signal
    def wake(self) -> None:
        self._is_woken = True

    @workflow.run
    async def run(self, wake: Wake) -> None:
        while True:
            self._is_woken = False
            try:
                is_handed_over = await self._resume(wake)
            except (ActivityError, asyncio.CancelledError):
                if not self._is_woken:
                    raise
                workflow.continue_as_new(wake)
            if not (is_handed_over or self._is_woken):
                return
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(wake)

    async def _resume(self, wake: Wake) -> bool:
        activity: workflow.ActivityHandle[bool] = workflow.start_activity(
            RESUME,
            wake,
            start_to_close_timeout=_NO_LIMIT,
            heartbeat_timeout=timedelta(seconds=wake.lease),
            retry_policy=_RETRIES,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        try:
            await workflow.wait_condition(activity.done)
        except asyncio.CancelledError:
            self._is_woken = False  # Only a wake that comes after the cancellation outlives it.
            activity.cancel()
            with contextlib.suppress(ActivityError, asyncio.CancelledError):
                await activity
            raise
        return activity.result()
