"""Journals an entry about calls or pendings, and tells those whom it concerns."""

from __future__ import annotations

from ..protocol import acceptance, routes
from ..protocol import entries as e
from ..protocol.calls import CallState
from ..protocol.events import (
    CallOutput,
    InputAccepted,
    PendingClosed,
    PendingOpened,
    TaskSettled,
    TaskStarted,
)
from ..protocol.pending import Pending
from ..protocol.signatures import handed_out
from ..protocol.steps import value_of
from .alarms import Alarms
from .job import Job
from .seat import Seat
from .tasks import Tasks


class Scribe:
    """Belongs to the loop. Entries from a parent or a child may be repeats, which it passes over.

    Attributes:
        jobs: The calls that are live, by key.
        unannounced: Pendings that the root shows once they are durable, and so can be answered from anywhere.
    """

    __slots__ = ("_alarms", "_seat", "jobs", "unannounced")

    def __init__(self, seat: Seat, alarms: Alarms) -> None:
        self._seat = seat
        self._alarms = alarms
        self.jobs: dict[str, Job] = {}
        self.unannounced: list[Pending] = []

    @property
    def tasks(self) -> Tasks:
        """Made on first use, as most loops have none."""
        if self._seat.tasks is None:
            self._seat.tasks = Tasks(self._seat, self._alarms, self.record)
        return self._seat.tasks

    def record(self, entry: e.Entry) -> None:
        seat, ledger = self._seat, self._seat.ledger
        match entry:
            case e.Started() | e.Repaired():
                if entry.key in ledger.open:
                    seat.record(entry)
            case e.Finished():
                if state := ledger.open.get(entry.key):
                    self._finish(state, entry)
            case e.Backgrounded():
                if state := ledger.open.get(entry.key):
                    seat.record(entry)
                    assert state.output
                    started = TaskStarted(state.key, state.call, ledger.task_id(state))
                    seat.publish(started, CallOutput(state.key, state.call, state.output))
            case e.Suspended():
                seat.record(entry)
                self._stopped(ledger.open[entry.key])
            case e.Sent():
                seat.record(entry)
                self._notify(entry.key)
            case e.Input():
                if entry.key not in ledger.keys:
                    seat.record(entry)
                    seat.publish(InputAccepted(entry.items))
            case e.Paused(pending):
                # One that was withdrawn is news again when a retried body finds its child still waiting.
                is_known = pending.id in ledger.awaited or pending.id in ledger.answers
                if not is_known and self._is_under_way(pending.id):
                    seat.record(entry)
                    self._announce(pending)
            case e.Reopened(pending_id):
                if pending_id in ledger.answers and self._is_under_way(pending_id):
                    seat.record(entry)
                    self._announce(ledger.pendings[pending_id], entry)
            case e.Answered(answer):
                if answer.id in ledger.awaited:
                    seat.record(entry)
                    self._notify(routes.call_towards(ledger.route, answer.id))
                    if not seat.parent:
                        seat.publish(PendingClosed(answer.id, answer))
            case e.Withdrawn():
                if ids := tuple(each for each in entry.ids if each in ledger.awaited):
                    seat.record(e.Withdrawn(ids))
                    self._withdraw(ids)
            case e.Allowed() if seat.tree.ties:
                seat.record(entry)
                seat.tree.ties.allowed(entry)
            case _:
                seat.record(entry)

    def _is_under_way(self, pending_id: str) -> bool:
        ledger = self._seat.ledger
        return routes.call_towards(ledger.route, pending_id) in ledger.open

    def _finish(self, state: CallState, entry: e.Finished) -> None:
        seat = self._seat
        awaited = state.awaited_ids() if state.pending or state.below else ()
        seat.record(entry)
        if awaited:
            self._withdraw(awaited)
        self._stopped(state)
        if seat.tree.ties:
            seat.tree.ties.call_ended(routes.join(seat.origin.route, state.key))
        if not seat.tree.events:
            return
        if state.late:
            task_id = seat.ledger.task_id(state)
            seat.publish(TaskSettled(state.key, state.call, task_id, entry.status, value_of(entry)))
        elif state.output:
            seat.publish(CallOutput(state.key, state.call, state.output))

    def _stopped(self, state: CallState) -> None:
        self.jobs.pop(state.key, None)
        if self._seat.tasks and state.admitted_at is not None:
            self._seat.tasks.stopped(state)

    def _notify(self, key: str) -> None:
        if job := self.jobs.get(key):
            job.notify()

    def report_pendings(self) -> None:
        """At the start of a run. A crash may have come between this journal's entries and its parent's."""
        ledger = self._seat.ledger
        for pending in ledger.awaited.values():
            self._announce(pending)
        over = ledger.pendings.keys() - ledger.awaited.keys() - ledger.answers.keys()
        if over and self._seat.parent:
            self._withdraw(tuple(sorted(over)))

    def _announce(self, pending: Pending, as_entry: e.Entry | None = None) -> None:
        if parent := self._seat.parent:
            parent.post(as_entry or e.Paused(pending))
            return
        self.unannounced.append(pending)
        if pending.expires_at is not None and not self._seat.tree.graft:
            # Only the root expires pendings, so that an answer and an expiry cannot both win.
            self._alarms.after(pending.expires_at - self._seat.tree.now(), self._expire, pending)

    def publish_pendings(self) -> None:
        seat, signer = self._seat, self._seat.tree.signer
        for pending in self.unannounced:
            if seat.tree.events and pending.id in seat.ledger.awaited:
                seat.publish(PendingOpened(handed_out(pending, seat.ledger, signer)))
        self.unannounced = []

    def _withdraw(self, ids: tuple[str, ...]) -> None:
        if parent := self._seat.parent:
            parent.post(e.Withdrawn(ids))
        else:
            self._seat.publish(*[PendingClosed(each, None) for each in ids])

    def _expire(self, pending: Pending) -> None:
        self.record(e.Answered(acceptance.expiry(pending)))
