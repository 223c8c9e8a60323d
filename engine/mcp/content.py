"""From MCP's content blocks to the parts of a result or a message."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import mcp_types as wire

from ..protocol.items import Content, File, Image, Text
from ..protocol.jsontext import JsonObject

# A provider refuses a whole request for one part that it cannot read.
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_DOCUMENT = "data:application/pdf;"


def as_json(model: Any, *fields: str) -> JsonObject:
    """One of the SDK's values as it is on the wire, or only these fields of it."""
    data: JsonObject = model.model_dump(
        mode="json", by_alias=True, exclude_none=True, include={*fields} or None
    )
    return data


def content_of(blocks: Iterable[wire.ContentBlock]) -> Content:
    parts = tuple(map(_part, blocks))
    texts = [part.text for part in parts if isinstance(part, Text)]
    return "\n".join(texts) if len(texts) == len(parts) else parts


def for_model(value: Any) -> Any:
    """The value with a note in place of each file that models do not take, such as audio."""
    if type(value) is File and not value.url.startswith(_DOCUMENT):
        media_type = value.url.removeprefix("data:").partition(";")[0]
        return Text(f"[{value.filename} ({media_type}) cannot be shown to you]")
    return tuple(map(for_model, value)) if type(value) is tuple else value


def _part(block: wire.ContentBlock) -> Text | Image | File:
    match block:
        case wire.TextContent():
            return Text(block.text)
        case wire.ImageContent() | wire.AudioContent():
            return _binary(block.data, block.mime_type, block.type)
        case wire.ResourceLink():
            about = f": {block.description}" if block.description else ""
            return Text(f"[resource {block.name} at {block.uri}{about}]")
    resource = block.resource
    if isinstance(resource, wire.TextResourceContents):
        return Text(f"[resource {resource.uri}]\n{resource.text}")
    return _binary(resource.blob, resource.mime_type, resource.uri.rpartition("/")[2] or "resource")


def _binary(base64: str, media_type: str | None, name: str) -> Image | File:
    url = f"data:{media_type or 'application/octet-stream'};base64,{base64}"
    return Image(url) if media_type in _IMAGES else File(url, name)
