"""The events of a run, to `match` on, and their JSON form."""

import functools
from typing import Any

import attrs

from .protocol import records
from .protocol.events import (
    ArgumentsDelta,
    ArgumentsStarted,
    CallEnded,
    CallOutput,
    CallProgress,
    CallStarted,
    Custom,
    Event,
    HistoryCompacted,
    InputAccepted,
    LoopDetected,
    Notice,
    PendingClosed,
    PendingOpened,
    ReasoningDelta,
    RequestEnded,
    RequestRetracted,
    RequestStarted,
    RunEnded,
    RunStarted,
    StateUpdated,
    TaskSettled,
    TaskStarted,
    TextDelta,
    Throttled,
    WireEvent,
)
from .protocol.jsontext import Json, JsonObject
from .shapes import to_json as _value_to_json

__all__ = [
    "ArgumentsDelta",
    "ArgumentsStarted",
    "CallEnded",
    "CallOutput",
    "CallProgress",
    "CallStarted",
    "Custom",
    "Event",
    "HistoryCompacted",
    "InputAccepted",
    "LoopDetected",
    "Notice",
    "PendingClosed",
    "PendingOpened",
    "ReasoningDelta",
    "RequestEnded",
    "RequestRetracted",
    "RequestStarted",
    "RunEnded",
    "RunStarted",
    "StateUpdated",
    "TaskSettled",
    "TaskStarted",
    "TextDelta",
    "Throttled",
    "WireEvent",
    "to_json",
]

_PLAIN = frozenset({str, int, type(None)})


def to_json(event: Event) -> JsonObject:
    """The event as JSON data: `type`, `seq`, `at`, `path` and `route`, then its own fields.

    Of an exception only the type is given, as its message may hold secrets.
    """
    kind: Any = type(event)
    tag, fields = _layout(kind)
    origin, at = event.stamp
    data = {"type": tag, "seq": event.seq, "at": at, "path": list(origin.path), "route": origin.route}
    for name, hint in fields:
        value = getattr(event, name)
        data[name] = value if type(value) in _PLAIN else _field_to_json(value, hint)
    return data


@functools.cache
def _layout(kind: Any) -> tuple[str, list[tuple[str, object]]]:
    return records.tag(kind), [(field.name, field.type) for field in attrs.fields(kind)]


def _field_to_json(value: object, hint: object) -> Json:
    if isinstance(value, BaseException):
        return type(value).__name__
    if hint is not Json:
        return records.converter().unstructure(value, hint)
    try:
        return _value_to_json(value)
    except Exception:
        return f"<{type(value).__name__}>"
