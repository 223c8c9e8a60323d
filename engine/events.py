"""The events of a run, to `match` on, and their JSON form."""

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


def to_json(event: Event) -> JsonObject:
    """The event as JSON data: `type`, `seq`, `at`, `path` and `route`, then its own fields.

    Of an exception only the type is given, as its message may hold secrets.
    """
    kind: Any = type(event)
    data = {"type": records.tag(kind), "seq": event.seq, "at": event.at}
    data |= {"path": list(event.path), "route": event.route}
    for field in attrs.fields(kind):
        data[field.name] = _field_to_json(getattr(event, field.name), field.type)
    return data


def _field_to_json(value: object, hint: object) -> Json:
    if value is None or type(value) in (str, int):
        return value
    if isinstance(value, BaseException):
        return type(value).__name__
    if hint is not Json:
        return records.converter().unstructure(value, hint)
    try:
        return _value_to_json(value)
    except Exception:
        return f"<{type(value).__name__}>"
