"""What is left of content by the time that an integration sees it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from typing import Any

import msgspec
from attrs import field, frozen

from ..protocol import jsontext
from ..protocol.items import Call, Content, File, Image, Item, Message, Output, Reasoning, Refusal, Text
from ..protocol.jsontext import Json, JsonObject
from ..protocol.options import whole
from .records import Fault, Messages

REDACTED = "[redacted]"

_BINARY = (bytes, bytearray, memoryview)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_SECRET_NAME = re.compile(
    r"authori[sz]ation|cookie|secret|passw(or)?d|passphrase|credential|api[-_ ]?key"
    r"|(^|[-_ .])(o?auth|token|pwd|signature)($|[-_ .])|[-_ .]key$|(access|auth|refresh)token",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+)\\*["']?\s{0,8}[:=]\s{0,8}""")
# Where a value that is not quoted ends cannot be known, so the rest of its line goes.
_VALUE = re.compile(r""""(\\.|[^"])*"?|'(\\.|[^'])*'?|(?<==)[^\s&{\[][^\n&]*|.+""")
_INLINE_SECRET = re.compile(
    r"\b(?i:bearer|basic)\s+[\w.~+/=-]{6,}"
    r"|\b(?:sk|pk|rk|gh[oprsu]|github_pat|glpat|xox[abps]|hf)[-_][\w-]{8,}|\b(?:AKIA|AIza)[\w-]{12,}"
    r"|\beyJ[\w-]{8,}[\w.-]*"  # A JSON web token.
    r"|(?<=://)[^\s/@]+(?=@)"
    r"|\bdata:[\w/+.;=-]{0,100},\S*"
    r"|[\w+/=-]{64,}",
    re.ASCII,
)


@frozen(kw_only=True)
class Recording:
    """The content that an integration is given. By default there is none.

    Attributes:
        inputs: Instructions, prompts and the arguments of calls.
        outputs: The model's text and reasoning, the results of calls, and the messages of errors.
        max_chars: A longer string is left out whole.
    """

    inputs: bool = False
    outputs: bool = False
    max_chars: int = field(default=256, validator=whole(1))

    def input(self, value: object) -> Json:
        return self._redact(value) if self.inputs else None

    def output(self, value: object) -> Json:
        return self._redact(value) if self.outputs else None

    def fault(self, type: str, message: object, http_status: int | None = None) -> Fault:
        return Fault(type, self._text(str(message)) if self.outputs and message else None, http_status)

    def messages(self, items: Iterable[Item]) -> Messages | None:
        if not (self.inputs or self.outputs):
            return None
        return tuple(message for item in items if (message := self._message(item)))

    def _records(self, role: str) -> bool:
        return self.outputs if role == "assistant" else self.inputs

    def _message(self, item: Item) -> JsonObject | None:
        match item:
            case Message(role, content) if self._records(role):
                return {"role": role, "parts": self._parts(content)}
            case Reasoning(text) if text and self.outputs:
                return {"role": "assistant", "parts": [{"type": "reasoning", "content": self._text(text)}]}
            case Call(id, name, arguments):
                call = {"type": "tool_call", "id": id, "name": name, "arguments": self.input(arguments)}
                return {"role": "assistant", "parts": [call]}
            case Output(id, content):
                response = {"type": "tool_call_response", "id": id, "response": self.output(content)}
                return {"role": "tool", "parts": [response]}
        return None

    def _parts(self, content: Content) -> list[JsonObject]:
        return [
            {"type": "text", "content": self._text(part.text)}
            if isinstance(part, Text | Refusal)
            else {"type": type(part).__name__.lower()}
            for part in ((Text(content),) if isinstance(content, str) else content)
        ]

    def _redact(self, value: object) -> Json:
        try:
            return self._walk(value)
        except Exception:  # A cycle, or a property that raises.
            return REDACTED

    def _walk(self, value: Any) -> Json:
        match value:
            case None | bool() | int() | float():
                return value
            case str():
                if value.startswith(("{", "[")):
                    with contextlib.suppress(ValueError):
                        return self._walk(jsontext.decode(value))
                return self._text(value)
            case dict():
                return {
                    self._text(str(name)): REDACTED if _is_secret(str(name)) else self._walk(each)
                    for name, each in value.items()
                }
            case list() | tuple():
                return [self._walk(each) for each in value]
            case Text(text):
                return self._text(text)
            case Image() | File() | bytes() | bytearray() | memoryview():
                return REDACTED
        return self._walk(msgspec.to_builtins(value, builtin_types=_BINARY, enc_hook=_unknown))

    def _text(self, text: str) -> str:
        if len(text) > self.max_chars:
            return f"[redacted: {len(text)} characters]"
        return _without_assigned_secrets(_INLINE_SECRET.sub(REDACTED, jsontext.well_formed(text)))


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(_WORD_BREAK.sub("_", name)))


def _without_assigned_secrets(text: str) -> str:
    """As in `password=...` and `"api_key": "..."`."""
    kept, position = [], 0
    for name in _ASSIGNMENT.finditer(text):
        if name.start() >= position and _is_secret(name[1]) and (value := _VALUE.match(text, name.end())):
            kept += [text[position : name.end()], REDACTED]
            position = value.end()
    return "".join([*kept, text[position:]])


def _unknown(value: Any) -> Any:
    """A repr can hold anything, so of an object that is no pydantic model only the type is told."""
    return value.model_dump() if hasattr(value, "model_dump") else f"<{type(value).__name__}>"
