"""Histories to and from the message lists of other clients, through the codecs that requests use.

What one format says beyond the common fields comes back when the history is written in that format.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from .protocol import jsontext
from .protocol.errors import UsageError
from .protocol.items import Api, Item
from .protocol.jsontext import Json, JsonObject
from .protocol.model import Response
from .protocol.wire import CODECS, replies
from .protocol.wire.checks import MISSHAPEN, mapping
from .protocol.wire.target import Target

__all__ = [
    "count_unsupported",
    "from_chat",
    "from_claude",
    "from_messages",
    "from_responses",
    "is_claude_style",
    "to_chat",
    "to_chat_message",
    "to_claude",
    "to_claude_message",
    "to_responses",
    "unsupported",
]

Messages = Iterable[Mapping[str, Any]]


def from_chat(messages: Messages, *, model: str = "") -> list[Item]:
    """Items from Chat Completions messages. Raises `UsageError`, naming the message at fault.

    Args:
        model: The model that wrote them. Their signed reasoning is then sent to no other.
    """
    return _read("chat", _copied(messages), model)


def from_claude(messages: Messages, system: str | Messages | None = None, *, model: str = "") -> list[Item]:
    """Items from the `messages` and `system` of Claude's Messages API. See `from_chat`."""
    instructions = (
        _read("messages", _copied([{"role": "system", "content": system}]), model) if system else []
    )
    return instructions + _read("messages", _copied(messages), model)


def from_responses(items: Messages, *, model: str = "") -> list[Item]:
    """Items from the `input` or `output` of the Responses API. See `from_chat`."""
    return _read("responses", _copied(items), model)


def from_messages(messages: Messages, *, model: str = "") -> list[Item]:
    """Items from a list in any of the three formats, told apart by what it holds."""
    listed = _copied(messages)
    if is_claude_style(listed):
        return _read("messages", listed, model)
    return [
        item
        for position, message in enumerate(listed)
        for item in _read_one(
            "responses" if _is_responses_item(message) else "chat", message, position, model
        )
    ]


def is_claude_style(messages: Messages) -> bool:
    """Whether a block that only Claude's format has comes before any role that it lacks."""
    for message in messages:
        if not isinstance(message, Mapping) or "type" in message:
            continue
        if message.get("role") in ("system", "developer", "tool"):
            return False
        for block in _parts(message):
            match block:
                case {"type": "tool_result" | "redacted_thinking"} | {"type": "tool_use", "id": str()}:
                    return True
                case {"type": "image" | "document", "source": {}} | {"type": "thinking", "signature": str()}:
                    return True
    return False


def to_chat(items: Iterable[Item]) -> list[JsonObject]:
    """The items as Chat Completions messages."""
    return _copied(CODECS["chat"].export(list(items)))


def to_responses(items: Iterable[Item]) -> list[JsonObject]:
    """The items as `input` for the Responses API."""
    return _copied(CODECS["responses"].export(list(items)))


def to_claude(items: Iterable[Item]) -> JsonObject:
    """`messages`, and `system` if the history starts with system messages: the arguments of `from_claude`."""
    codec, history = CODECS["messages"], list(items)
    leading, system = codec.preamble(history, Target("messages"))
    if leading == 1:
        system = codec.export(history[:1])[0]["content"]
    return _copied([{**({"system": system} if system else {}), "messages": codec.export(history[leading:])}])[
        0
    ]


def to_chat_message(response: Response) -> JsonObject:
    """One assistant message with all the response's text, calls and reasoning."""
    return _copied([replies.chat_message(response)])[0]


def to_claude_message(response: Response) -> JsonObject:
    """The response as Claude's API would return it. What has no block goes in `unsupported_content`."""
    try:
        return _copied([replies.claude_message(response)])[0]
    except TypeError as error:
        raise UsageError(f"the response cannot be converted: {error}") from None


def unsupported(message: Mapping[str, Any], original_type: str | None = None) -> list[JsonObject]:
    """What `to_claude_message` found no block for: all of it, or that of one type."""
    entries = message.get("unsupported_content", ())
    return [entry for entry in entries if original_type in (None, entry["original_type"])]


def count_unsupported(message: Mapping[str, Any]) -> Counter[str]:
    """How much of each type `to_claude_message` found no block for."""
    return Counter(entry["original_type"] for entry in unsupported(message))


def _copied(messages: Messages) -> list[JsonObject]:
    """Items are frozen, so they share nothing with data that the caller can change."""
    if isinstance(messages, str | bytes | Mapping):
        raise UsageError(f"expected a list of messages, not a {type(messages).__name__}")
    try:
        copy: list[JsonObject] = jsontext.decode(
            jsontext.encode(list(messages)), max_depth=2 * jsontext.MAX_DEPTH
        )
    except MISSHAPEN as error:
        raise UsageError(f"the messages are not plain JSON data: {error}") from None
    return copy


def _read(api: Api, messages: list[JsonObject], model: str) -> list[Item]:
    return [item for position, each in enumerate(messages) for item in _read_one(api, each, position, model)]


def _read_one(api: Api, message: Json, position: int, model: str) -> list[Item]:
    try:
        if not mapping(message).keys() & {"role", "type"}:
            raise TypeError("it has neither a role nor a type")
        return CODECS[api].read(message, model)
    except MISSHAPEN as error:
        raise UsageError(f"message {position} cannot be read: {error}") from None


def _parts(message: Mapping[str, Any]) -> list[Json]:
    content = message.get("content")
    return content if isinstance(content, list) else []


def _is_responses_item(message: Json) -> bool:
    own_parts = ("input_text", "input_image", "input_file", "output_text")
    return isinstance(message, dict) and (
        "type" in message
        or any(type(part) is dict and part.get("type") in own_parts for part in _parts(message))
    )
