"""Spans and metrics that follow OpenTelemetry's conventions for generative AI.

A span starts in the task that does its work and is that task's current span until it ends. Trio
hands context on to child tasks and threads, so the tree of spans is the tree of tasks. Ending a span
may export it, which may block, so that is done in a thread.
"""

from __future__ import annotations

import collections
import time
from typing import TYPE_CHECKING, Any

import trio

from ..extras import require
from ..protocol import jsontext
from ..protocol.jsontext import Json
from ..protocol.usage import Usage
from ..user_code import on_trio
from . import records as r
from .feed import Integration
from .redaction import Recording

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Span, TracerProvider

Start = r.Started | r.ModelCallStarted | r.ToolCallStarted
End = r.Finished | r.Aborted | r.ModelCallFinished | r.ToolCallFinished
Attributes = dict[str, Any]

_PARAMS = {"max_output_tokens": "max_tokens"} | {
    name: name for name in ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed")
}
_METRIC_DIMENSIONS = (
    *("gen_ai.operation.name", "gen_ai.provider.name"),
    *("gen_ai.request.model", "gen_ai.response.model", "error.type"),
)


class OpenTelemetry(Integration):
    """Reports `invoke_agent`, `chat` and `execute_tool` spans, under the span that the caller has open.

    Needs the `otel` extra. Without providers of its own it uses the global ones.
    """

    def __init__(
        self,
        tracer_provider: TracerProvider | None = None,
        meter_provider: MeterProvider | None = None,
        *,
        recording: Recording = Integration.recording,
    ) -> None:
        self.recording = recording
        self._trace = require("opentelemetry.trace", extra="otel")
        self._context = require("opentelemetry.context", extra="otel")
        self._tracer = self._trace.get_tracer("terzetto", tracer_provider=tracer_provider)
        meter = require("opentelemetry.metrics", extra="otel").get_meter(
            "terzetto", meter_provider=meter_provider
        )
        self._durations = meter.create_histogram(
            "gen_ai.client.operation.duration",
            "s",
            explicit_bucket_boundaries_advisory=[0.01 * 2**n for n in range(14)],
        )
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            explicit_bucket_boundaries_advisory=[4**n for n in range(14)],
        )
        self._open: dict[tuple[str, object], tuple[Span, object, Start]] = {}
        self._ended: collections.deque[tuple[Span, r.Invocation, Start, End, int]] = collections.deque(
            maxlen=self.backlog
        )

    def in_place(self, invocation: r.Invocation, record: r.Record) -> None:
        if isinstance(record, Start):
            name, attributes = _opening(invocation, record)
            kind = self._trace.SpanKind["CLIENT" if isinstance(record, r.ModelCallStarted) else "INTERNAL"]
            span = self._tracer.start_span(name, kind=kind, attributes=attributes)
            token = self._context.attach(self._trace.set_span_in_context(span))
            self._open[_key(invocation, record)] = (span, token, record)
        elif isinstance(record, End) and (opened := self._open.pop(_key(invocation, record), None)):
            span, token, start = opened
            self._context.detach(token)
            self._ended.append((span, invocation, start, record, time.time_ns()))

    async def on_event(self, invocation: r.Invocation, record: r.Record) -> None:
        if self._ended:
            await on_trio(self._export_in_thread)

    async def _export_in_thread(self) -> None:
        # A limiter of its own, since a stuck exporter must not take a slot that others need.
        await trio.to_thread.run_sync(self._export, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1))

    def _export(self) -> None:
        while True:
            try:
                span, invocation, start, end, at = self._ended.popleft()
            except IndexError:
                return
            outcome = _known(_outcome(end))
            if span.is_recording():
                span.set_attributes(outcome | _known(_content(start, end)))
                if "error.type" in outcome:
                    fault = getattr(end, "error", None)
                    span.set_status(self._trace.StatusCode.ERROR, fault and fault.message)
            if isinstance(end, r.ModelCallFinished):
                self._measure(end, _opening(invocation, start)[1] | outcome)
            span.end(at)

    def _measure(self, end: r.ModelCallFinished, attributes: Attributes) -> None:
        dimensions = {name: attributes[name] for name in _METRIC_DIMENSIONS if name in attributes}
        self._durations.record(end.duration, dimensions)
        if end.usage:
            self._tokens.record(end.usage.input_tokens, dimensions | {"gen_ai.token.type": "input"})
            self._tokens.record(end.usage.output_tokens, dimensions | {"gen_ai.token.type": "output"})


def _key(invocation: r.Invocation, record: Start | End) -> tuple[str, object]:
    match record:
        case r.ModelCallStarted() | r.ModelCallFinished():
            return invocation.id, record.number
        case r.ToolCallStarted() | r.ToolCallFinished():
            return invocation.id, record.key
    return invocation.id, None


def _known(attributes: Attributes) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def _opening(invocation: r.Invocation, start: Start) -> tuple[str, Attributes]:
    """A span's name, and the attributes that a sampler may go by."""
    own: Attributes
    match start:
        case r.Started():
            operation, subject, own = (
                "invoke_agent",
                invocation.agent,
                {"gen_ai.request.model": invocation.model},
            )
        case r.ModelCallStarted():
            operation, subject = "chat", start.model
            own = {
                f"gen_ai.request.{_PARAMS[name]}": it for name, it in start.params.items() if name in _PARAMS
            }
            own |= {"gen_ai.request.model": start.model, "terzetto.purpose": start.purpose}
        case r.ToolCallStarted():
            operation, subject = "execute_tool", start.tool
            own = {
                "gen_ai.tool.name": start.tool,
                "gen_ai.tool.call.id": start.call_id,
                "gen_ai.tool.type": "extension" if start.source == "mcp" else "function",
            }
    return f"{operation} {subject}", _known(own) | {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": invocation.provider,
        "gen_ai.agent.name": invocation.agent,
        "gen_ai.conversation.id": invocation.conversation_id,
    }


def _outcome(end: End) -> Attributes:
    match end:
        case r.Aborted():
            return _usage(end.usage) | {"terzetto.status": "cancelled"}
        case r.Finished():
            error = end.reason if end.status == "failed" else None
            return _usage(end.usage) | {
                "terzetto.status": end.status,
                "terzetto.reason": end.reason,
                "error.type": error,
            }
        case r.ToolCallFinished():
            return {"terzetto.status": end.status, "error.type": end.error and end.error.type}
    return _usage(end.usage) | {
        "gen_ai.response.id": end.response_id,
        "gen_ai.response.model": end.model,
        "gen_ai.response.finish_reasons": (end.finish_reason,),
        "error.type": end.error and str(end.error.http_status or end.error.type),
    }


def _usage(usage: Usage | None) -> Attributes:
    if usage is None:
        return {}
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        "terzetto.cost": usage.cost,
    }


def _content(start: Start, end: End) -> Attributes:
    content: dict[str, Json] = {}
    if isinstance(start, r.ToolCallStarted) and isinstance(end, r.ToolCallFinished):
        content = {"gen_ai.tool.call.arguments": start.arguments, "gen_ai.tool.call.result": end.output}
    elif isinstance(start, r.ModelCallStarted) and isinstance(end, r.ModelCallFinished):
        content["gen_ai.input.messages"] = start.messages
        if start.instructions:
            content["gen_ai.system_instructions"] = [{"type": "text", "content": start.instructions}]
        if parts := [part for message in end.messages or () for part in message["parts"]]:
            answer = {"role": "assistant", "parts": parts, "finish_reason": end.finish_reason}
            content["gen_ai.output.messages"] = [answer]
    return {name: jsontext.dumps(value) for name, value in _known(content).items()}
