"""Publishes the events that a remote loop's journal implies."""

from __future__ import annotations

from attrs import evolve

from ..actors.seat import Seat
from ..protocol import entries as e
from ..protocol import events as ev
from ..protocol import jsontext, routes
from ..protocol.calls import CallState
from ..protocol.steps import value_of


class Narrator:
    """Starts and ends pair up, wherever in the journal this process begins or stops reading."""

    def __init__(self, seat: Seat, above: Narrator | None) -> None:
        self.seat = seat
        self._above = above
        self._is_running = False
        self._spent_before = seat.ledger.usage
        self._bodies: dict[str, CallState] = {}
        self._held: list[ev.Event] = []  # Input is journaled before the entry that names the agent.

    def record(self, entry: e.Entry) -> None:
        seat, ledger = self.seat, self.seat.ledger
        if not seat.tree.events:
            return seat.record(entry)
        state, turn = ledger.open.get(getattr(entry, "key", None) or ""), len(ledger.steps)
        seat.record(entry)
        self._held += self._call_events(entry, state) if state else self._events(entry, turn)
        if self._is_running or (ledger.began and not ledger.ended):
            self._start_as_journaled()
            seat.publish(*self._held)
            self._held = []
        # The topmost loop goes on across workers, until its parent has seen it rest.
        if isinstance(entry, e.Ended) and self._above:
            self.end(entry.status, entry.reason)

    def _start_as_journaled(self) -> None:
        if self._above and not self._is_running and (began := self.seat.ledger.began):
            self._above._start_as_journaled()
            self.seat.origin = evolve(self.seat.origin, path=(*self._above.seat.origin.path, began.agent))
            self.start(began.agent)

    def start(self, agent: str) -> None:
        self._is_running = True
        self.seat.publish(ev.RunStarted(agent, self.seat.session))

    def end(self, status: e.Status, reason: str | None) -> None:
        if not self._is_running:
            return
        usage = self.seat.ledger.usage
        cut_off = [ev.CallEnded(key, state.call, "cancelled") for key, state in self._bodies.items()]
        self.seat.publish(*cut_off, ev.RunEnded(status, reason, usage - self._spent_before))
        self._is_running, self._spent_before, self._bodies = False, usage, {}

    def _events(self, entry: e.Entry, turn: int) -> list[ev.Event]:
        ledger = self.seat.ledger
        match entry:
            case e.Input(items):
                return [ev.InputAccepted(items)]
            case e.Responded(response) if ledger.asked:
                purpose = ledger.asked.purpose
                return [
                    ev.RequestStarted(turn, response.model, purpose),
                    ev.RequestEnded(turn, purpose, response),
                ]
            case e.Paused(pending) if routes.owner_of(pending.id) == ledger.route:
                return self._pause(routes.call_towards(ledger.route, pending.id))
            case e.StateChanged(_, tool):
                return [ev.StateUpdated(ledger.state[tool], tool)]
            case e.Detected(verdict):
                return [ev.LoopDetected(verdict)]
            case e.Compacted(items, replaces):
                return [ev.HistoryCompacted(replaces, items)]
        return []

    def _call_events(self, entry: e.Entry, state: CallState) -> list[ev.Event]:
        key, call, task_id = state.key, state.call, self.seat.ledger.task_id(state)
        match entry:
            case e.Started():
                self._bodies[key] = state
                given = state.arguments or jsontext.decode(call.arguments.strip() or "{}")
                return [ev.CallStarted(key, call, given)]
            case e.Backgrounded() if state.output:
                return [ev.TaskStarted(key, call, task_id), ev.CallOutput(key, call, state.output)]
            case e.Suspended():
                return self._pause(key)
            case e.Finished(status=status) if state.output:
                value = value_of(entry)
                told = (
                    ev.TaskSettled(key, call, task_id, status, value)
                    if state.late
                    else ev.CallOutput(key, call, state.output)
                )
                ended = ev.CallEnded(key, call, status, value if status == "completed" else None)
                return [ended, told] if self._bodies.pop(key, None) else [told]
        return []

    def _pause(self, key: str) -> list[ev.Event]:
        state = self._bodies.pop(key, None)
        return [ev.CallEnded(key, state.call, "paused")] if state else []
