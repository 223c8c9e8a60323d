"""Whom a history is written for, which decides what is replayed and what is adapted."""

import re
import zlib

from attrs import field, frozen

from .. import jsontext
from ..items import Api, Call, Native
from ..jsontext import JsonObject
from .checks import RAW_ARGUMENTS, is_object

_UNPORTABLE = re.compile(r"[^a-zA-Z0-9_-]")
_LONGEST_ID = 40  # OpenAI's Chat API has the lowest limit.


@frozen(cache_hash=True)
class Dialect:
    """What a host adds to its API, or will not take. With no host set, only common fields are sent.

    Attributes:
        cache: Whether to send the hints that the host's prompt cache needs.
    """

    openrouter: bool = False
    openai: bool = False
    anthropic: bool = False
    cache: bool = True


@frozen
class Target:
    """One history on its way to one API.

    Attributes:
        model: None for an export, which keeps whatever a server might refuse.
        seen: The reasoning records written so far, in order.
    """

    api: Api
    model: str | None = None
    dialect: Dialect = Dialect()
    seen: dict[object, None] = field(factory=dict)

    @property
    def is_export(self) -> bool:
        return self.model is None

    def own(self, native: Native | None) -> JsonObject:
        """What this API said beyond the common fields."""
        return native.data if native and native.api == self.api else {}

    def signed(self, native: Native | None) -> JsonObject:
        """The same, for what no other model would accept."""
        if native and native.api == self.api and (not self.model or native.model in ("", self.model)):
            return native.data
        return {}

    def call_id(self, call_id: str) -> str:
        """An id that the host takes, though another host may have made it up."""
        if self.is_export or not (self.dialect.openai or self.api == "messages"):
            return call_id
        if len(call_id) <= _LONGEST_ID and not _UNPORTABLE.search(call_id):
            return call_id
        return (
            f"{_UNPORTABLE.sub('_', call_id)[: _LONGEST_ID - 9]}_{zlib.crc32(jsontext.encode(call_id)):08x}"
        )

    def arguments(self, call: Call) -> str:
        """Many servers parse the arguments of past calls, and refuse a request with broken ones."""
        if is_object(call.arguments) or (self.is_export and self.api != "messages"):
            return call.arguments
        return jsontext.dumps({RAW_ARGUMENTS: call.arguments} if call.arguments.strip() else {})
