"""Reads a reply of the Chat Completions API, in the many forms that servers give it."""

from typing import Any

import msgspec
from attrs import evolve

from ... import jsontext
from ...errors import ProviderError
from ...events import ArgumentsDelta, ArgumentsStarted, ReasoningDelta, TextDelta
from ...items import Call, Item, Message, Native, Reasoning
from ...jsontext import Json, JsonObject
from ...model import FinishReason
from ...usage import Usage
from ..checks import is_object, json_text, mapping, mappings, string
from ..failures import error_in
from ..reader import Reader, read_usage, refuse_too_many
from . import details
from .history import read_assistant


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _CallDelta(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Delta(msgspec.Struct, gc=False):
    content: str | list[JsonObject] | None = None
    tool_calls: list[_CallDelta] | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None
    refusal: str | None = None
    annotations: list[Any] | None = None
    images: list[Any] | None = None
    extra_content: Any = None
    thought_signature: Any = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    error: Any = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: JsonObject | None = None
    x_groq: JsonObject | None = None
    error: Any = None


_NO_FUNCTION = _Function()
_FINISHES: dict[str, FinishReason] = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_length"), "length"),
    "model_context_window_exceeded": "length",
    **dict.fromkeys(("content_filter", "sensitive"), "content_filter"),
    "refusal": "refusal",
}
# What came before one of these is part of an answer, and must not pass for the whole.
_BREAKDOWNS = ("error", "abort", "aborted", "network_error", "insufficient_system_resource")
# Chat has no items to number, so its deltas get these indexes, and each call one after them.
_REASONING, _TEXT, _FIRST_CALL = range(3)


class _Call:
    __slots__ = ("extra", "id", "index", "name", "pieces")

    def __init__(self, index: int) -> None:
        self.index = index
        self.id = self.name = ""
        self.pieces: list[str] = []
        self.extra: Json = None

    def item(self, model: str) -> Call:
        native = Native("chat", {"extra_content": self.extra}, model) if self.extra else None
        return Call(self.id, self.name, "".join(self.pieces), False, native)


