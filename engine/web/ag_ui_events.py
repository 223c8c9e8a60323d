"""Translates one run's events into AG-UI's.

A call is shown whole once it is running, awaited or refused, under an id that is ours: the ids that
providers give repeat, and a call that is still streaming in may yet be retracted.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

from .. import events as ev
from ..extras import require
from ..protocol import jsontext, routes
from ..protocol.errors import TerzettoError
from ..protocol.items import text_of
from ..protocol.pending import Pending
from ..result import Result
from ..run import Run

if TYPE_CHECKING:
    from ag_ui import core as ui
else:
    ui = require("ag_ui.core", extra="ag-ui")

_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class Translator:
    def __init__(self, run: Run[Any], request: ui.RunAgentInput) -> None:
        self._run = run
        self._events = run.events()
        self._ids: dict[str, Any] = {"thread_id": request.thread_id, "run_id": request.run_id}
        self._has_started = False
        # The front end's messages. AG-UI can take text back only by replacing them all.
        self._messages: dict[str, Any] = {message.id: message for message in request.messages}
        self._calls = {call.id for it in request.messages for call in getattr(it, "tool_calls", None) or ()}
        self._results = {it.tool_call_id for it in request.messages if isinstance(it, ui.ToolMessage)}
        # By route: the messages of the attempt in progress, each as the pieces of its text.
        self._drafts: dict[str, dict[str, list[str]]] = {}
        self._open: dict[str, tuple[str, bool]] = {}

    async def read(self) -> tuple[bytes, bool]:
        """The next frames, and whether they are the last."""
        if not self._has_started:
            self._has_started = True
            return _frames([ui.RunStartedEvent(**self._ids)]), False
        try:
            batch = await self._events.batch()
        except Exception as error:
            # The messages of other exceptions can hold secrets, and those of ours the provider's words.
            what = type(error).__name__ if isinstance(error, TerzettoError) else "InternalError"
            return _frames([ui.RunErrorEvent(message=f"The run failed ({what}).", code=what)]), True
        if not batch:
            return _frames(list(self._finish(await self._run.result()))), True
        return _frames(list(self._translate_all(batch))), False

    def _translate_all(self, batch: list[ev.Event]) -> Iterator[ui.BaseEvent]:
        """Deltas that are read together are sent as one, so a slow client costs less and not more."""
        for _, alike in groupby(batch, lambda event: (type(event), event.route)):
            events: list[Any] = list(alike)
            if not isinstance(events[0], ev.TextDelta | ev.ReasoningDelta):
                for event in events:
                    yield from self._translate(event)
            elif text := "".join([delta.text for delta in events]):
                yield from self._say(events[0], text)

    def _translate(self, event: ev.Event) -> Iterator[ui.BaseEvent]:
        route = event.route
        match event:
            case ev.RequestEnded() | ev.RequestRetracted():
                yield from self._close_message(route)
                yield from self._settle_drafts(route, kept=isinstance(event, ev.RequestEnded))
            case ev.CallStarted() | ev.CallOutput():
                id = routes.identify(self._run.id, routes.join(route, event.key))
                yield from self._show_call(id, route, event.call.name, event.call.arguments)
                if isinstance(event, ev.CallOutput):
                    yield from self._show_result(id, route, text_of(event.output.content))
            case ev.RunStarted() if route:
                parent, _, key = route.rpartition("-")
                yield ui.SubagentStartedEvent(
                    subagent_run_id=route,
                    name=event.agent,
                    parent_subagent_run_id=parent or None,
                    parent_tool_call_id=routes.identify(
                        self._run.id, routes.join(parent, routes.call_of(key))
                    ),
                )
            case ev.RunEnded(status="failed" | "cancelled") if route:
                yield ui.SubagentErrorEvent(subagent_run_id=route, message=event.status, code=event.reason)
            case ev.RunEnded() if route:
                outcome = ui.SubagentFinishedSuspendedOutcome() if event.status == "paused" else None
                yield ui.SubagentFinishedEvent(subagent_run_id=route, outcome=outcome)
            case ev.StateUpdated(tool=None) if not route:
                yield ui.StateSnapshotEvent(snapshot=event.state)
            case ev.Custom():
                yield ui.CustomEvent(name=event.name, value=ev.to_json(event)["value"], **_by(route))

    # Text.

    def _say(self, delta: ev.TextDelta | ev.ReasoningDelta, text: str) -> Iterator[ui.BaseEvent]:
        route, is_text = delta.route, isinstance(delta, ev.TextDelta)
        if route in self._open and self._open[route][1] != is_text:
            yield from self._close_message(route)
        if route not in self._open:
            id = f"{self._ids['run_id']}-{delta.seq}"
            self._open[route] = (id, is_text)
            self._drafts.setdefault(route, {})[id] = []
            if is_text:
                self._messages[id] = ui.AssistantMessage(id=id, content="", **_by(route))
                yield ui.TextMessageStartEvent(message_id=id, role="assistant", **_by(route))
            else:
                self._messages[id] = ui.ReasoningMessage(id=id, content="", **_by(route))
                yield ui.ReasoningStartEvent(message_id=id, **_by(route))
                yield ui.ReasoningMessageStartEvent(message_id=id, **_by(route))
        id = self._open[route][0]
        self._drafts[route][id].append(text)
        content = ui.TextMessageContentEvent if is_text else ui.ReasoningMessageContentEvent
        yield content(message_id=id, delta=text, **_by(route))

    def _close_message(self, route: str) -> Iterator[ui.BaseEvent]:
        match self._open.pop(route, None):
            case (id, True):
                yield ui.TextMessageEndEvent(message_id=id, **_by(route))
            case (id, False):
                yield ui.ReasoningMessageEndEvent(message_id=id, **_by(route))
                yield ui.ReasoningEndEvent(message_id=id, **_by(route))

    def _settle_drafts(self, route: str, *, kept: bool) -> Iterator[ui.BaseEvent]:
        drafts = self._drafts.pop(route, {})
        if kept:
            self._write_out(drafts)
        elif drafts:
            for id in drafts:
                del self._messages[id]
            for others in self._drafts.values():
                self._write_out(others)
            yield ui.MessagesSnapshotEvent(messages=[it.model_copy() for it in self._messages.values()])

    def _write_out(self, drafts: dict[str, list[str]]) -> None:
        for id, pieces in drafts.items():
            self._messages[id].content = "".join(pieces)

    # Calls.

    def _show_call(self, id: str, route: str, name: str, arguments: str) -> Iterator[ui.BaseEvent]:
        if id not in self._calls:
            self._calls.add(id)
            call = ui.ToolCall(id=id, function=ui.FunctionCall(name=name, arguments=arguments))
            self._messages[id] = ui.AssistantMessage(id=id, tool_calls=[call], **_by(route))
            yield ui.ToolCallStartEvent(
                tool_call_id=id, tool_call_name=name, parent_message_id=id, **_by(route)
            )
            yield ui.ToolCallArgsEvent(tool_call_id=id, delta=arguments, **_by(route))
            yield ui.ToolCallEndEvent(tool_call_id=id, **_by(route))

    def _show_result(self, call_id: str, route: str, text: str) -> Iterator[ui.BaseEvent]:
        if call_id not in self._results:
            id = f"{call_id}.result"
            self._messages[id] = ui.ToolMessage(id=id, tool_call_id=call_id, content=text, **_by(route))
            yield ui.ToolCallResultEvent(message_id=id, tool_call_id=call_id, content=text, **_by(route))

    # The end.

    def _finish(self, result: Result[Any]) -> Iterator[ui.BaseEvent]:
        pendings = [pending for pending in result.pending if pending.kind != "deferred"]
        for pending in pendings:
            # Its subagent has been closed, and nothing more may be attributed to it.
            yield from self._show_call(_call_id(pending), "", pending.tool, jsontext.dumps(pending.arguments))
        outcome: Any
        if result.status == "cancelled":
            outcome = ui.RunFinishedCancelledOutcome()
        elif all(pending.kind == "manual" for pending in pendings):
            outcome = ui.RunFinishedSuccessOutcome(pending_tool_call_ids=[it.id for it in pendings] or None)
        else:
            outcome = ui.RunFinishedInterruptOutcome(interrupts=list(map(_interrupt, pendings)))
        usage = ui.TokenUsage(
            input_tokens=result.usage.input_tokens, output_tokens=result.usage.output_tokens
        )
        yield ui.RunFinishedEvent(**self._ids, outcome=outcome, usage=[usage])


def _by(route: str) -> dict[str, Any]:
    return {"subagent_run_id": route} if route else {}


def _call_id(pending: Pending) -> str:
    return pending.id.removesuffix(routes.APPROVAL)


def _interrupt(pending: Pending) -> ui.Interrupt:
    expiry = pending.expires_at
    return ui.Interrupt(
        id=pending.id,
        reason=pending.kind,
        tool_call_id=_call_id(pending),
        response_schema=_APPROVAL_SCHEMA if pending.kind == "approval" else pending.schema,
        expires_at=datetime.datetime.fromtimestamp(expiry, datetime.UTC).isoformat() if expiry else None,
        # The arguments that will run, which a hook may have made differ from what the model wrote.
        metadata={"tool": pending.tool, "arguments": pending.arguments, "signature": pending.signature},
    )


def _frames(events: list[ui.BaseEvent]) -> bytes:
    # Our encoder, since pydantic's refuses the lone surrogates that a model or a tool can produce.
    return b"".join([b"data: %b\n\n" % jsontext.encode(it.model_dump(by_alias=True)) for it in events])
