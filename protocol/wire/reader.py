"""Reads one reply, however its bytes are split. The part that is the same for every API."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import msgspec
from attrs import evolve

from .. import jsontext
from ..errors import ProviderError
from ..events import ArgumentsDelta, ArgumentsStarted, Event, ReasoningDelta, TextDelta, WireEvent
from ..items import Call, Item, Message, Reasoning, Refusal, Text
from ..jsontext import Json, JsonObject
from ..model import MAX_CALLS_PER_RESPONSE, FinishReason, Response
from ..usage import Usage
from .checks import MISSHAPEN, count, is_object, mapping
from .failures import page_text
from .sse import EventSplitter, refuse_oversized
from .surrogates import rejoin

MAX_RESPONSE_BYTES = 256 * 2**20

_DONE = b"[DONE]"
_PADDING = b" \t\r\n\xef\xbb\xbf"  # White space, and the bytes of a byte order mark.
_CUT_SHORT = ("length", "content_filter", "refusal")


class Reader(ABC):
    """Feed it the body of a 2xx reply, then call `finish`. Both raise only `ProviderError`.

    The content type is often wrong, so the first byte tells a stream from a whole body.

    Attributes:
        done: The server has said that nothing more will come.
    """

    # Decodes just the fields that deltas need. A rare event is decoded again, in full.
    _skim: ClassVar[msgspec.json.Decoder[Any]]

    def __init__(self, model: str, *, wire: bool) -> None:
        self.done = False
        self._model = model
        self._wants_wire = wire
        self._size = 0
        self._skimmed = 0
        self._opening = b""
        self._splitter: EventSplitter | None = None
        self._body = bytearray()
        self._has_events = False
        self._held = b""
        self._events: list[Event] = []
        self._id = self._served_by = ""
        self._finish: FinishReason | None = None
        self._usage: Usage | None = None

    def feed(self, data: bytes) -> list[Event]:
        """The events that these bytes complete."""
        self._size += len(data)
        if self._size > MAX_RESPONSE_BYTES:
            raise ProviderError(f"the response is larger than {MAX_RESPONSE_BYTES >> 20} MiB")
        events = self._events = []
        if self.done:
            return events
        try:
            if self._splitter is None:
                self._feed_unframed(data)
            elif payloads := self._splitter.feed(data):
                self._take_payloads(payloads)
        except MISSHAPEN as error:
            raise _malformed(error) from None
        return events

    def flush(self) -> list[Event]:
        """The events that only the end of the body completes."""
        events = self._events = []
        try:
            if not self.done:
                self._take_remainder()
        except MISSHAPEN as error:
            raise _malformed(error) from None
        self.done = True
        return events

    def finish(self) -> Response:
        """The response, once the body has ended or `done` is set."""
        self.flush()
        try:
            return self._response(self._items())
        except MISSHAPEN as error:
            raise _malformed(error) from None

    @abstractmethod
    def _take(self, events: list[Any], payloads: list[bytes]) -> None:
        """Fold the events of a stream, each given both skimmed and as bytes."""

    @abstractmethod
    def _take_whole(self, body: JsonObject) -> None:
        """Fold a reply that was not streamed."""

    @abstractmethod
    def _items(self) -> list[Item]: ...

    def _feed_unframed(self, data: bytes) -> None:
        if not self._body:
            if not (data := data.lstrip(_PADDING)):
                return
            if data[0] not in b"{[<":
                self._opening, self._splitter = data[:1024], EventSplitter()
                if payloads := self._splitter.feed(data):
                    self._take_payloads(payloads)
                return
        self._body += data
        refuse_oversized(len(self._body))
        # Any closing brace may be the last. Looking must not make a large body quadratic.
        if data.rstrip().endswith(b"}") and self._skimmed < 2**24 + 8 * len(self._body):
            self._skimmed += len(self._body)
            if is_object(self._body):
                self._take_body()

    def _take_body(self) -> None:
        body = mapping(jsontext.decode(bytes(self._body)))
        if self._wants_wire:
            self._events.append(WireEvent(body))
        self._take_whole(body)
        self.done = True

    def _take_payloads(self, payloads: list[bytes]) -> None:
        self._has_events = True
        if self._held:
            payloads.insert(0, self._held)
            self._held = b""
        if is_last := payloads[-1] == _DONE:
            payloads.pop()
        try:
            events = None if self._wants_wire else list(map(self._skim.decode, payloads))
        except MISSHAPEN:
            events = None
        if events is None:
            payloads, self._held = rejoin([*payloads, _DONE] if is_last else payloads)
            self._take_one_by_one(payloads)
        else:
            self._take(events, payloads)
        self.done |= is_last

    def _take_one_by_one(self, payloads: list[bytes]) -> None:
        for payload in payloads:
            self.done |= payload.strip() == _DONE
            if self.done:
                return
            if self._wants_wire:
                self._events.append(WireEvent(_decoded(payload)))
            try:
                event = self._skim.decode(payload)
            except MISSHAPEN:
                event = self._skim.decode(payload := jsontext.encode(_decoded(payload)))
            self._take([event], [payload])

    def _take_remainder(self) -> None:
        if self._splitter:
            # Some servers leave out the blank line after their last event.
            for payload in self._splitter.feed(b"\n\n"):
                if payload == _DONE or is_object(payload):
                    self._take_payloads([payload])
            if self._held:
                self._take_one_by_one([self._held])
        elif is_object(self._body):
            self._take_body()
        if self.done or self._finish:
            return
        opening = self._body or self._opening
        if not self._has_events and not any(
            start.startswith(opening[: len(start)])
            for start in (b"{", b":", b"data:", b"event:", b"id:", b"retry:")
        ):
            raise ProviderError(f"the reply is neither JSON nor an event stream: {page_text(opening)}")
        raise ProviderError("the reply ended before the response was complete", failure="transient")

    def _announce(self, item: Item, index: int) -> None:
        """Make the deltas of an item that came whole, so that subscribers miss nothing."""
        match item:
            case Message() if text := _spoken(item):
                self._events.append(TextDelta(text, index))
            case Reasoning() if item.text:
                self._events.append(ReasoningDelta(item.text, index))
            case Call():
                self._events.append(ArgumentsStarted(item.call_id, item.name, index))
                if item.arguments:
                    self._events.append(ArgumentsDelta(item.arguments, index))

    def _response(self, items: list[Item]) -> Response:
        finish = self._finish or "stop"
        for index, item in enumerate(items):
            if type(item) is Call:
                # Some servers close the JSON of a cut call, so the last one is never trusted.
                if finish in _CUT_SHORT and (item is items[-1] or not is_object(item.arguments or "{}")):
                    items[index] = evolve(item, cut_off=True)
                elif not item.arguments or item.arguments.isspace():
                    items[index] = evolve(item, arguments="{}")
                if finish == "stop":
                    finish = "tool_calls"
        if finish == "tool_calls" and not any(type(item) is Call for item in items):
            finish = "stop"
        if finish == "stop" and any(map(_refuses, items)):
            finish = "refusal"
        return Response(tuple(items), finish, self._usage, self._id, self._served_by or self._model)


def refuse_too_many(items: int) -> None:
    if items > MAX_CALLS_PER_RESPONSE:
        raise ProviderError(f"the response has more than {MAX_CALLS_PER_RESPONSE} calls or other items")


def read_usage(usage: JsonObject, read: str, written: str) -> Usage | None:
    """Usage as the Responses and Chat APIs report it, under their names for input and output."""
    if read not in usage and written not in usage:
        return None
    cache, output = mapping(usage.get(f"{read}_details")), mapping(usage.get(f"{written}_details"))
    return Usage(
        count(usage.get(read)),
        count(usage.get(written)),
        count(cache.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")),
        count(cache.get("cache_write_tokens")),
        count(output.get("reasoning_tokens")),
        read_cost(usage.get("cost")),
    )


def read_cost(cost: Json) -> float | None:
    return float(cost) if type(cost) in (int, float) and 0 <= cost < 2**53 else None


def _decoded(payload: bytes) -> JsonObject:
    """With lone surrogates and broken UTF-8 mended."""
    try:
        return mapping(jsontext.decode(payload))
    except ValueError as error:
        raise ValueError(f"{error} in {page_text(payload)[:100]!r}") from None


def _spoken(message: Message) -> str:
    if isinstance(message.content, str):
        return message.content
    return "".join([part.text for part in message.content if type(part) is Text])


def _refuses(item: Item) -> bool:
    return type(item) is Message and type(item.content) is tuple and Refusal in map(type, item.content)


def _malformed(error: Exception) -> ProviderError:
    if isinstance(error, RecursionError) or "nests deeper" in str(error):
        return ProviderError(f"the response nests deeper than {jsontext.MAX_DEPTH} levels")
    return ProviderError(f"the response is malformed: {error}", failure="transient")
