"""Where a loop takes commands from senders who wait to hear what became of them."""

from __future__ import annotations

import contextlib

import trio

from ..protocol.entries import Input
from ..protocol.errors import Refused, RunOver, StoreError
from . import mailbox as m
from .opening import accept_answers
from .scribe import Scribe
from .seat import Seat

MAX_QUEUED_INPUT = 10_000


class Desk:
    """A command is accepted by being journaled, and its sender hears so once that is durable."""

    __slots__ = ("_receipts", "_scribe", "_seat")

    def __init__(self, seat: Seat, scribe: Scribe) -> None:
        self._seat = seat
        self._scribe = scribe
        self._receipts: list[tuple[m.Receipt, bool]] = []

    def take(self, command: m.Command) -> None:
        try:
            self._receipts.append((command.receipt, self._obey(command.body)))
        except Exception as error:
            # Whatever is wrong with a command is its sender's to hear, who would otherwise wait for ever.
            command.receipt.settle(error)

    def _obey(self, body: m.Deliver | m.SendToTask | m.CancelTask | m.Confirm) -> bool:
        seat, ledger = self._seat, self._seat.ledger
        match body:
            case m.Confirm():
                pass
            case m.Deliver():
                if body.items and len(ledger.queued) >= MAX_QUEUED_INPUT:
                    raise Refused(f"{MAX_QUEUED_INPUT} messages are already waiting for the next request")
                for answered in accept_answers(seat, body.answers):
                    self._scribe.record(answered)
                if body.items:
                    self._scribe.record(Input(body.items, body.key))
            case _ if not seat.mailbox.is_open or body.key not in ledger.tasks:
                return False
            case m.SendToTask():
                return self._scribe.tasks.send(ledger.tasks[body.key], body.message)
            case m.CancelTask():
                return self._scribe.tasks.cancel(ledger.tasks[body.key], body.reason)
        return True

    @property
    def must_acknowledge(self) -> bool:
        return bool(self._receipts or self._scribe.unannounced)

    async def acknowledge(self) -> None:
        if writer := self._seat.tree.writer:
            await writer.flush()
        self._scribe.publish_pendings()
        for receipt, outcome in self._receipts:
            receipt.settle(outcome)
        self._receipts = []

    async def close(self) -> None:
        """No sender is left waiting, even under cancellation."""
        with (
            trio.move_on_after(self._seat.spec.limits.callback_timeout, shield=True),
            contextlib.suppress(StoreError),
        ):
            await self.acknowledge()
        for receipt, _ in self._receipts:
            receipt.settle(RunOver("the store failed before the message was journaled"))
