"""From Python values to JSON."""

import datetime
import decimal
import enum
import pathlib
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Set
from typing import Any

import msgspec

from ..protocol import jsontext
from ..protocol.errors import UsageError
from ..protocol.jsontext import Json
from .members import is_record, members_of

_PLAIN = frozenset({str, int, float, bool, type(None)})
_FORMATTED = (datetime.date, datetime.time, datetime.timedelta, uuid.UUID, decimal.Decimal, bytes, bytearray)


class _Writer:
    """With `round_trip` it leaves out the computed fields, which a reader would refuse."""

    def __init__(self, *, round_trip: bool) -> None:
        self._round_trip = round_trip
        self._by_class: dict[type, Callable[[Any], Json]] = {}

    def __call__(self, value: object) -> Json:
        try:
            return self._write(value)
        except RecursionError:
            raise UsageError("a value that contains itself, or nests this deep, has no JSON form") from None

    def _write(self, value: object) -> Json:
        cls = type(value)
        if cls in _PLAIN:
            return value
        if cls not in self._by_class:
            self._by_class[cls] = self._writer_for(cls)
        return self._by_class[cls](value)

    def _writer_for(self, cls: type) -> Callable[[Any], Json]:
        write = self._write
        if hasattr(cls, "__get_pydantic_core_schema__") or hasattr(cls, "__pydantic_serializer__"):
            import pydantic

            dump = pydantic.TypeAdapter[Any](cls).dump_python
            return lambda it: dump(it, mode="json", by_alias=True, round_trip=self._round_trip)
        if issubclass(cls, enum.Enum):
            return lambda it: write(it.value)
        if is_record(cls):
            members = [it for it in members_of(cls) if not (it.is_computed and self._round_trip)]
            return lambda it: {member.key: write(getattr(it, member.attribute)) for member in members}
        if issubclass(cls, Mapping):
            return lambda it: {
                key if type(key) is str else self._key(key): each if type(each) in _PLAIN else write(each)
                for key, each in it.items()
            }
        if issubclass(cls, list | tuple | deque | range):
            return lambda it: [each if type(each) in _PLAIN else write(each) for each in it]
        if issubclass(cls, Set):
            # Sorted, so that the same set is the same text in every process.
            return lambda it: sorted(map(write, it), key=_order)
        if issubclass(cls, _FORMATTED):
            return msgspec.to_builtins
        if issubclass(cls, pathlib.PurePath):
            return str
        for plain, strip in ((str, str.__str__), (int, int), (float, float)):
            if issubclass(cls, plain):
                return strip
        raise UsageError(f"a value of type {cls.__qualname__} has no JSON form")

    def _key(self, key: object) -> str:
        written = self._write(key)
        return written if type(written) is str else jsontext.dumps(written)


def _order(value: Json) -> tuple[float, str]:
    return (value, "") if type(value) in (int, float) else (0, jsontext.dumps(value))


# A copy of any value as plain JSON. Raises `UsageError` if it has no such form.
to_json = _Writer(round_trip=False)
to_readable_json = _Writer(round_trip=True)
