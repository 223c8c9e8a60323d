"""Checks on JSON from outside. They raise `TypeError`, which callers turn into an error of their own."""

from collections.abc import Container
from typing import cast, get_args

import msgspec

from .. import jsontext
from ..items import Api, Native, Role
from ..jsontext import Json, JsonObject

RAW_ARGUMENTS = "_raw_arguments"
MISSHAPEN = (TypeError, ValueError, RecursionError, msgspec.MsgspecError)

_CONTAINERS = frozenset((dict, list))
_ROLES = get_args(Role)


class _AnyObject(msgspec.Struct, gc=False):
    """Matches any object, and builds none of it."""


_skim_object = msgspec.json.Decoder(_AnyObject).decode


def is_object(text: str | bytes | bytearray) -> bool:
    try:
        _skim_object(text)
    except MISSHAPEN:
        return False
    return True


def shallow(value: JsonObject, source: bytes) -> JsonObject:
    """A part of `source` that a typed decoder has read, which puts no limit on nesting."""
    if not _CONTAINERS.isdisjoint(map(type, value.values())):
        jsontext.decode(source)
    return value


def string(value: Json) -> str:
    if type(value) is str:
        return value
    if value is None:
        return ""
    raise _unexpected("a string", value)


def mapping(value: Json) -> JsonObject:
    if type(value) is dict:
        return value
    if value is None:
        return {}
    raise _unexpected("an object", value)


def mappings(value: Json) -> list[JsonObject]:
    if type(value) is list:
        return [mapping(each) for each in value if each is not None]
    if value is None:
        return []
    raise _unexpected("a list", value)


def role(value: Json) -> Role:
    if value not in _ROLES:
        raise _unexpected(f"one of the roles {', '.join(_ROLES)}", value)
    return cast(Role, value)


def json_text(value: Json) -> str:
    """A field that should hold JSON text, where some servers put the value itself."""
    return value if type(value) is str else "" if value is None else jsontext.dumps(value)


def count(value: Json) -> int:
    """A count of tokens. A server that garbles one has still answered."""
    return int(value) if type(value) in (int, float) and 0 <= value < 2**53 else 0


def without(data: JsonObject, names: Container[str]) -> JsonObject:
    return {name: value for name, value in data.items() if name not in names}


def rest(api: Api, data: JsonObject, common: Container[str], model: str = "") -> Native | None:
    """The fields that an item has no attribute for, if any has a value."""
    others = {name: value for name, value in data.items() if name not in common and value is not None}
    return Native(api, others, model) if others else None


def _unexpected(wanted: str, value: Json) -> TypeError:
    return TypeError(f"expected {wanted}, not {jsontext.dumps(value)[:60]}")
