"""`Run`: a run in progress, to watch and to steer."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Generic

import trio
from typing_extensions import TypeVar

from . import views
from .actors.mailbox import Deliver, Interrupt, Posted, command
from .actors.opening import screen
from .actors.task_views import TaskHandle, TaskInfo, find_task
from .conversation import Conversation
from .execution import Execution
from .inputs import Input, to_items
from .protocol import events as ev
from .protocol import routes
from .protocol.errors import UsageError
from .protocol.hooks import UserPromptSubmit
from .protocol.items import Call, Item
from .protocol.pending import Answer, Pending
from .result import Result
from .run_options import checked_answers
from .shapes import to_json
from .stores.names import check_name
from .views import ItemUpdate, View

OutputT = TypeVar("OutputT", default=str)


class Run(Generic[OutputT]):
    """A run in progress. Get one from `engine.open_run` or `engine.spawn`.

    Any number of views can be read at once, each at its own speed, also after the run has ended.
    `events` has the whole tree; the other views have the root agent only.
    """

    def __init__(self, execution: Execution) -> None:
        assert execution.tree.events
        self._execution = execution
        self._tree = execution.tree
        self._log = execution.tree.events
        self._ended = trio.Event()
        self._replied: trio.Event | None = None
        self._reply: Result[OutputT] | None = None
        self._error_was_seen = False
        self._tree.on_reply = self._on_reply

    def __repr__(self) -> str:
        return f"<Run of {self._tree.id!r}, {'ended' if self.done else 'running'}>"

    @trio.lowlevel.enable_ki_protection
    async def _drive(self) -> None:
        try:
            await self._execution.run()
        finally:
            self._tree.on_reply = None
            self._ended.set()
            if self._replied is not None:
                self._replied.set()

    def _on_reply(self) -> None:
        if (reply := self._execution.reply()) is None:
            return
        self._tree.on_reply, self._reply = None, reply
        if self._replied is not None:
            self._replied.set()

    def _raise_error(self) -> None:
        self._error_was_seen = True
        if self._execution.error:
            raise self._execution.error

    # State.

    @property
    def id(self) -> str:
        """The conversation's id."""
        return self._tree.id

    @property
    def done(self) -> bool:
        """Whether the run has ended or paused."""
        return self._ended.is_set()

    @property
    def conversation(self) -> Conversation:
        """The conversation as it is now. It can be continued however the run ends."""
        return self._execution.conversation()

    @property
    def pending(self) -> list[Pending]:
        """What is awaited now, at any depth."""
        return Conversation(self.id, {}, self._execution.seat.ledger, self._tree.signer).pending

    async def result(self) -> Result[OutputT]:
        """Wait for the run to end or pause. Cancelling this wait does not cancel the run."""
        await self._ended.wait()
        return self._outcome()

    def _outcome(self) -> Result[OutputT]:
        self._raise_error()
        return self._execution.outcome()

    async def reply(self) -> Result[OutputT]:
        """Wait for the first final answer. The run goes on, for as long as its tasks do."""
        if not (self._reply or self.done):
            if self._replied is None:
                self._replied = trio.Event()
            await self._replied.wait()
        if self._reply:
            await trio.lowlevel.checkpoint()
        return self._reply or await self.result()

    # Views.

    def _view(self, read: views.Reader, after: int | None = None) -> View[Any]:
        return View(self._log.subscribe(after), read, self._raise_error)

    def events(self, *, after: int | None = None) -> View[ev.Event]:
        """Every event of the tree, or those after a sequence number. Raises `Lagged` rather than skip any."""
        if after is not None and (type(after) is not int or after < 0):
            raise UsageError(f"after must be an event's seq, which is an int, not {after!r:.80}")
        return self._view(lambda batch: batch, after)

    @asynccontextmanager
    async def backpressure(self, lag: int = 1000) -> AsyncIterator[View[ev.Event]]:
        """Like `events`, but inside the block model streams wait while the reader is `lag` events behind."""
        cursor = self._log.subscribe()
        self._log.brakes[cursor] = lag
        try:
            yield View(cursor, lambda batch: batch, self._raise_error)
        finally:
            self._log.release_brake(cursor)

    def text(self) -> View[str]:
        """The text of each response, in pieces. Raises `Retracted` if some came from a failed attempt."""
        return self._view(views.texts(ev.TextDelta))

    def reasoning(self) -> View[str]:
        """The visible reasoning, as `text` gives the text."""
        return self._view(views.texts(ev.ReasoningDelta))

    def tool_stream(self) -> View[ev.ArgumentsStarted | ev.ArgumentsDelta | ev.CallProgress]:
        """Arguments as the model writes them, and what tools yield."""
        return self._view(views.of_types(ev.ArgumentsStarted, ev.ArgumentsDelta, ev.CallProgress))

    def calls(self) -> View[Call]:
        """Each call, once its response is whole."""
        return self._view(views.calls)

    def items(self) -> View[ItemUpdate]:
        """Each item again and again as it grows, and once more when it is finished."""
        return self._view(views.ItemUpdates())

    def messages(self) -> View[Item]:
        """Each finished item that the model or a tool adds."""
        return self._view(views.new_items)

    def state(self) -> View[ev.StateUpdated]:
        """Changes to `ctx.shared` and `ctx.local`."""
        return self._view(views.of_types(ev.StateUpdated))

    # Steering.

    async def steer(self, input: Input, *, key: str | None = None) -> None:
        """Add input before the next request. Once this returns it is journaled, and will not be lost.

        Args:
            key: Makes it safe to send again: a repeat adds nothing.

        Raises:
            RunOver: It came too late, and was not added.
        """
        if key is not None:
            check_name(key, "a key")
        items, seat = to_items(input)[0], self._execution.seat
        if UserPromptSubmit in seat.spec.hooks and seat.mailbox.is_open:
            self._tree.steers_in_hooks += 1
            try:
                items = await screen(seat, items)
            finally:
                self._tree.steers_in_hooks -= 1
                seat.mailbox.post(Posted())
        await command(seat.mailbox, Deliver(items, key=key and f"input:{key}"))

    async def answer(self, *answers: Answer) -> None:
        """Answer pendings at any depth. Raises `AnswerRefused`, and then none of them is used."""
        await command(self._execution.seat.mailbox, Deliver(answers=checked_answers(answers)))

    def interrupt(self) -> None:
        """Cancel the request and the foreground calls, those that await an answer too.

        Tasks go on, and steering starts the next request.
        """
        if (mailbox := self._execution.seat.mailbox).is_open:
            mailbox.post(Interrupt())

    def cancel(self) -> None:
        """Cancel the whole tree. `result` returns once all of it has stopped."""
        self._tree.cancel()

    # Tasks.

    def tasks(self) -> list[TaskInfo]:
        """The tasks of the root and of every subagent that is running, each one's in call order."""
        seats = {"": self._execution.seat} | self._tree.seats
        return [
            TaskHandle(seat, seat.ledger.tasks[key]).info
            for seat in seats.values()
            for key in sorted(seat.ledger.tasks, key=routes.call_order)
        ]

    def task(self, task_id: str) -> TaskHandle | None:
        """One of those tasks, for its status, log and transcript."""
        root = self._execution.seat
        pending_id = root.ledger.deferred.get(task_id)
        route = routes.owner_of(pending_id) if pending_id else routes.split_task_id(task_id)[0]
        seat = self._tree.seats.get(route) if route else root
        state = seat and find_task(seat, task_id)
        return TaskHandle(seat, state) if seat and state else None

    async def send_to_task(self, task_id: str, message: object) -> bool:
        """Put a message in a task's inbox, or steer a subagent. False if the task is unknown or over.

        Raises `Refused` if the task is deferred, its tool takes no `Context`, or its inbox is full.
        """
        task = self.task(task_id)
        return await task.send(to_json(message)) if task else False

    async def cancel_task(self, task_id: str, reason: str = "") -> bool:
        """Cancel a task, and tell its agent why. False if the task is unknown or over."""
        task = self.task(task_id)
        return await task.cancel(reason) if task else False
