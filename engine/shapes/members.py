"""The fields of a class, whichever library declared them."""

import dataclasses
import inspect
import typing
from collections.abc import Iterator
from typing import Any

import attrs
import msgspec
import typing_extensions
from attrs import NOTHING, frozen

from ..protocol.errors import UsageError


@frozen
class Member:
    """A field or a parameter.

    Attributes:
        key: Its name in JSON, `name` that in the constructor, and `attribute` that on an instance.
        default: `NOTHING` if there is none, or if a factory makes it.
        is_computed: The constructor does not take it.
    """

    key: str
    name: str
    attribute: str
    is_required: bool
    default: Any
    is_computed: bool = False
    description: str | None = None
    validator: Any = None


def is_record(cls: Any) -> bool:
    return isinstance(cls, type) and (
        attrs.has(cls)
        or dataclasses.is_dataclass(cls)
        or typing_extensions.is_typeddict(cls)
        or issubclass(cls, msgspec.Struct)
        or (issubclass(cls, tuple) and hasattr(cls, "_fields"))
    )


def members_of(cls: Any) -> list[Member]:
    """A private field is left out, unless the class cannot be built without it."""
    return [
        member
        for member in _declared(cls)
        if not member.attribute.startswith("_")
        or typing_extensions.is_typeddict(cls)
        or (member.is_required and not member.is_computed)
    ]


def _declared(cls: Any) -> Iterator[Member]:
    if attrs.has(cls):
        for it in attrs.fields(cls):
            default = NOTHING if isinstance(it.default, attrs.Factory) else it.default  # type: ignore[arg-type]
            about = it.metadata.get("description")
            yield Member(
                it.alias, it.alias, it.name, it.default is NOTHING, default, not it.init, about, it.validator
            )
    elif dataclasses.is_dataclass(cls):
        for each in dataclasses.fields(cls):
            name, about = each.name, each.metadata.get("description")
            default = NOTHING if each.default is dataclasses.MISSING else each.default
            is_required = default is NOTHING and each.default_factory is dataclasses.MISSING
            yield Member(name, name, name, is_required, default, not each.init, about)
    elif typing_extensions.is_typeddict(cls):
        for name, hint in hints_of(cls).items():
            # `__required_keys__` is wrong where annotations are strings.
            mark = typing.get_origin(hint)
            is_required = mark is typing.Required or (
                mark is not typing.NotRequired and name in cls.__required_keys__
            )
            yield Member(name, name, name, is_required, NOTHING)
    elif issubclass(cls, msgspec.Struct):
        for info in msgspec.structs.fields(cls):
            default = NOTHING if info.default is msgspec.NODEFAULT else info.default
            yield Member(info.encode_name, info.name, info.name, info.required, default)
    else:
        for name in cls._fields:
            default = cls._field_defaults.get(name, NOTHING)
            yield Member(name, name, name, default is NOTHING, default)


def hints_of(owner: Any) -> dict[str, Any]:
    """The annotations of a class or a function, evaluated."""
    own = {owner.__name__: owner} if isinstance(owner, type) else {}
    own |= {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}
    try:
        hints = typing.get_type_hints(owner, localns=own or None, include_extras=True)
    except (NameError, TypeError, AttributeError, SyntaxError) as error:
        raise UsageError(
            f"an annotation of {owner.__qualname__} cannot be evaluated ({error}): "
            "define or import the type at the top level of its module"
        ) from None
    if isinstance(owner, type) and attrs.has(owner):
        return {it.name: it.type for it in attrs.fields(owner) if it.type} | hints
    return hints


def read_docstring(text: str | None) -> tuple[str | None, dict[str, str]]:
    """Its prose, and what it says of each parameter or attribute."""
    text = inspect.cleandoc(text or "")
    if "\n" not in text:
        return text or None, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    said = {it.arg_name: " ".join(it.description.split()) for it in parsed.params if it.description}
    return (parsed.description or "").strip() or None, said
