"""Validators for options, so that a wrong one is refused where it is written."""

from collections.abc import Callable
from typing import Any, TypeAlias

from attrs import Attribute

from .errors import UsageError

Validator: TypeAlias = Callable[[Any, "Attribute[Any]", Any], None]


def must_be(wanted: str, fits: Callable[[Any], bool], *, optional: bool = False) -> Validator:
    def validate(owner: Any, attribute: "Attribute[Any]", value: Any) -> None:
        if not ((optional and value is None) or fits(value)):
            raise UsageError(
                f"{type(owner).__name__}: {attribute.name} must be {wanted}"
                f"{' or None' if optional else ''}, not {value!r}"
            )

    return validate


def whole(least: int, *, optional: bool = False) -> Validator:
    return must_be(f"an integer from {least} up", lambda n: type(n) is int and n >= least, optional=optional)


def number(least: float = 0, *, optional: bool = False) -> Validator:
    return must_be(
        f"a number from {least} up", lambda n: type(n) in (int, float) and n >= least, optional=optional
    )


def one_of(*choices: object) -> Validator:
    return must_be(f"one of {', '.join(map(repr, choices))}", lambda value: value in choices)
