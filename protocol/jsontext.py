"""JSON in and out, for text that models, servers and tools may have mangled.

A lone surrogate is not Unicode and no server takes one, so it becomes U+FFFD in both directions.
"""

import json
import re
from decimal import Decimal
from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

MAX_DEPTH = 128

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")


def encode(value: Json) -> bytes:
    """Compact UTF-8 JSON. A `msgspec.Raw` is spliced in as it is."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode(_well_formed(value))


def dumps(value: Json) -> str:
    return encode(value).decode()


def _float_or_digits(digits: str) -> float | str:
    number = float(digits)
    try:
        return number if Decimal(repr(number)) == Decimal(digits) else digits
    except ArithmeticError:
        raise ValueError("a number is out of range") from None


_decode_exactly = msgspec.json.Decoder(float_hook=_float_or_digits).decode


def decode(data: bytes | str, *, max_depth: int | None = MAX_DEPTH, exact: bool = False) -> Json:
    """Parse JSON. Raises `ValueError` if it is malformed or nests deeper than `max_depth`.

    Args:
        exact: A number that a float would round is given as a string of its digits.
    """
    try:
        try:
            value = _decode_exactly(data) if exact else _decode(data)
        except (msgspec.DecodeError, UnicodeError):
            text = data if isinstance(data, str) else data.decode(errors="replace")
            if not (_SURROGATE_ESCAPE.search(text) or "\ufffd" in text):
                raise
            read_float = _float_or_digits if exact else float
            value = _decode(encode(json.loads(text, parse_constant=_decode, parse_float=read_float)))
    except RecursionError:
        raise _too_deep() from None
    if max_depth and len(data) > 2 * max_depth and _brackets(data) > max_depth:
        _check_depth(value, max_depth)
    return value


def copy(value: Json) -> Json:
    """A deep copy, as it would be read back from a journal."""
    return decode(encode(value))


def well_formed(text: str) -> str:
    """The text with surrogate pairs joined and lone surrogates replaced."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _well_formed(value: Json) -> Json:
    match value:
        case str():
            return well_formed(value)
        case dict():
            return {_well_formed(key): _well_formed(each) for key, each in value.items()}
        case list() | tuple():
            return [_well_formed(each) for each in value]
    return value


def _brackets(data: bytes | str) -> int:
    if isinstance(data, str):
        return data.count("[") + data.count("{")
    return data.count(b"[") + data.count(b"{")


def _check_depth(value: Json, max_depth: int) -> None:
    level = [value]
    for _ in range(max_depth + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return
        level = [part for each in containers for part in (each.values() if type(each) is dict else each)]
    raise _too_deep()


def _too_deep() -> ValueError:
    return ValueError(f"JSON nests deeper than {MAX_DEPTH} levels")
