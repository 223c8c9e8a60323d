"""Items to and from the Responses API's own."""

from collections.abc import Sequence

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
    ServerItem,
    Text,
)
from ...jsontext import Json, JsonObject
from ..checks import json_text, mappings, rest, role, string, without
from ..parts import is_text, without_dangling_reasoning, write_content
from ..target import Target


def read(data: JsonObject, model: str) -> list[Item]:
    return [read_item(data, model)]


def read_item(data: JsonObject, model: str) -> Item:
    match string(data.get("type")) or "message":
        case "function_call":
            return Call(
                string(data.get("call_id") or data.get("id")),
                string(data.get("name")),
                json_text(data.get("arguments")),
                data.get("status") == "incomplete",
                rest("responses", data, ("type", "call_id", "name", "arguments"), model),
            )
        case "message":
            content = _read_content(data.get("content"))
            if data.get("id") and len(content) == 1 and type(part := content[0]) is Text and not part.native:
                content = part.text
            native = rest("responses", data, ("type", "role", "content"), model)
            return Message(role(data.get("role", "assistant")), content, native)
        case "function_call_output":
            native = rest("responses", data, ("type", "call_id", "output"), model)
            return Output(string(data.get("call_id")), _read_content(data.get("output")), native=native)
        case "reasoning":
            parts = mappings(data.get("content")) or mappings(data.get("summary"))
            text = "".join([string(part.get("text")) for part in parts])
            return Reasoning(text, Native("responses", data, model))
        case kind:
            return ServerItem(kind, Native("responses", data, model))


def _read_content(content: Json) -> Content:
    return tuple(map(_read_part, mappings(content))) if type(content) is list else json_text(content)


def _read_part(part: JsonObject) -> Part:
    match part.get("type"):
        case "output_text" | "input_text" | "text":
            empty = [name for name in ("annotations", "logprobs") if not part.get(name)]
            return Text(string(part.get("text")), rest("responses", part, ("type", "text", *empty)))
        case "refusal":
            return Refusal(string(part.get("refusal")))
        case "input_image" if part.get("image_url"):
            native = rest("responses", part, ("type", "image_url", "detail"))
            return Image(string(part["image_url"]), string(part.get("detail")) or "auto", native)
        case "input_file" if url := part.get("file_data") or part.get("file_url"):
            native = rest("responses", part, ("type", "file_data", "file_url", "filename"))
            return File(string(url), string(part.get("filename")), native)
    return OpaquePart(Native("responses", part))


def write(turn: Sequence[Item], target: Target) -> list[JsonObject]:
    written = []
    for item in without_dangling_reasoning(turn, target):
        if type(item) is Output:
            written.append(
                {
                    "type": "function_call_output",
                    **target.own(item.native),
                    "call_id": target.call_id(item.call_id),
                    "output": write_content(item, target, _write_input),
                }
            )
        elif type(item) is Call:
            written.append(
                {
                    "type": "function_call",
                    **_replayed(item.native, target),
                    "call_id": target.call_id(item.call_id),
                    "name": item.name,
                    "arguments": target.arguments(item),
                }
            )
        elif type(item) is Message:
            written.append(_write_message(item, target))
        elif type(item) is Reasoning:
            data = target.signed(item.native)
            # OpenAI is told to store nothing, so it cannot resolve a bare id.
            if data.get("encrypted_content") if target.dialect.openai else data:
                written.append(data)
        elif data := target.own(item.native):
            written.append(data)
    return written


def _replayed(native: Native | None, target: Target) -> JsonObject:
    """An item's id ties it to the reasoning before it, which another model is not sent."""
    return target.signed(native) or without(target.own(native), ("id", "status"))


def _write_message(message: Message, target: Target) -> JsonObject:
    fields = _replayed(message.native, target)
    write_part = _write_output if message.role == "assistant" else _write_input
    content = write_content(message, target, write_part)
    if "id" in fields and isinstance(content, str):
        content = [write_part(Text(content), target)]
    elif (
        "id" not in fields
        and message.role == "assistant"
        and is_text(message.content)
        and not target.is_export
    ):
        content = message.text
    return {"type": "message", **fields, "role": message.role, "content": content}


def _write_output(part: Part, target: Target) -> JsonObject:
    match part:
        case Text():
            return {"type": "output_text", "text": part.text, "annotations": [], **target.own(part.native)}
        case Refusal():
            return {"type": "refusal", "refusal": part.text}
    return _write_input(part, target)


def _write_input(part: Part, target: Target) -> JsonObject:
    match part:
        case Text():
            return {"type": "input_text", "text": part.text, **target.own(part.native)}
        case Refusal():
            return {"type": "input_text", "text": part.text}
        case Image():
            return {
                "type": "input_image",
                "image_url": part.url,
                "detail": part.detail,
                **target.own(part.native),
            }
        case File() if part.url.startswith(("http://", "https://")):
            named = {"filename": part.filename} if part.filename and not target.dialect.openai else {}
            return {"type": "input_file", "file_url": part.url, **named, **target.own(part.native)}
        case File():
            source = {"filename": part.filename or "file", "file_data": part.url}
            return {"type": "input_file", **source, **target.own(part.native)}
    return part.native.data
