"""What makes two calls the same call."""

import logging
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from .. import jsontext
from ..fingerprint import canonical
from ..items import Call, ServerItem
from ..jsontext import Json, JsonObject

# The part of the arguments that counts: all (None), some fields, what a function makes of them, or
# nothing (False), which lets the tool repeat. A function that returns None lets that one call repeat.
LoopKey: TypeAlias = Callable[[JsonObject], Json] | Sequence[str] | Literal[False] | None

MAX_KEY_DEPTH = 64
_NOT_OF_THE_REQUEST = frozenset({"id", "type", "status", "output", "result", "results", "error"})

logger = logging.getLogger("terzetto")


def arguments_of(call: Call) -> JsonObject | None:
    """None if the model did not write a JSON object."""
    try:
        arguments = jsontext.decode(call.arguments)
    except ValueError:
        return None if call.arguments.strip() else {}
    return arguments if type(arguments) is dict else None


def key_of(call: Call, loop_key: LoopKey) -> bytes | None:
    """The call's key in canonical form, or None if the call is exempt. Never raises."""
    if loop_key is False:
        return None
    arguments = arguments_of(call)
    if arguments is None:
        return canonical(call.arguments)
    if loop_key is None:
        return canonical(arguments)
    try:
        key = loop_key(arguments) if callable(loop_key) else _fields(arguments, loop_key)
        return None if key is None else canonical(key, max_depth=MAX_KEY_DEPTH)
    except Exception as error:
        logger.warning("the loop_key of %r failed, so all of its arguments count: %r", call.name, error)
        return key_of(call, None)


def _fields(arguments: JsonObject, names: Sequence[str]) -> JsonObject:
    if key := {name: arguments[name] for name in names if name in arguments}:
        return key
    raise LookupError(f"the call has none of the fields {list(names)}")


def request_of(item: ServerItem) -> JsonObject:
    """What a server tool was asked, as far as its record tells."""
    return {name: value for name, value in item.native.data.items() if name not in _NOT_OF_THE_REQUEST}
