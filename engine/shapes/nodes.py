"""A node is one type's schema beside its reader, so that the two cannot drift apart.

Nodes also stand in for types before cattrs, which structures containers and classes. So every leaf
that cattrs reaches is read by our rules, and never by its own, which make `1` of `1.7`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from attrs import define, field

from ..protocol import jsontext
from ..protocol.jsontext import Json, JsonObject

if TYPE_CHECKING:
    import cattrs

Reader: TypeAlias = Callable[[Json, Any], Any]  # A cattrs hook. Its second argument means nothing here.
Problem: TypeAlias = tuple[tuple[str | int, ...], str]

_MAX_PROBLEMS = 10


@define(eq=False)
class Node:
    """One type.

    Attributes:
        holds: Whether a Python value is plainly of this type already.
        kinds: The types of JSON value that it reads without converting them.
        members: The keys of an object, and `required` those that it must have.
        key: Where the node sits in its object, for the paths in errors.
    """

    schema: JsonObject
    read: Reader
    holds: Callable[[Any], bool]
    kinds: tuple[type, ...]
    members: Mapping[str, Node] = field(factory=dict)
    required: frozenset[str] = frozenset()
    key: str = ""


class Misfit(Exception):
    """What is wrong with a value, and where in it."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = problems


def expected(wanted: str, value: Json) -> Misfit:
    return Misfit(((), f"expected {wanted}, got {preview(value)}"))


def preview(value: Json) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "an array"
    text = jsontext.dumps(value[:60] if isinstance(value, str) else value)
    return text if len(text) < 60 else f"{text[:57]}..."


@functools.cache
def converter() -> cattrs.Converter:
    import cattrs

    made = cattrs.Converter()
    made.register_structure_hook_factory(lambda hint: type(hint) is Node, lambda node: node.read)
    return made


def problems_in(error: BaseException) -> Iterator[Problem]:
    """Flatten the exception groups that cattrs raises."""
    from cattrs import errors

    match error:
        case Misfit():
            yield from error.problems
        case errors.ForbiddenExtraKeysError():
            yield from (((key,), "unknown key") for key in sorted(error.extra_fields))
        case errors.ClassValidationError() | errors.IterableValidationError():
            placed, unplaced = error.group_exceptions()
            for inner, note in placed:
                step = note.type.key if isinstance(note, errors.AttributeValidationNote) else note.index
                if type(inner) is KeyError:
                    yield (step,), "required"
                else:
                    yield from (((step, *path), text) for path, text in problems_in(inner))
            for inner in unplaced:
                yield from problems_in(inner)
        case ValueError() | TypeError() if error.args:
            # A class's own validator. Those of attrs pass more than the message.
            yield (), str(error.args[0])
        case RecursionError():
            yield (), "nested too deeply"
        case _:
            yield (), f"refused with {type(error).__name__}"


def explain(problems: list[Problem]) -> str:
    lines = [f"{_dotted(path)}: {text}" if path else text for path, text in problems[:_MAX_PROBLEMS]]
    if len(problems) > _MAX_PROBLEMS:
        lines.append(f"and {len(problems) - _MAX_PROBLEMS} more")
    return "; ".join(lines)


def _dotted(path: tuple[str | int, ...]) -> str:
    steps = [f"[{step}]" if isinstance(step, int) else f".{str(step)[:100]}" for step in path]
    return "".join(steps).removeprefix(".")
