"""A job is one call while it is live: what its body can see and do."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import trio

from ..protocol import routes
from ..protocol.calls import CallState, Note
from ..protocol.entries import Entry, Finished, StateChanged
from ..protocol.events import CallProgress, StateUpdated
from ..protocol.jsontext import Json, JsonObject
from ..protocol.spec import Plan, ToolSpec
from .seat import Seat
from .tree import logger

if TYPE_CHECKING:
    from .children import Child
    from .task_log import TaskLog

MAX_UNREAD_MESSAGES = 1000

_numbers = itertools.count()


class Job:
    # Most calls set none of these, so they are not set per instance.
    tool: ToolSpec
    given: JsonObject  # The arguments as JSON, and `arguments` as the body takes them.
    arguments: Any
    scope: trio.CancelScope | None = None  # Only a task, or a call with a timeout, has one.
    cancellation: Finished | None = None  # The outcome if that scope is cancelled on purpose.
    slots: list[trio.CapacityLimiter] | None = None
    log: TaskLog | None = None
    children: dict[str, Child] | None = None
    nested_runs: dict[str, int] | None = None  # How often `ctx.run` was given each agent and input.
    on_release: Callable[[], None] | None = None  # Frees a task's slot.
    on_mail: Callable[[], None] | None = None
    mended_fault: Exception | None = None  # What was wrong with the call before its repair.
    is_rewritten = False  # The arguments are not just what the model wrote.
    is_over = False  # The body has ended, though its outcome may not be journaled yet.
    is_suspended = False
    was_cut_short = False  # The body was cancelled.
    _notes_read = 0
    _holds = 0  # Waits that have stopped the clock.
    _time_left = math.inf
    _nested: trio.CapacityLimiter | None = None
    _mail_came: trio.Event | None = None

    def __init__(self, seat: Seat, plan: Plan, state: CallState) -> None:
        self.seat = seat
        self.plan = plan
        self.state = state
        self.number = next(_numbers)  # Jobs are made in call order.
        self.turn = len(seat.ledger.steps)
        self.post: Callable[[Entry], None] = seat.mailbox.post

    @property
    def id(self) -> str:
        """Names the call in any process, however often it is resumed."""
        return routes.identify(self.seat.tree.id, routes.join(self.seat.origin.route, self.state.key))

    @property
    def task_id(self) -> str:
        return routes.task_id(self.seat.origin.route, self.state.key)

    @property
    def timeout(self) -> float | None:
        """A subagent is not held to the timeout meant for tools, nor a built-in tool to any."""
        timeout = self.tool.timeout
        if timeout is None and not self.tool.is_subagent and self.tool.source != "builtin":
            timeout = self.seat.spec.limits.tool_timeout
        return timeout if timeout and timeout > 0 else None

    def ack(self) -> str | JsonObject | None:
        """The work is under way by now, so a fault in its acknowledgement does not fail the call."""
        try:
            return self.tool.ack(self.arguments) if self.tool.ack else None
        except Exception:
            logger.exception("the ack of %r raised", self.tool.definition.name)
            return None

    def progress(self, value: Any) -> None:
        self.seat.publish(CallProgress(self.state.key, self.state.call, value))

    def change_state(self, changes: JsonObject, tool: str | None) -> None:
        state = self.seat.state[tool] = self.seat.state.get(tool, {}) | changes
        self.post(StateChanged(changes, tool))
        self.seat.publish(StateUpdated(state, tool))

    # The inbox. Its messages are the journaled mail, so none is lost to a restart.

    def notify(self) -> None:
        """There is new mail, or the job has stopped."""
        for child in (self.children or {}).values():
            child.forward_mail()
        if self.on_mail:
            self.on_mail()
        if self._mail_came is not None:
            self._mail_came.set()
            self._mail_came = None

    async def wait_for_mail(self) -> None:
        if self._mail_came is None:
            self._mail_came = trio.Event()
        await self._mail_came.wait()

    @property
    def unread(self) -> int:
        if not self.state.mail or self.tool.is_subagent:
            return 0
        return sum(isinstance(each, Note) for each in self.state.mail[self._notes_read :])

    def take_message(self) -> Json:
        """Raises `trio.WouldBlock` if there is none."""
        while self._notes_read < len(mail := self.state.mail or ()):
            self._notes_read += 1
            if isinstance(note := mail[self._notes_read - 1], Note):
                return copy.deepcopy(note.message)  # The original is the journal's.
        raise trio.WouldBlock

    async def receive(self) -> Json:
        await trio.lowlevel.checkpoint()
        while True:
            with contextlib.suppress(trio.WouldBlock):
                return self.take_message()
            await self.wait_for_mail()

    @contextlib.contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Stop the timeouts of this call and of the calls above it, for a wait on a person."""
        with contextlib.ExitStack() as stack:
            job: Job | None = self
            while job:
                if job.scope:
                    stack.enter_context(job._clock_held(job.scope))
                job = job.seat.parent
            yield

    @contextlib.contextmanager
    def _clock_held(self, scope: trio.CancelScope) -> Iterator[None]:
        if not self._holds:
            self._time_left, scope.deadline = scope.deadline - trio.current_time(), math.inf
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
            if not self._holds:
                scope.deadline = trio.current_time() + self._time_left

    def nested_slot(self) -> trio.CapacityLimiter:
        """Admits the children of this call's `ctx.run` in turn."""
        self._nested = self._nested or trio.CapacityLimiter(self.seat.spec.limits.subagents)
        return self._nested

    def release_slots(self) -> None:
        slots, on_release, self.slots, self.on_release = self.slots, self.on_release, None, None
        self._release(slots, on_release)

    def hand_over_slots(self) -> Callable[[], None]:
        """For a body that outlives its call, as a thread can. Its slots stay taken until this is called."""
        slots, on_release, self.slots, self.on_release = self.slots, self.on_release, None, None
        return functools.partial(self._release, slots, on_release)

    def _release(
        self, slots: list[trio.CapacityLimiter] | None, on_release: Callable[[], None] | None
    ) -> None:
        for slot in slots or ():
            slot.release_on_behalf_of(self)
        if on_release:
            on_release()