class ChatReader(Reader):
    _skim = msgspec.json.Decoder(_Chunk)

    def __init__(self, model: str, *, wire: bool) -> None:
        super().__init__(model, wire=wire)
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._thoughts: list[str] = []
        self._thoughts_field = "reasoning"
        self._details: details.Fragments | None = None
        self._calls: list[_Call] = []
        self._by_index: dict[int, _Call] = {}
        self._by_id: dict[str, _Call] = {}
        self._others: JsonObject = {}

    def _take(self, events: list[_Chunk], payloads: list[bytes]) -> None:
        for payload in payloads:
            if self._id:
                break
            data = jsontext.decode(payload)
            self._id, self._served_by = (
                json_text(data.get("id")),
                json_text(data.get("model")) or self._served_by,
            )
        emit, keep = self._events.append, self._text.append
        for chunk, payload in zip(events, payloads, strict=True):
            if chunk.error or chunk.usage or chunk.x_groq or not chunk.choices:
                self._take_envelope(chunk, payload)
            for choice in chunk.choices or ():
                if choice.index:
                    continue
                if delta := choice.delta:
                    if delta.reasoning or delta.reasoning_content or delta.reasoning_details is not None:
                        self._take_reasoning(delta)
                    if text := delta.content:
                        if isinstance(text, str):
                            keep(text)
                            emit(TextDelta(text, _TEXT))
                        else:
                            self._take_parts(text)
                    if delta.tool_calls:
                        self._take_calls(delta.tool_calls)
                    if (
                        delta.refusal
                        or delta.annotations
                        or delta.images
                        or delta.extra_content
                        or delta.thought_signature
                    ):
                        self._take_others(delta)
                if choice.finish_reason or choice.error:
                    self._take_finish(choice)

    def _take_whole(self, body: JsonObject) -> None:
        if body.get("error") or not (choices := mappings(body.get("choices"))):
            raise error_in(body)
        self._id, self._served_by = json_text(body.get("id")), json_text(body.get("model"))
        self._usage = _read_usage(mapping(body.get("usage")))
        self._take_finish(msgspec.convert(choices[0], _Choice))
        message = msgspec.convert(mapping(choices[0].get("message")), _Delta)
        self._take_reasoning(message, is_whole=True)
        self._take_parts(message.content if type(message.content) is list else [{"text": message.content}])
        for index, call in enumerate(message.tool_calls or ()):
            call.index = index
        self._take_calls(message.tool_calls or [])
        self._take_others(message)

    def _items(self) -> list[Item]:
        message = {**self._others, "content": "".join(self._text), "refusal": "".join(self._refusal)}
        if self._details:
            message["reasoning_details"] = self._details.joined()
        if self._details or self._others or any(call.extra for call in self._calls):
            # The typed decoder put no limit on nesting, and this one raises past it.
            jsontext.copy((message, [call.extra for call in self._calls]))
        thoughts = "".join(self._thoughts)
        items: list[Item] = []
        if self._thoughts_field == "content":
            items.append(Reasoning(thoughts, Native("chat", {"field": "content"}, self._model)))
        else:
            message[self._thoughts_field] = thoughts
        items += read_assistant(message, [call.item(self._model) for call in self._calls], self._model)
        return [item for item in items if type(item) is not Message or item.content or self._others]

    def _take_envelope(self, chunk: _Chunk, payload: bytes) -> None:
        if chunk.error or (chunk.x_groq and chunk.x_groq.get("error")):
            error = error_in(jsontext.decode(payload) if chunk.error else chunk.x_groq)
            error.usage = _read_usage(chunk.usage or {})
            raise error
        if usage := chunk.usage or (chunk.x_groq and chunk.x_groq.get("usage")):
            self._usage = _read_usage(mapping(usage)) or self._usage
        elif chunk.choices is None and "error" in map(
            (data := jsontext.decode(payload)).get, ("object", "type")
        ):
            raise error_in(data)

    def _take_finish(self, choice: _Choice) -> None:
        if choice.error:
            raise error_in({"error": choice.error})
        if choice.finish_reason in _BREAKDOWNS:
            reason = choice.native_finish_reason or choice.finish_reason
            raise ProviderError(f"the model failed while answering: {reason}", failure="transient")
        # OpenRouter says "tool_calls" of a call that the token limit cut. Only the native reason tells.
        native = _FINISHES.get((choice.native_finish_reason or "").lower())
        self._finish = native or _FINISHES.get(choice.finish_reason or "") or self._finish or "stop"

    def _take_reasoning(self, delta: _Delta, *, is_whole: bool = False) -> None:
        shown = ""
        if delta.reasoning_details is not None:
            fragments = self._details = self._details or details.Fragments()
            for entry in details.entries_in(delta.reasoning_details):
                shown += details.visible(entry)
                fragments.add(entry, is_whole=is_whole)
        if (plain := delta.reasoning_content or delta.reasoning) and type(plain) is str:
            self._thoughts_field = "reasoning_content" if delta.reasoning_content else "reasoning"
            self._thoughts.append(plain)
            shown = shown or plain
        if shown and not self._text:
            self._events.append(ReasoningDelta(shown, _REASONING))

    def _take_parts(self, parts: list[JsonObject]) -> None:
        """Mistral's content is a list while the model thinks."""
        for part in parts:
            if part.get("type") == "thinking":
                thinking = part.get("thinking")
                pieces = (
                    [thinking] if type(thinking) is str else [each.get("text") for each in mappings(thinking)]
                )
                self._take_reasoning(_Delta(reasoning="".join(map(string, pieces))))
                self._thoughts_field = "content"
            elif text := string(part.get("text")):
                self._text.append(text)
                self._events.append(TextDelta(text, _TEXT))

    def _take_calls(self, deltas: list[_CallDelta]) -> None:
        for delta in deltas:
            function = delta.function or _NO_FUNCTION
            call = self._call_for(delta.index, str(delta.id or ""), function)
            if function.name and not call.name:
                call.name = function.name
                self._events.append(ArgumentsStarted(call.id, call.name, call.index))
            if text := json_text(function.arguments):
                call.pieces.append(text)
                self._events.append(ArgumentsDelta(text, call.index))
            call.extra = delta.extra_content or call.extra

    def _call_for(self, index: int | None, call_id: str, function: _Function) -> _Call:
        """Servers leave out the index or give every call the same, and leave out or repeat the id."""
        if index is not None:
            call = self._by_index.get(index)
        else:
            call = self._by_id.get(call_id) or (self._calls[-1] if self._calls else None)
        if call and function.name and call.name and _starts_another(call, function):
            call = None
        elif call and call_id and call.id and call_id != call.id:
            # With neither a name nor a known id, only the id has changed.
            call = self._by_id.get(call_id) or (None if function.name else call)
        if call is None:
            self._calls.append(call := _Call(_FIRST_CALL + len(self._calls)))
            refuse_too_many(len(self._calls))
        if index is not None:
            self._by_index[index] = call
        if call_id and not call.id:
            call.id, self._by_id[call_id] = call_id, call
        return call

    def _take_others(self, delta: _Delta) -> None:
        if delta.refusal:
            self._refusal.append(delta.refusal)
        for name in ("annotations", "images"):
            if values := getattr(delta, name):
                self._others.setdefault(name, []).extend(values)
        for name in ("extra_content", "thought_signature"):
            if value := getattr(delta, name):
                self._others[name] = value


def _read_usage(reported: JsonObject) -> Usage | None:
    usage = read_usage(reported, "prompt_tokens", "completion_tokens")
    # xAI counts reasoning beside the completion instead of in it.
    if (
        usage
        and (apart := usage.reasoning_tokens)
        and reported.get("total_tokens") == usage.total_tokens + apart
    ):
        return evolve(usage, output_tokens=usage.output_tokens + apart)
    return usage


def _starts_another(call: _Call, function: _Function) -> bool:
    """Whether a named delta is a new call, though neither its index nor its id says so."""
    if function.name != call.name:
        return bool(call.pieces)
    return (
        json_text(function.arguments).startswith("{")
        and bool(call.pieces)
        and call.pieces[-1].endswith("}")
        and is_object("".join(call.pieces))
    )
