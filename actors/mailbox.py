"""A loop's mailbox, and the messages that go into it besides journal entries."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Generic, TypeAlias, TypeVar

import trio
from attrs import frozen

from ..protocol.entries import Entry
from ..protocol.errors import RunOver
from ..protocol.items import Item
from ..protocol.jsontext import Json
from ..protocol.pending import Answer

if TYPE_CHECKING:
    from .job import Job

T = TypeVar("T")


class Receipt:
    """Tells a sender, once it is journaled, what became of its message."""

    __slots__ = ("_outcome", "_settled")

    def __init__(self) -> None:
        self._settled = trio.Event()
        self._outcome: bool | Exception = True

    def settle(self, outcome: bool | Exception) -> None:
        self._outcome = outcome
        self._settled.set()

    async def wait(self) -> bool:
        await self._settled.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


@frozen
class Deliver:
    """Input and answers from outside the tree. They are accepted together or not at all."""

    items: tuple[Item, ...] = ()
    answers: tuple[Answer, ...] = ()
    key: str | None = None


@frozen
class SendToTask:
    key: str
    message: Json


@frozen
class CancelTask:
    key: str
    reason: str


@frozen
class Interrupt:
    pass


@frozen
class Confirm:
    """Asks for a receipt and nothing else: all that was posted before it is then journaled."""


@frozen
class Command:
    """A message whose sender waits to hear what became of it."""

    body: Deliver | SendToTask | CancelTask | Confirm
    receipt: Receipt


@frozen
class Admit:
    """A background call has passed its gate."""

    job: Job


@frozen
class TaskExited:
    job: Job


@frozen
class TurnEnded:
    error: Exception | None = None


@frozen
class PoolStopped:
    pass


@frozen
class Posted:
    """There are letters in the tree's inbox, or hooks are done with a steering message."""


Message: TypeAlias = Entry | Command | Interrupt | Admit | TaskExited | TurnEnded | PoolStopped | Posted


class Mailbox(Generic[T]):
    """A memory channel that is never full, read in batches.

    An awaited send could lose a finished result to cancellation, or deadlock. Outside senders are
    held back by waiting for their receipts instead.
    """

    __slots__ = ("_receive", "_send", "_unread", "is_open")

    def __init__(self) -> None:
        self._send: trio.MemorySendChannel[T]
        self._receive: trio.MemoryReceiveChannel[T]
        self._send, self._receive = trio.open_memory_channel(math.inf)
        self._unread = 0  # The channel's own statistics cost more than the messages do.
        self.is_open = True

    @trio.lowlevel.enable_ki_protection
    def post(self, message: T) -> None:
        self._send.send_nowait(message)
        self._unread += 1

    @property
    def is_empty(self) -> bool:
        return not self._unread

    def drain(self) -> list[T]:
        if not self._unread:
            return []
        receive, count, self._unread = self._receive.receive_nowait, self._unread, 0
        return [receive() for _ in range(count)]

    async def receive(self, until: float | None = None) -> list[T]:
        """Wait for a message or a deadline, and take all that have come."""
        if until is None:
            first = await self._receive.receive()
            self._unread -= 1
            return [first, *self.drain()] if self._unread else [first]
        with trio.move_on_at(until):
            return await self.receive()
        return self.drain()


async def command(mailbox: Mailbox[Message], body: Deliver | SendToTask | CancelTask) -> bool:
    """Send from outside a loop. Raises `Refused` if the loop does not accept it."""
    await trio.lowlevel.checkpoint_if_cancelled()
    if not mailbox.is_open:
        raise RunOver("the run has ended; continue its conversation with a new run")
    receipt = Receipt()
    mailbox.post(Command(body, receipt))
    return await receipt.wait()


async def confirm(mailbox: Mailbox[Message]) -> None:
    """Wait until what has been posted would survive a crash. Call it only where there is a store."""
    mailbox.post(Command(Confirm(), receipt := Receipt()))
    await receipt.wait()
