"""What `Annotated` and validators say about a value.

The markers of annotated-types, msgspec, pydantic and attrs mostly share their attribute names, so
none of those libraries is imported here.
"""

import operator
import re
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any

from attrs import evolve

from ..protocol.errors import UsageError
from ..protocol.jsontext import Json, JsonObject
from .nodes import Misfit, Node
from .writing import to_json

_Test = Callable[[Any, Any], object]

_BOUNDS: dict[str, tuple[str, _Test, str]] = {
    "gt": ("exclusiveMinimum", operator.gt, "must be greater than {}"),
    "ge": ("minimum", operator.ge, "must be at least {}"),
    "lt": ("exclusiveMaximum", operator.lt, "must be less than {}"),
    "le": ("maximum", operator.le, "must be at most {}"),
    "multiple_of": (
        "multipleOf",
        lambda value, step: Fraction(str(value)) % Fraction(str(step)) == 0,
        "must be a multiple of {}",
    ),
    "min_length": ("min", lambda value, size: len(value) >= size, "must have a length of at least {}"),
    "max_length": ("max", lambda value, size: len(value) <= size, "must have a length of at most {}"),
    "pattern": ("pattern", lambda value, pattern: re.search(pattern, value), "must match {}"),
}
_LENGTHS: dict[type, str] = {str: "Length", list: "Items", dict: "Properties"}
_COMPARISONS = {">": "gt", ">=": "ge", "<": "lt", "<=": "le"}


def flatten(markers: Iterable[Any]) -> Iterator[Any]:
    for marker in markers:
        yield marker
        if is_field_info(marker):
            yield from flatten(marker.metadata)


def is_field_info(marker: object) -> bool:
    """Whether it is what pydantic's `Field()` returns."""
    return type(marker).__name__ == "FieldInfo"


def constrain(node: Node, markers: Iterable[Any]) -> Node:
    schema = dict(node.schema)
    tests: list[tuple[_Test, Any, str]] = []
    for marker in flatten(markers):
        said = marker if isinstance(marker, str) else getattr(marker, "documentation", None)
        if description := said or getattr(marker, "description", None):
            schema["description"] = description
        if examples := getattr(marker, "examples", None):
            schema["examples"] = to_json(examples)
        if type(marker).__name__ == "Predicate":
            tests.append((lambda value, test: test(value), marker.func, "is not allowed"))
        for name, (_, test, complaint) in _BOUNDS.items():
            if (bound := getattr(marker, name, None)) is not None:
                schema |= _keywords(node, name, bound)
                tests.append((test, bound, complaint.format(getattr(bound, "pattern", bound))))
    if not tests:
        return evolve(node, schema=schema)

    def complaints(value: object) -> list[str]:
        return [] if value is None else [text for test, bound, text in tests if not test(value, bound)]

    def read(value: Json, hint: object) -> Any:
        made = node.read(value, hint)
        if found := complaints(made):
            raise Misfit(((), found[0]))
        return made

    return evolve(node, schema=schema, read=read, holds=lambda it: node.holds(it) and not complaints(it))


def _keywords(node: Node, name: str, bound: Any) -> JsonObject:
    keyword, kinds = _BOUNDS[name][0], set(node.kinds) - {type(None)}
    if name.endswith("length"):
        if kinds <= _LENGTHS.keys():
            return {keyword + _LENGTHS[kind]: bound for kind in kinds}
    elif name == "pattern":
        if kinds == {str}:
            return {keyword: getattr(bound, "pattern", bound)}
    elif kinds <= {int, float}:
        return {keyword: bound if type(bound) is int else float(bound)}
    elif node.schema != {"type": "string"} and kinds == {str}:
        return {}  # A date or a decimal, whose bounds JSON Schema cannot state.
    raise UsageError(f"the constraint {name}={bound!r} does not apply to this type")


def validator_keywords(node: Node, validator: Any) -> JsonObject:
    """What one of attrs' stock validators asks for. The class itself enforces it."""
    match type(validator).__name__:
        case "_AndValidator":
            return {k: v for each in validator._validators for k, v in validator_keywords(node, each).items()}
        case "_OptionalValidator":
            return validator_keywords(node, validator.validator)
        case "_NumberValidator":
            return _keywords(node, _COMPARISONS[validator.compare_op], validator.bound)
        case "_MinLengthValidator":
            return _keywords(node, "min_length", validator.min_length)
        case "_MaxLengthValidator":
            return _keywords(node, "max_length", validator.max_length)
        case "_MatchesReValidator":
            form = {"fullmatch": "^(?:{})$", "match": "^(?:{})"}.get(validator.match_func.__name__, "{}")
            return {"pattern": form.format(validator.pattern.pattern)}
        case "_InValidator" if isinstance(validator.options, tuple) and type(None) not in node.kinds:
            return {"enum": to_json(validator.options)}
    return {}
