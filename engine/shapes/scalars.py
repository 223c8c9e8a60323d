"""The leaves. A conversion that loses nothing is made, and any other is refused."""

import datetime
import decimal
import enum
import math
import pathlib
import re
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from ..protocol.errors import UsageError
from ..protocol.jsontext import Json, JsonObject
from .nodes import Node, expected, preview
from .schemas import subschemas
from .writing import to_json

JSON_TYPES: dict[type, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    list: "array",
    dict: "object",
}

_INTEGER = re.compile(r"(-?(?:0|[1-9][0-9]{0,400}))(?:\.0+)?")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_DECIMAL = r"^-?[0-9]+(\.[0-9]+)?$"
_EXACT_FLOATS = 2**53


def _read_str(value: Json, _: object) -> str:
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    raise expected("a string", value)


def _read_int(value: Json, _: object) -> int:
    if type(value) is int:
        return value
    if type(value) is float and value.is_integer() and abs(value) <= _EXACT_FLOATS:
        return int(value)
    if type(value) is str and (digits := _INTEGER.fullmatch(value)):
        return int(digits[1])
    raise expected("an integer", value)


def _read_float(value: Json, _: object) -> float:
    if type(value) is float:
        return value
    is_numeric = type(value) is int or (type(value) is str and _NUMBER.fullmatch(value))
    if is_numeric and math.isfinite(number := float(str(value))):
        return number
    raise expected("a number", value)


def _read_bool(value: Json, _: object) -> bool:
    if type(value) is bool:
        return value
    if value in ("true", "false"):
        return bool(value == "true")
    raise expected("true or false", value)


def _read_null(value: Json, _: object) -> None:
    if value is not None:
        raise expected("null", value)


def _plain(kind: type, read: Callable[[Json, Any], Any], *also: type) -> Node:
    return Node({"type": JSON_TYPES[kind]}, read, lambda value: type(value) in (kind, *also), (kind,))


def _formatted(cls: type, wanted: str, **keywords: str) -> Node:
    def read(value: Json, _: object) -> Any:
        try:
            made: Any = msgspec.convert(value, cls)
        except msgspec.ValidationError:
            raise expected(wanted, value) from None
        if cls is decimal.Decimal and not made.is_finite():
            raise expected(wanted, value)
        return made

    return Node({"type": "string", **keywords}, read, lambda value: isinstance(value, cls), (str,))


def has_decimals(schema: JsonObject) -> bool:
    """If so, JSON for this type must be decoded exactly, as a float would lose digits on the way."""
    return any(map(_is_decimal, subschemas(schema)))


def _is_decimal(schema: JsonObject) -> bool:
    """Ours is a string of digits, and pydantic's a number or a string."""
    kinds = [each.get("type") for each in schema.get("anyOf", ()) if isinstance(each, dict)]
    return schema.get("pattern") == _DECIMAL or ("number" in kinds and "string" in kinds)


def path(cls: type[pathlib.PurePath]) -> Node:
    return Node(
        {"type": "string"}, lambda it, _: cls(_read_str(it, _)), lambda it: isinstance(it, cls), (str,)
    )


# It copies, so that a body cannot change the arguments that are in the journal.
ANYTHING = Node({}, lambda value, _: to_json(value), lambda _: True, tuple(JSON_TYPES))

SCALARS: dict[Any, Node] = {
    Any: ANYTHING,
    object: ANYTHING,
    str: _plain(str, _read_str),
    int: _plain(int, _read_int),
    float: _plain(float, _read_float, int),
    bool: _plain(bool, _read_bool),
    type(None): _plain(type(None), _read_null),
    bytes: _formatted(bytes, "base64 text", contentEncoding="base64"),
    datetime.datetime: _formatted(datetime.datetime, "a time like 2030-01-31T09:00:00Z", format="date-time"),
    datetime.date: _formatted(datetime.date, "a date like 2030-01-31", format="date"),
    datetime.time: _formatted(datetime.time, "a time of day like 09:00:00", format="time"),
    datetime.timedelta: _formatted(datetime.timedelta, "a duration like PT90S", format="duration"),
    uuid.UUID: _formatted(uuid.UUID, "a UUID", format="uuid"),
    decimal.Decimal: _formatted(decimal.Decimal, "a decimal number", pattern=_DECIMAL),
}


def choice(options: Sequence[Any]) -> Node:
    """A `Literal` or an enum."""
    written = [option.value if isinstance(option, enum.Enum) else option for option in options]
    kinds = tuple(dict.fromkeys(map(type, written)))
    if not kinds or not {str, int, float, bool, type(None)}.issuperset(kinds):
        raise UsageError("choices must be strings, numbers, booleans or None, and there must be one")
    # Keyed by type as well, because True == 1.
    by_value = {(type(value), value): option for value, option in zip(written, options, strict=True)}
    wanted = f"one of {', '.join(map(preview, written[:50]))}"

    def read(value: Json, _: object) -> Any:
        if not isinstance(value, dict | list) and (type(value), value) in by_value:
            return by_value[type(value), value]
        for kind in kinds:
            try:
                return by_value[kind, SCALARS[kind].read(value, None)]
            except Exception:
                continue
        raise expected(wanted, value)

    schema: JsonObject = {"type": JSON_TYPES[kinds[0]]} if len(kinds) == 1 else {}
    return Node(
        schema | {"enum": written},
        read,
        lambda value: any(type(value) is type(option) and value == option for option in options),
        kinds,
    )
