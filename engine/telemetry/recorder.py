"""Turns the events of one tree into the records of one integration.

It is a tap on the event log and not a cursor: it needs the task in which an event happens, and
the agent as it is at that moment.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence

import trio

from ..actors.seat import Seat
from ..actors.tree import Tree
from ..protocol import errors
from ..protocol import events as ev
from ..protocol.items import Call, Item, text_of
from ..protocol.jsontext import Json
from . import records as r
from .feed import Feed

_SIDE_REQUESTS = ("compaction", "repair")
_SOURCES: dict[str, r.Source] = {
    errors.ProviderError.__name__: "model",
    **{kind.__name__: "model" for kind in errors.ModelError.__subclasses__()},
    errors.PromptRejected.__name__: "hook",
    errors.CallbackError.__name__: "callback",
}


class Recorder:
    def __init__(self, feed: Feed, tree: Tree) -> None:
        self._feed = feed
        self._tree = tree
        self._narrators: dict[str, _Narrator] = {}

    def __call__(self, origin: ev.Origin, events: Sequence[ev.Event]) -> None:
        for event in events:
            if type(event) is ev.TextDelta:
                continue
            try:
                if type(event) is ev.RunStarted:
                    self._begin(self._tree.seats[origin.route])
                elif type(event) is ev.RunEnded and origin.route in self._narrators:
                    self._narrators.pop(origin.route).end(event)
                elif narrator := self._narrators.get(origin.route):
                    narrator.take(event)
            except Exception:
                self._feed.note_failure()

    def _begin(self, seat: Seat) -> None:
        above = self._narrators.get(seat.parent.seat.origin.route) if seat.parent else None
        agent, provider = seat.spec.source.agent, seat.spec.source.provider
        if (above or not seat.parent) and self._feed.integration.covers(agent):
            invocation = r.Invocation(
                id=uuid.uuid4().hex,
                parent=above.invocation.id if above else None,
                conversation_id=self._tree.id,
                agent=seat.spec.name,
                path=seat.origin.path,
                provider=type(provider).__name__.lower(),
                model=agent.model if isinstance(agent.model, str) else None,
            )
            self._narrators[seat.origin.route] = _Narrator(self._feed, seat, invocation)


class _Narrator:
    """Follows one invocation."""

    def __init__(self, feed: Feed, seat: Seat, invocation: r.Invocation) -> None:
        self.invocation = invocation
        self._feed = feed
        self._seat = seat
        self._now = seat.tree.now
        self._recording = feed.integration.recording
        self._step = self._requests_made = 0
        self._answer: r.ModelCallFinished | None = None  # The last attempt of the step under way.
        # Repairs are asked for side by side, and only their tasks tell them apart.
        self._requests: dict[trio.lowlevel.Task, r.ModelCallStarted] = {}
        self._calls: dict[str, r.ToolCallStarted] = {}
        self._have_bodies: set[str] = set()
        self._history: tuple[Sequence[Item], int, r.Messages] = ((), 0, ())
        self._tell(r.Started(self._now(), 0))

    def _tell(self, record: r.Record) -> None:
        self._feed.tell(self.invocation, record)

    def take(self, event: ev.Event) -> None:
        match event:
            case ev.RequestStarted():
                self._start_request(event)
            case ev.RequestEnded() | ev.RequestRetracted():
                self._finish_request(event)
            case ev.CallStarted(key, call, arguments, source):
                self._have_bodies.add(key)
                self._start_call(key, call, arguments, source)
            case ev.CallEnded(key, _, status, value, error):
                fault = None
                if status not in ("completed", "paused", "cancelled"):
                    fault = self._recording.fault(type(error).__name__ if error else status, error)
                self._finish_call(key, status, value, fault)
            case ev.TaskStarted(key):
                self._have_bodies.add(key)
            case ev.CallOutput(key) if key in self._have_bodies:
                self._have_bodies.remove(key)
            case ev.CallOutput(key, call, output):
                tool = self._seat.plan and self._seat.plan.tools.get(call.name)
                self._start_call(key, call, call.arguments, tool.source if tool else "client")
                if output.is_error:
                    fault = self._recording.fault("refused", text_of(output.content))
                    self._finish_call(key, "refused", None, fault)
                else:
                    self._finish_call(key, "completed", output.content, None)
            case ev.Notice("hook", message):
                self._tell(r.Errored(self._now(), self._step, "hook", self._recording.fault("hook", message)))

    def _start_request(self, event: ev.RequestStarted) -> None:
        is_aside = event.purpose in _SIDE_REQUESTS
        is_retry = self._answer and self._answer.error
        if not (is_aside or is_retry):
            self._finish_step()
            self._step += 1
            self._tell(r.StepStarted(self._now(), self._step))
        settings = None if is_aside or not self._seat.plan else self._seat.plan.settings
        self._requests_made += 1
        started = self._requests[trio.lowlevel.current_task()] = r.ModelCallStarted(
            self._now(),
            self._step,
            self._requests_made,
            event.model,
            event.purpose,
            params={k: v for k, v in settings.params.items() if type(v) in (int, float)} if settings else {},
            instructions=self._recording.input(settings.instructions) if settings else None,
            messages=None if is_aside else self._messages(),
        )
        self._tell(started)

    def _finish_request(self, event: ev.RequestEnded | ev.RequestRetracted) -> None:
        started, now = self._requests.pop(trio.lowlevel.current_task()), self._now()
        head = (now, started.step, started.number, now - started.at)
        if isinstance(event, ev.RequestRetracted):
            fault = self._recording.fault(errors.ProviderError.__name__, event.error, event.status)
            finished = r.ModelCallFinished(*head, "error", error=fault)
        elif response := event.response:
            id, model, said = (
                response.id or None,
                response.model or None,
                self._recording.messages(response.items),
            )
            finished = r.ModelCallFinished(*head, response.finish_reason, response.usage, id, model, said)
        else:
            finished = r.ModelCallFinished(*head, "cancelled")
        if started.purpose not in _SIDE_REQUESTS:
            self._answer = finished
        self._tell(finished)
        if finished.error:
            self._tell(r.Errored(now, started.step, "model", finished.error))

    def _start_call(self, key: str, call: Call, arguments: Json, source: str) -> None:
        arguments = self._recording.input(arguments)
        self._calls[key] = r.ToolCallStarted(
            self._now(), self._step, key, call.call_id, call.name, source, arguments
        )
        self._tell(self._calls[key])

    def _finish_call(self, key: str, status: r.ToolStatus, value: object, fault: r.Fault | None) -> None:
        call, now, output = self._calls.pop(key), self._now(), self._recording.output(value)
        self._tell(
            r.ToolCallFinished(
                now, call.step, key, call.call_id, call.tool, now - call.at, status, output, fault
            )
        )
        if fault:
            self._tell(r.Errored(now, call.step, "tool", fault))

    def _finish_step(self) -> None:
        if answer := self._answer:
            self._answer = None
            self._tell(r.StepFinished(self._now(), self._step, answer.finish_reason, answer.usage))

    def _messages(self) -> r.Messages | None:
        """While the window is the same list it only grows, so each item is redacted once."""
        window = self._seat.ledger.window
        _, seen, messages = self._history if self._history[0] is window else (window, 0, ())
        if (new := self._recording.messages(window[seen:])) is None:
            return None
        self._history = (window, len(window), messages + new)
        return self._history[2]

    def end(self, event: ev.RunEnded) -> None:
        if event.status == "cancelled":
            self._tell(r.Aborted(self._now(), max(self._step - 1, 0), event.usage))
            return
        self._finish_step()
        now = self._now()
        if event.status == "failed":
            kind = event.reason or "unknown"
            self._tell(r.Errored(now, self._step, _SOURCES.get(kind, "unknown"), r.Fault(kind)))
        pending = {id: each.kind for id, each in self._seat.ledger.awaited.items()}
        self._tell(
            r.Finished(now, self._step, event.status, event.reason, event.usage, pending, self._messages())
        )
