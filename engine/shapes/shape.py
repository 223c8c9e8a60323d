"""A type's schema and conversions, as the rest of the engine uses them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar, overload

from ..protocol.errors import InvalidArguments
from ..protocol.jsontext import Json, JsonObject
from .members import Member
from .nodes import Misfit, Node, explain, problems_in
from .walk import Walk
from .writing import to_json, to_readable_json

T = TypeVar("T")


class Shape(Generic[T]):
    """How one type travels as JSON.

    Attributes:
        schema: A JSON Schema that refers to nothing outside itself.
    """

    def __init__(self, node: Node, definitions: JsonObject) -> None:
        self._node = node
        self._read = node.read
        schema = dict(node.schema)
        if "$ref" in schema:
            # Providers want to see an object at the root.
            schema = definitions[schema.pop("$ref").rpartition("/")[2]] | schema
        self.schema: JsonObject = to_json(schema | {"$defs": definitions} if definitions else schema)

    @functools.cached_property
    def defaults(self) -> JsonObject:
        """Of an object's keys, as JSON."""
        properties = self.schema.get("properties", {})
        return {key: each["default"] for key, each in properties.items() if "default" in each}

    def structure(self, data: Json) -> T:
        """Raises `InvalidArguments`, with the path of each field at fault."""
        try:
            value: T = self._read(data, None)
        except Exception as error:
            raise InvalidArguments(explain(list(problems_in(error)))) from None
        return value

    def unstructure(self, value: T) -> Json:
        """JSON that `structure` reads back."""
        return to_readable_json(value)

    def conform(self, value: object) -> T:
        """The value if it is of this type, else what its JSON reads as. Raises `InvalidArguments`."""
        return value if self._node.holds(value) else self.structure(to_readable_json(value))  # type: ignore[return-value]

    def patch(self, state: JsonObject, changes: JsonObject) -> JsonObject:
        """The changes to some keys of an object, checked and converted. Raises `InvalidArguments`."""
        members = self._node.members
        if not members or self._node.required <= state.keys() | changes.keys():
            whole = self.unstructure(self.structure(state | changes))
            return {key: whole.get(key, value) for key, value in changes.items()}
        patched = {}
        for key, value in changes.items():
            try:
                if key not in members:
                    raise Misfit(((), "unknown key"))
                patched[key] = to_readable_json(members[key].read(value, None))
            except Exception as error:
                problems = [((key, *path), text) for path, text in problems_in(error)]
                raise InvalidArguments(explain(problems)) from None
        return patched


@overload
def shape_of(hint: type[T]) -> Shape[T]: ...
@overload
def shape_of(hint: object) -> Shape[Any]: ...
def shape_of(hint: object) -> Shape[Any]:
    """Raises `UsageError` if the type cannot be described."""
    try:
        hash(hint)
    except TypeError:
        return _shape_of.__wrapped__(hint, "")
    # Unions in different orders are equal, but do not read alike.
    return _shape_of(hint, repr(hint))


@functools.lru_cache(maxsize=1024)
def _shape_of(hint: object, _spelling: str) -> Shape[Any]:
    walk = Walk()
    return Shape(walk.node(hint), walk.definitions)


def shape_of_parameters(
    members: Sequence[Member], hints: Mapping[str, Any], descriptions: Mapping[str, str]
) -> Shape[dict[str, Any]]:
    """The shape of a function's keyword arguments."""
    walk = Walk()
    return Shape(walk.record(members, hints, descriptions, dict, "parameter "), walk.definitions)
