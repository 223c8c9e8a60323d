"""The items of a history, in a form that belongs to no one API."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from typing import Literal, TypeAlias

from attrs import frozen

from .jsontext import JsonObject

Api = Literal["responses", "chat", "messages"]
Role = Literal["user", "assistant", "system", "developer"]


@frozen
class Native:
    """What one API said beyond the common fields, kept so that it can be replayed to that API.

    Attributes:
        model: The model that was asked. Signed reasoning is replayed only to it.
    """

    api: Api
    data: JsonObject
    model: str = ""


@frozen
class Text:
    """A part of a message or an output that is text."""

    text: str
    native: Native | None = None


@frozen
class Refusal:
    text: str


@frozen
class Image:
    """An image at a URL, which may be a `data:` URL."""

    url: str
    detail: str = "auto"
    native: Native | None = None

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str) -> Image:
        """An image that is sent in the request itself."""
        return cls(_data_url(data, media_type))


@frozen
class File:
    """A document at a URL, which may be a `data:` URL."""

    url: str
    filename: str = ""
    native: Native | None = None

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str, filename: str) -> File:
        """A document that is sent in the request itself."""
        return cls(_data_url(data, media_type), filename)


@frozen
class OpaquePart:
    """A part of a type that only its own API knows."""

    native: Native


Part: TypeAlias = Text | Refusal | Image | File | OpaquePart
Content: TypeAlias = str | tuple[Part, ...]


@frozen
class Message:
    """What the user, the model or the system said: a string, or a tuple of parts."""

    role: Role
    content: Content
    native: Native | None = None

    @property
    def text(self) -> str:
        """The text of all its parts."""
        return text_of(self.content)


@frozen
class Reasoning:
    """The model's thinking. `text` is the visible part; signatures and blobs are in `native`."""

    text: str = ""
    native: Native | None = None


@frozen
class Call:
    """A request to run a tool. On the wire these three fields win over any copy in `native`.

    Attributes:
        arguments: JSON text as the model wrote it, which may be anything.
        cut_off: The token limit ended the response inside this call, so it never runs.
    """

    call_id: str
    name: str
    arguments: str
    cut_off: bool = False
    native: Native | None = None


@frozen
class Output:
    """What the model is told about one call."""

    call_id: str
    content: Content
    is_error: bool = False
    native: Native | None = None


@frozen
class ServerItem:
    """The record of a tool that the server ran, or any other item of a type unknown to us."""

    type: str
    native: Native


Item: TypeAlias = Message | Reasoning | Call | Output | ServerItem


def text_of(content: Content) -> str:
    if isinstance(content, str):
        return content
    return "".join([part.text for part in content if isinstance(part, Text | Refusal)])


def answer_in(items: Iterable[Item]) -> str:
    """What the assistant's messages among these items say."""
    return "".join([item.text for item in items if type(item) is Message and item.role == "assistant"])


def _data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
