"""Items to and from chat messages. One assistant message is several items: reasoning, text and calls."""

from collections.abc import Sequence

from attrs import evolve

from ...items import (
    Call,
    Content,
    File,
    Image,
    Item,
    Message,
    Native,
    OpaquePart,
    Output,
    Part,
    Reasoning,
    Refusal,
    Text,
    text_of,
)
from ...jsontext import Json, JsonObject
from ..checks import json_text, mapping, mappings, rest, role, string, without
from ..codec import is_from_model
from ..parts import as_parts, is_text, split_data_url, write_content
from ..target import Target
from . import details

_DETAILS = "reasoning_details"
_PLAIN_REASONING = ("reasoning_content", "reasoning")
_ASSISTANT_FIELDS = ("role", "content", "refusal", "tool_calls", *_PLAIN_REASONING)
_AUDIO_FORMATS = {"audio/mpeg": "mp3", "audio/x-wav": "wav"}


def read(data: JsonObject, model: str) -> list[Item]:
    if data.get("role") == "assistant":
        calls = [_read_call(call, model) for call in mappings(data.get("tool_calls"))]
        items = read_assistant(data, calls, model)
        if type(first := items[0]) is Call and not _opens_message(first):
            items[0] = _carrying(first, {}, model)
        return items
    content = _read_content(data.get("content"))
    if data.get("role") == "tool":
        native = rest("chat", data, ("role", "content", "tool_call_id"))
        return [Output(string(data.get("tool_call_id")), content, native=native)]
    return [Message(role(data.get("role")), content, rest("chat", data, ("role", "content")))]


def read_assistant(data: JsonObject, calls: list[Call], model: str) -> list[Item]:
    content = _read_content(data.get("content"))
    reasoning = _read_reasoning(data, model)
    # An empty list of details is no reasoning, yet some upstreams want it back.
    native = rest("chat", data, (*_ASSISTANT_FIELDS, _DETAILS) if reasoning else _ASSISTANT_FIELDS, model)
    if refusal := string(data.get("refusal")):
        content = (*as_parts(content), Refusal(refusal))
    items: list[Item] = [reasoning] if reasoning else []
    if content or not (calls or (reasoning and not native)):
        items.append(Message("assistant", content, native))
    elif native:
        calls[0] = _carrying(calls[0], native.data, model)
    return [*items, *calls]


def _carrying(call: Call, fields: JsonObject, model: str) -> Call:
    """In a message without text, the first call stands for the message."""
    own = call.native.data if call.native else {}
    return evolve(call, native=Native("chat", {**own, "message": fields}, model))


def _opens_message(item: Item) -> bool:
    if type(item) is Call:
        return item.native is not None and item.native.api == "chat" and "message" in item.native.data
    return type(item) in (Message, Reasoning)


def _read_reasoning(data: JsonObject, model: str) -> Reasoning | None:
    entries = details.entries_in(data.get(_DETAILS))
    plain = next((name for name in _PLAIN_REASONING if data.get(name)), None)
    if not entries and not plain:
        return None
    kept: JsonObject = {"field": plain} if plain else {}
    if data.get(_DETAILS) is not None:
        kept[_DETAILS] = entries
    text = "".join(map(details.visible, entries)) or (string(data[plain]) if plain else "")
    return Reasoning(text, Native("chat", kept, model))


def _read_call(call: JsonObject, model: str) -> Call:
    function = mapping(call.get("function"))
    return Call(
        string(call.get("id")),
        string(function.get("name")),
        json_text(function.get("arguments")),
        native=rest("chat", call, ("id", "type", "function", "index"), model),
    )


def _read_content(content: Json) -> Content:
    if type(content) is list and content and all(type(part) is dict and "type" in part for part in content):
        return tuple(map(_read_part, content))
    return json_text(content)


def _read_part(part: JsonObject) -> Part:
    kind = string(part["type"])
    value, native = part.get(kind), rest("chat", part, ("type", kind))
    match kind, value:
        case "text", str():
            return Text(value, native)
        case "refusal", str():
            return Refusal(value)
        case "image_url", str():
            return Image(value, native=native)
        case "image_url", {"url": str(url), **others}:
            return Image(url, string(others.get("detail")) or "auto", native)
        case "file", {"file_data": str(url), **others}:
            return File(url, string(others.get("filename")), native)
        case "input_audio", {"data": str(data), "format": str(encoding)}:
            return File(f"data:audio/{encoding};base64,{data}", native=native)
    return OpaquePart(Native("chat", part))


def write(turn: Sequence[Item], target: Target) -> list[JsonObject]:
    if is_from_model(turn[0]):
        return [message for said in _utterances(turn) if (message := write_assistant(said, target))]
    written: list[JsonObject] = []
    attachments: list[JsonObject] = []
    for item in turn:
        if type(item) is Output:
            content = write_content(item, target, _write_part)
            if not (isinstance(content, str) or target.is_export or target.dialect.openrouter):
                content = _text_only(item, content, attachments)
            call_id = target.call_id(item.call_id)
            written.append(
                {"role": "tool", "tool_call_id": call_id, "content": content, **target.own(item.native)}
            )
        elif type(item) is Message:
            if attachments:
                written.append({"role": "user", "content": attachments})
                attachments = []
            written.append(
                {
                    "role": _role_for(item, target),
                    "content": write_content(item, target, _write_part),
                    **target.own(item.native),
                }
            )
    return [*written, {"role": "user", "content": attachments}] if attachments else written


