"""Reads a reply of the Responses API.

Items may overlap and their ids may change from event to event, so they are kept by `output_index`.
The best copy of an item is that of its own `done` event; then that of the last event; and last what
its deltas add up to.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw

from ... import jsontext
from ...events import ArgumentsDelta, ArgumentsStarted, Event, ReasoningDelta, TextDelta
from ...items import Call, Item, Message, Reasoning, Refusal
from ...jsontext import Json, JsonObject
from ..checks import is_object, json_text, mapping, shallow, string
from ..failures import error_in
from ..reader import Reader, read_usage, refuse_too_many
from .history import read_item


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    output_index: int | None = None
    delta: Any = None
    item: Any = None
    response: Raw = Raw()


class _Outcome(msgspec.Struct, gc=False):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    output: list[Raw] | None = None
    usage: JsonObject | None = None
    incomplete_details: JsonObject | None = None
    error: Any = None


_skim_outcome = msgspec.json.Decoder(_Outcome).decode

_TEXT = "response.output_text.delta"
_ARGUMENTS = "response.function_call_arguments.delta"
_SUMMARY = "response.reasoning_summary_text.delta"
_REFUSAL = "response.refusal.delta"
_KIND_OF_DELTA = {
    _TEXT: "message",
    "response.content_part.delta": "message",
    _REFUSAL: "message",
    _ARGUMENTS: "function_call",
    _SUMMARY: "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning.delta": "reasoning",
}
_Deltas = tuple[str | None, Callable[[str, int], Event]]
_NO_DELTAS: _Deltas = (None, TextDelta)
_USUAL_DELTAS: dict[str, _Deltas] = {
    "message": (_TEXT, TextDelta),
    "function_call": (_ARGUMENTS, ArgumentsDelta),
    "reasoning": (_SUMMARY, ReasoningDelta),
}
_ENDINGS = {"response.completed", "response.incomplete", "response.failed", "response.done"}


class _Slot:
    """One item of the output."""

    __slots__ = ("event", "index", "is_refusal", "item", "kind", "opening", "pieces", "usual")

    def __init__(self, index: int, opening: JsonObject) -> None:
        self.index = index
        self.opening = opening
        self.kind = string(opening.get("type"))
        self.usual, self.event = _USUAL_DELTAS.get(self.kind, _NO_DELTAS)
        self.pieces: list[str] = []
        self.is_refusal = False
        self.item: Item | None = None

    def from_deltas(self, model: str) -> Item:
        text = "".join(self.pieces)
        if self.kind == "message":
            return Message("assistant", (Refusal(text),) if self.is_refusal else text)
        if self.kind == "reasoning":
            return Reasoning(text)
        if self.kind != "function_call":
            return read_item(self.opening, model)
        # Nothing said that the call was over, so only its arguments can.
        arguments = text or json_text(self.opening.get("arguments"))
        status = "completed" if is_object(arguments) else "incomplete"
        return read_item({**self.opening, "arguments": arguments, "status": status}, model)


class ResponsesReader(Reader):
    _skim = msgspec.json.Decoder(_Event)

    def __init__(self, model: str, *, wire: bool) -> None:
        super().__init__(model, wire=wire)
        self._slots: list[_Slot] = []
        self._by_index: dict[int | None, _Slot] = {}
        self._by_id: dict[str, _Slot] = {}

    def _take(self, events: list[_Event], payloads: list[bytes]) -> None:
        emit, slot_at = self._events.append, self._by_index.get
        for event, payload in zip(events, payloads, strict=True):
            kind, delta = event.type, event.delta
            if type(delta) is str and (slot := slot_at(event.output_index)) and kind == slot.usual and delta:
                slot.pieces.append(delta)
                emit(slot.event(delta, slot.index))
            elif kind in _KIND_OF_DELTA:
                self._take_delta(event, payload)
            elif kind == "response.output_item.added":
                self._open(event.output_index, shallow(mapping(event.item), payload))
            elif kind == "response.output_item.done":
                self._close(event.output_index, shallow(mapping(event.item), payload))
            elif kind in _ENDINGS:
                self._end(kind.removeprefix("response."), bytes(event.response) or b"{}")
                return
            elif kind in ("error", "response.error") or (not kind and b'"error"' in payload):
                raise error_in(jsontext.decode(payload))

    def _take_whole(self, body: JsonObject) -> None:
        if "output" not in body:
            raise error_in(body)
        self._end("completed", jsontext.encode(body))

    def _items(self) -> list[Item]:
        slots = sorted(self._slots, key=attrgetter("index"))
        return [slot.item or slot.from_deltas(self._model) for slot in slots]

    def _take_delta(self, event: _Event, payload: bytes) -> None:
        kind = _KIND_OF_DELTA[event.type]
        slot = self._by_index.get(event.output_index) or self._slot_by_id(event.output_index, kind, payload)
        # An advisor streams its advice as text too, but that is not the assistant speaking.
        if slot.kind == kind and (delta := string(event.delta)):
            slot.pieces.append(delta)
            if event.type == _REFUSAL:
                slot.is_refusal = True
            else:
                self._events.append(slot.event(delta, slot.index))

    def _slot_by_id(self, index: int | None, kind: str, payload: bytes) -> _Slot:
        """For servers, such as llama.cpp, that do not number their items or do not announce them."""
        item_id = string(jsontext.decode(payload).get("item_id"))
        if index is None and item_id in self._by_id:
            return self._by_id[item_id]
        return self._unnumbered(index, kind) or self._open(index, {"type": kind, "id": item_id})

    def _unnumbered(self, index: int | None, kind: Json) -> _Slot | None:
        last = self._slots[-1] if self._slots and index is None else None
        return last if last and last.kind == kind and last.item is None else None

    def _open(self, index: int | None, data: JsonObject) -> _Slot:
        slot = _Slot(len(self._slots) if index is None else index, data)
        self._slots.append(slot)
        refuse_too_many(len(self._slots))
        if index is not None:
            self._by_index[index] = slot
        elif name := _name(data):
            self._by_id[name] = slot
        if slot.kind == "function_call":
            self._events.append(
                ArgumentsStarted(string(data.get("call_id")), string(data.get("name")), slot.index)
            )
        return slot

    def _close(self, index: int | None, data: JsonObject) -> None:
        slot = (
            self._by_index.get(index)
            or self._by_id.get(_name(data))
            or self._unnumbered(index, data.get("type"))
        )
        item = read_item(data, self._model)
        if slot is None or (slot.item and _identity(slot.item) != _identity(item)):
            slot = self._open(index, data)
        self._settle(slot, item)

    def _settle(self, slot: _Slot, item: Item) -> None:
        if slot.pieces:
            if type(item) is Call and not item.arguments:
                item = Call(item.call_id, item.name, "".join(slot.pieces), item.cut_off, item.native)
            elif type(item) is Message and not item.content:
                item = slot.from_deltas(self._model)
        elif slot.item is None:
            if type(item) is not Call:
                self._announce(item, slot.index)
            elif item.arguments:
                self._events.append(ArgumentsDelta(item.arguments, slot.index))
        slot.item = item

    def _end(self, status: str, response: bytes) -> None:
        try:
            outcome = _skim_outcome(response)
        except ValueError:
            outcome = _skim_outcome(jsontext.encode(mapping(jsontext.decode(response))))
        self._usage = read_usage(outcome.usage or {}, "input_tokens", "output_tokens")
        if outcome.error or {status, outcome.status} & {"failed", "cancelled"}:
            body = mapping(jsontext.decode(response))
            error = error_in(
                {"error": outcome.error or "the response failed", "error_type": body.get("error_type")}
            )
            error.usage = self._usage
            raise error
        self._id, self._served_by = outcome.id or "", outcome.model or ""
        self._finish = "stop"
        if "incomplete" in (status, outcome.status):
            reason = json_text((outcome.incomplete_details or {}).get("reason"))
            self._finish = "content_filter" if reason == "content_filter" else "length"
        output = outcome.output or []
        if len(output) > len(self._slots) or not all(slot.item for slot in self._slots):
            self._fill_in([mapping(jsontext.decode(bytes(raw))) for raw in output])
        self.done = True

    def _fill_in(self, output: list[JsonObject]) -> None:
        """Take from the last event the items that the stream left open or never mentioned."""
        if len(output) < len(self._slots):
            return
        streamed: dict[str, list[_Slot]] = {}
        for slot in sorted(self._slots, key=attrgetter("index"), reverse=True):
            streamed.setdefault(slot.kind, []).append(slot)
        self._slots = []
        for index, data in enumerate(output):
            if same_kind := streamed.get(string(data.get("type"))):
                self._slots.append(slot := same_kind.pop())
                slot.index = index
            else:
                slot = self._open(index, data)
            if slot.item is None:
                self._settle(slot, read_item(data, self._model))


def _name(item: JsonObject) -> str:
    return string(item.get("id") or item.get("call_id"))


def _identity(item: Item) -> object:
    return item.call_id if type(item) is Call else type(item)
