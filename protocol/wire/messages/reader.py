"""Reads a reply of the Messages API: blocks, each opened and then filled by deltas."""

from typing import Any

import msgspec

from ... import jsontext
from ...events import ArgumentsDelta, ArgumentsStarted, ReasoningDelta, TextDelta
from ...items import Item, Message
from ...jsontext import Json, JsonObject
from ...model import FinishReason
from ...usage import Usage
from ..checks import RAW_ARGUMENTS, count, json_text, mapping, mappings, shallow, string
from ..failures import error_in
from ..reader import Reader, read_cost, refuse_too_many
from .history import read_blocks


class _Delta(msgspec.Struct, gc=False):
    text: Any = None
    partial_json: Any = None
    thinking: Any = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | str | None = None
    content_block: Any = None


_FINISHES: dict[str, FinishReason] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "pause",
    "refusal": "refusal",
}


class _Block:
    __slots__ = ("citations", "data", "kind", "pieces")

    def __init__(self, data: JsonObject) -> None:
        self.data = data
        self.kind = string(data.get("type"))
        self.citations: list[Json] = []
        self.pieces: dict[str, list[str]] = {"text": []} if self.kind == "text" else {}

    def add(self, field: str, piece: str) -> None:
        self.pieces.setdefault(field, []).append(piece)

    def whole(self) -> JsonObject:
        data = dict(self.data)
        if self.citations:
            data["citations"] = [*mappings(data.get("citations")), *self.citations]
        for field, pieces in self.pieces.items():
            text = "".join(pieces)
            if field != "input":
                data[field] = json_text(data.get(field)) + text
            elif self.kind == "tool_use":
                data[field] = text
            else:
                try:
                    data[field] = jsontext.decode(text)
                except ValueError:
                    data[field] = {RAW_ARGUMENTS: text}
        return data


class MessagesReader(Reader):
    _skim = msgspec.json.Decoder(_Event)

    def __init__(self, model: str, *, wire: bool) -> None:
        super().__init__(model, wire=wire)
        self._blocks: list[_Block] = []
        self._by_index: dict[int, _Block] = {}
        self._texts: dict[int, list[str]] = {}
        self._reported: JsonObject = {}

    def _take(self, events: list[_Event], payloads: list[bytes]) -> None:
        emit, texts = self._events.append, self._texts
        for event, payload in zip(events, payloads, strict=True):
            kind, delta, index = event.type, event.delta, event.index
            if kind == "content_block_delta" and type(delta) is _Delta:
                if type(text := delta.text) is str and index in texts:
                    if text:
                        texts[index].append(text)
                        emit(TextDelta(text, index))
                else:
                    self._take_delta(index, delta, payload)
            elif kind == "content_block_start":
                self._open(index, shallow(mapping(event.content_block), payload))
            elif kind == "message_start":
                self._take_message(mapping(jsontext.decode(payload).get("message")))
            elif kind == "message_delta":
                data = jsontext.decode(payload)
                self._take_message({**mapping(data.get("delta")), "usage": data.get("usage")})
            elif kind == "message_stop":
                self.done = True
                return
            elif kind == "error" or (not kind and b'"error"' in payload):
                raise error_in(jsontext.decode(payload))

    def _take_whole(self, body: JsonObject) -> None:
        if body.get("error") or "content" not in body:
            raise error_in(body)
        self._take_message(body)

    def _items(self) -> list[Item]:
        items = read_blocks([block.whole() for block in self._blocks], "assistant", self._model)
        self._usage = _read_usage(self._reported) if self._reported else None
        return [_plain(item) for item in items if type(item) is not Message or item.text]

    def _take_message(self, message: JsonObject) -> None:
        self._id = self._id or string(message.get("id"))
        self._served_by = self._served_by or string(message.get("model"))
        for block in mappings(message.get("content")):
            self._open(len(self._blocks), block)
        if reason := string(message.get("stop_reason")):
            self._finish = _FINISHES.get(reason, "stop")
        # Later figures are running totals.
        self._reported.update({name: n for name, n in mapping(message.get("usage")).items() if n is not None})

    def _open(self, index: int, data: JsonObject) -> _Block:
        block = self._by_index[index] = _Block(data)
        self._blocks.append(block)
        refuse_too_many(len(self._blocks))
        self._texts.pop(index, None)
        if block.kind == "text":
            self._texts[index] = block.pieces["text"]
            if text := string(data.get("text")):
                self._events.append(TextDelta(text, index))
        elif block.kind == "thinking" and (text := string(data.get("thinking"))):
            self._events.append(ReasoningDelta(text, index))
        elif block.kind == "tool_use":
            self._events.append(ArgumentsStarted(string(data.get("id")), string(data.get("name")), index))
            if data.get("input"):
                self._events.append(ArgumentsDelta(json_text(data["input"]), index))
        return block

    def _take_delta(self, index: int, delta: _Delta, payload: bytes) -> None:
        block = self._by_index.get(index)
        if block is None:
            if delta.text is None:
                raise ValueError(f"block {index} has a delta but no start")
            self._open(index, {"type": "text", "text": delta.text})
        elif delta.partial_json is not None:
            if text := string(delta.partial_json):
                block.add("input", text)
                if block.kind == "tool_use":
                    self._events.append(ArgumentsDelta(text, index))
        elif text := string(delta.thinking):
            block.add("thinking", text)
            self._events.append(ReasoningDelta(text, index))
        else:
            # Signatures, citations, compactions, and whatever comes next.
            for field, value in jsontext.decode(payload)["delta"].items():
                if field == "citation":
                    block.citations.append(value)
                elif field != "type" and type(value) is str:
                    block.add(field, value)
                elif field != "type" and value is not None:
                    block.data[field] = value


def _plain(item: Item) -> Item:
    match item:
        case Message(content=(part,)) if not getattr(part, "native", None):
            return Message("assistant", item.text)
    return item


def _read_usage(reported: JsonObject) -> Usage:
    """This API counts cached input apart from the rest."""
    cached = count(reported.get("cache_read_input_tokens"))
    written = count(reported.get("cache_creation_input_tokens"))
    return Usage(
        count(reported.get("input_tokens")) + cached + written,
        count(reported.get("output_tokens")),
        cached,
        written,
        count(mapping(reported.get("output_tokens_details")).get("thinking_tokens")),
        read_cost(reported.get("cost")),
    )