def _role_for(message: Message, target: Target) -> str:
    knows_developer = target.is_export or target.dialect.openai or target.dialect.openrouter
    return "system" if message.role == "developer" and not knows_developer else message.role


def _text_only(output: Output, parts: list[JsonObject], attachments: list[JsonObject]) -> str:
    """Most servers take only text from a tool, so the rest follows in a message of the user's."""
    if others := [part for part in parts if part.get("type") != "text"]:
        attachments += [{"type": "text", "text": f"From the result of call {output.call_id}:"}, *others]
    return text_of(output.content) or "The result is in the next message."


def _utterances(turn: Sequence[Item]) -> list[list[Item]]:
    """A new text starts a new message, unless there are calls, which their results must follow."""
    utterances: list[list[Item]] = [[]]
    has_text = has_calls = False
    for item in turn:
        if has_text and not has_calls and _opens_message(item):
            utterances.append([])
            has_text = False
        has_text |= type(item) is Message
        has_calls |= type(item) is Call
        utterances[-1].append(item)
    return utterances


def write_assistant(items: Sequence[Item], target: Target) -> JsonObject | None:
    """One message, or None if the items hold nothing that this API could be sent."""
    message: JsonObject = {"role": "assistant", "content": None}
    said = [item for item in items if type(item) is Message]
    calls = [_write_call(item, message, target) for item in items if type(item) is Call]
    if said:
        _write_said(said, message, target)
    if calls:
        message["tool_calls"] = calls
    elif not message["content"] and said and target.is_export and "refusal" not in message:
        message["content"] = ""
    for item in items:
        if type(item) is Reasoning and (kept := target.signed(item.native)):
            _write_reasoning(item.text, kept, message)
    if target.is_export:
        return message if said or len(message) > 2 else None
    if _DETAILS in message:
        message[_DETAILS] = details.replayable(message[_DETAILS], target)
    if not message.get(_DETAILS):
        message.pop("reasoning", None)
    return message if calls or message["content"] else None


def _write_said(said: list[Message], message: JsonObject, target: Target) -> None:
    for each in said:
        message.update(target.signed(each.native))
    first = said[0]
    if isinstance(first.content, str) or len(said) > 1 or (is_text(first.content) and not target.is_export):
        message["content"] = "".join([each.text for each in said]) or None
    elif Refusal in map(type, first.content):
        spoken = text_of(tuple(part for part in first.content if type(part) is not Refusal))
        # Servers other than OpenAI's ignore `refusal`, and refuse a message without content.
        message["content"] = (spoken if target.is_export else first.text) or None
        if target.is_export:
            message["refusal"] = "".join([part.text for part in first.content if type(part) is Refusal])
    else:
        message["content"] = write_content(first, target, _write_part) or None


def _write_reasoning(text: str, kept: JsonObject, message: JsonObject) -> None:
    if _DETAILS in kept:
        message[_DETAILS] = [*details.entries_in(message.get(_DETAILS)), *details.entries_in(kept[_DETAILS])]
    if (field := kept.get("field")) in _PLAIN_REASONING:
        message[field] = message.get(field, "") + text
    elif field == "content" and not isinstance(message["content"], list):  # Mistral.
        spoken = [{"type": "text", "text": message["content"]}] if message["content"] else []
        message["content"] = [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}, *spoken]


def _write_call(call: Call, message: JsonObject, target: Target) -> JsonObject:
    function = {"name": call.name, "arguments": target.arguments(call)}
    written = {"id": target.call_id(call.call_id), "type": "function", "function": function}
    if own := target.signed(call.native):
        written.update(without(own, ("message", _DETAILS)))
        message.update(own["message"] if type(own.get("message")) is dict else {})
        if own.get(_DETAILS):
            message.setdefault(_DETAILS, own[_DETAILS])
    return written


def _write_part(part: Part, target: Target) -> JsonObject:
    match part:
        case Text():
            return {"type": "text", "text": part.text, **target.own(part.native)}
        case Refusal():
            return {"type": "text", "text": part.text}
        case Image():
            image = {"url": part.url} if part.detail == "auto" else {"url": part.url, "detail": part.detail}
            return {"type": "image_url", "image_url": image, **target.own(part.native)}
        case File():
            media_type, data = split_data_url(part.url) or ("", "")
            if media_type.startswith("audio/"):
                audio = {"data": data, "format": _AUDIO_FORMATS.get(media_type, media_type[6:])}
                return {"type": "input_audio", "input_audio": audio, **target.own(part.native)}
            file = {"filename": part.filename or "file", "file_data": part.url}
            return {"type": "file", "file": file, **target.own(part.native)}
    return part.native.data
