"""Fingerprints for Python values that need not be JSON, for a guard that sees a tool's own."""

import dataclasses
import math
from collections.abc import Mapping, Set
from enum import Enum
from typing import Any

import attrs

from ..fingerprint import canonical

_MAX_DEPTH = 100
_MAX_MESSAGE = 500
_NOT_BY_VALUE: tuple[object, ...] = (None, object.__hash__)


class Likeness:
    """Spells values so that equal ones read the same, and values of different types do not.

    What it cannot look into is compared by identity.
    """

    def __init__(self, epoch: int = 0) -> None:
        # Keeps an object seen after a restore from passing for one seen before it.
        self._epoch = epoch
        # Holding the objects keeps their ids from being reused.
        self._opaque: dict[int, tuple[int, object]] = {}

    def of_error(self, error: BaseException) -> str:
        return self.of((type(error).__name__, getattr(error, "code", None), str(error)[:_MAX_MESSAGE]))

    def of(self, value: Any, within: tuple[int, ...] = ()) -> str:
        kind = type(value)
        if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
            return canonical(value).decode()
        if id(value) in within:
            return f"cycle({within.index(id(value))})"
        parts = self._parts(value, (*within, id(value))) if len(within) < _MAX_DEPTH else None
        if parts is None:
            number, _ = self._opaque.setdefault(id(value), (len(self._opaque), value))
            return f"object({self._epoch}.{number})"
        return f"{kind.__qualname__}({','.join(parts)})"

    def _parts(self, value: Any, within: tuple[int, ...]) -> list[str] | None:
        kind = type(value)
        if isinstance(value, Mapping):
            return sorted([f"{self.of(key, within)}:{self.of(each, within)}" for key, each in value.items()])
        if isinstance(value, Set):
            return sorted([self.of(each, within) for each in value])
        if isinstance(value, list | tuple):
            return [self.of(each, within) for each in value]
        if (names := _field_names(kind)) is not None:
            return [self.of(getattr(value, name, None), within) for name in names]
        # Dates, decimals, paths, bytes and the like: immutable, and equal by value.
        if isinstance(value, Enum) or kind.__hash__ not in _NOT_BY_VALUE:
            return [self.of(repr(value))]
        return None


def _field_names(kind: type) -> list[str] | None:
    if attrs.has(kind):
        return [field.name for field in attrs.fields(kind)]
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    fields = getattr(kind, "model_fields", None) or getattr(kind, "__struct_fields__", None)
    return None if fields is None else list(fields)
