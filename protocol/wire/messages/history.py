"""Items to and from Claude's messages. Blocks keep their order in both directions."""

import base64
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby, takewhile

from ... import jsontext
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
    Role,
    ServerItem,
    Text,
)
from ...jsontext import Json, JsonObject
from ..checks import RAW_ARGUMENTS, json_text, mapping, mappings, rest, role, string
from ..codec import is_from_model
from ..parts import as_parts, split_data_url, without_dangling_reasoning, write_content
from ..target import Target

# Marks of our own on an item: it was a list of blocks, or it shared a message with the item before.
_BLOCKS = Native("messages", {})
_JOINED = "joined"


def read(data: JsonObject, model: str) -> list[Item]:
    speaker, content = role(data.get("role")), data.get("content")
    if type(content) is not list:
        return [Message(speaker, string(content))]
    return read_blocks(mappings(content), speaker, model)


def read_blocks(blocks: list[JsonObject], speaker: Role, model: str) -> list[Item]:
    def is_part(block: JsonObject) -> bool:
        return block.get("type") == "text" if speaker == "assistant" else block.get("type") != "tool_result"

    items: list[Item] = []
    for are_parts, run in groupby(blocks, is_part):
        if not are_parts:
            items += [_read_block(block, model) for block in run]
        elif items and speaker != "assistant":
            items.append(Message(speaker, tuple(map(_read_part, run)), Native("messages", {_JOINED: True})))
        else:
            items.append(Message(speaker, tuple(map(_read_part, run)), _BLOCKS))
    return items


def _read_block(block: JsonObject, model: str) -> Item:
    match string(block.get("type")):
        case "tool_use":
            native = rest("messages", block, ("type", "id", "name", "input"), model)
            return Call(string(block.get("id")), string(block.get("name")), _arguments(block), native=native)
        case "tool_result":
            content = block.get("content")
            parts: Content = (
                tuple(map(_read_part, mappings(content))) if type(content) is list else json_text(content)
            )
            native = rest("messages", block, ("type", "tool_use_id", "content", "is_error")) or _BLOCKS
            return Output(string(block.get("tool_use_id")), parts, bool(block.get("is_error")), native)
        case "thinking" | "redacted_thinking":
            return Reasoning(string(block.get("thinking")), Native("messages", block, model))
        case kind:
            return ServerItem(kind, Native("messages", block, model))


def _arguments(block: JsonObject) -> str:
    match block.get("input"):
        case {"_raw_arguments": str(text), **others} if not others:
            return text
        case value:
            return json_text(value)


def _read_part(block: JsonObject) -> Part:
    match block.get("type"), block.get("source"):
        case "text", _:
            return Text(string(block.get("text")), rest("messages", block, ("type", "text")))
        case "image" | "document", {"type": "url", "url": str(url)}:
            pass
        case "image" | "document", {"type": "base64", "media_type": str(media_type), "data": str(data)}:
            url = f"data:{media_type};base64,{data}"
        case "document", {"type": "text", "data": str(text)}:
            url = File.from_bytes(text.encode(), "text/plain", "").url
        case _:
            return OpaquePart(Native("messages", block))
    if block["type"] == "image":
        return Image(url, native=rest("messages", block, ("type", "source")))
    return File(url, string(block.get("title")), rest("messages", block, ("type", "source", "title")))


def system(items: Sequence[Item], target: Target) -> tuple[int, Json]:
    """The leading system messages, which this API takes outside the history."""
    leading = list(
        takewhile(lambda item: type(item) is Message and item.role in ("system", "developer"), items)
    )
    return len(leading), [
        block for item in leading if type(item) is Message for block in _blocks(item, target)
    ]


def write(turn: Sequence[Item], target: Target) -> list[JsonObject]:
    speaker = "assistant" if is_from_model(turn[0]) else "user"
    contents: list[str | list[JsonObject]] = []
    for shared in _sharing_a_message(without_dangling_reasoning(turn, target), speaker):
        first = shared[0]
        if len(shared) == 1 and type(first) is Message and (speaker == "user" or target.is_export):
            content = write_content(first, target, _write_part)
            if target.is_export or (isinstance(content, str) and content.strip()):
                contents.append(content)
                continue
        blocks = [block for item in shared for block in write_blocks(item, target)]
        if blocks or speaker == "user":
            contents.append(blocks or "(empty)")
    return [{"role": speaker, "content": content} for content in contents]


def _sharing_a_message(turn: Sequence[Item], speaker: str) -> list[list[Item]]:
    messages: list[list[Item]] = []
    for item in turn:
        follows_text = bool(messages) and type(messages[-1][-1]) is Message
        if type(item) is not Message:
            starts = not messages
        elif speaker == "assistant":
            starts = not messages or follows_text
        else:
            starts = not (messages and item.native and item.native.data.get(_JOINED))
        if starts:
            messages.append([])
        messages[-1].append(item)
    return messages


def write_blocks(item: Item, target: Target) -> list[JsonObject]:
    match item:
        case Output():
            block = {"type": "tool_result", "tool_use_id": target.call_id(item.call_id)}
            content = item.content if isinstance(item.content, str) else _blocks(item, target)
            failed = {"is_error": True} if item.is_error else {}
            return [
                {**block, **({"content": content} if content else {}), **failed, **target.own(item.native)}
            ]
        case Call():
            named = {"type": "tool_use", "id": target.call_id(item.call_id), "name": item.name}
            return [{**named, "input": _input(item, target), **target.own(item.native)}]
        case Message():
            return _blocks(item, target)
        case Reasoning():
            data = target.signed(item.native)
            is_unsigned = data.get("type") == "thinking" and not data.get("signature")
            return [data] if data and not (is_unsigned and target.dialect.anthropic) else []
    return [item.native.data] if item.native.api == "messages" else []


def _input(call: Call, target: Target) -> Json:
    try:
        return mapping(jsontext.decode(target.arguments(call)))
    except ValueError:
        return {RAW_ARGUMENTS: call.arguments}


def _blocks(item: Message | Output, target: Target) -> list[JsonObject]:
    """The API refuses a text block that is blank."""
    content = write_content(item, target, _write_part)
    blocks = (
        [_write_part(part, target) for part in as_parts(content)] if isinstance(content, str) else content
    )
    if target.is_export:
        return blocks
    return [block for block in blocks if block.get("type") != "text" or string(block.get("text")).strip()]


def _write_part(part: Part, target: Target) -> JsonObject:
    match part:
        case Text():
            return {"type": "text", "text": part.text, **target.own(part.native)}
        case Refusal():
            return {"type": "text", "text": part.text}
        case Image():
            return {"type": "image", "source": _source(part.url), **target.own(part.native)}
        case File():
            titled = {"title": part.filename} if part.filename else {}
            return {"type": "document", "source": _source(part.url), **titled, **target.own(part.native)}
    return part.native.data


def _source(url: str) -> JsonObject:
    if not (inline := split_data_url(url)):
        return {"type": "url", "url": url}
    media_type, data = inline
    if media_type.startswith("text/") or media_type == "application/json":
        with suppress(ValueError):
            return {"type": "text", "media_type": "text/plain", "data": base64.b64decode(data).decode()}
    return {"type": "base64", "media_type": media_type, "data": data}
