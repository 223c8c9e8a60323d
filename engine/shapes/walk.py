"""One walk over a type, which gives its node."""

from __future__ import annotations

import collections
import contextlib
import enum
import pathlib
import types
import typing
from collections import abc
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar

import typing_extensions
from attrs import NOTHING, evolve

from ..protocol.errors import UsageError
from ..protocol.jsontext import JsonObject
from . import composites, scalars
from .constraints import constrain, flatten, validator_keywords
from .foreign import is_pydantic, pydantic_node
from .members import Member, hints_of, is_record, members_of, read_docstring
from .nodes import Node
from .writing import to_readable_json

_ARRAYS: dict[Any, type] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    frozenset: frozenset,
    collections.deque: collections.deque,
}
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
_QUALIFIERS = (typing.Required, typing.NotRequired, typing.Final, typing_extensions.ReadOnly)


class Walk:
    """Types are written in place. Only one that contains itself goes into `definitions`."""

    def __init__(self) -> None:
        self.definitions: JsonObject = {}
        self._done: dict[Any, Node] = {}
        self._open: dict[Any, list[Node]] = {}  # The references made so far to each unfinished type.
        self._names: dict[Any, str] = {}
        self._variables: Mapping[Any, Node] = {}
        self._scope: Mapping[str, Any] = {}

    def node(self, hint: Any) -> Node:
        hint = type(None) if hint is None else hint
        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if origin is Annotated:
            if any(map(is_pydantic, flatten(arguments[1:]))):
                return pydantic_node(hint, self.definitions)
            return constrain(self.node(arguments[0]), arguments[1:])
        if not isinstance(origin, abc.Hashable):
            raise UsageError(f"{hint!r} is not a type")
        if origin in scalars.SCALARS:
            return scalars.SCALARS[origin]
        if origin in _QUALIFIERS:
            return self.node(arguments[0])
        if origin is Literal:
            return scalars.choice(arguments)
        if origin in (typing.Union, types.UnionType):
            return composites.union([self.node(each) for each in arguments])
        if origin in _ARRAYS:
            return composites.array(self.node(arguments[0] if arguments else Any), _ARRAYS[origin])
        if origin is tuple:
            if arguments and arguments[-1] is not ...:
                return composites.row([self.node(each) for each in arguments])
            return composites.array(self.node(arguments[0] if arguments else Any), tuple)
        if origin in _MAPPINGS:
            return composites.mapping(*map(self.node, arguments or (str, Any)))
        if isinstance(hint, TypeVar):
            return self._variables.get(hint) or self.node(hint.__bound__ or Any)
        if isinstance(hint, typing.NewType):
            return self.node(hint.__supertype__)
        if isinstance(hint, str | typing.ForwardRef):
            if (name := hint if isinstance(hint, str) else hint.__forward_arg__) in self._scope:
                return self.node(self._scope[name])
        elif isinstance(origin, type) and is_pydantic(origin):
            return pydantic_node(hint, self.definitions)
        elif is_record(origin) or type(origin).__name__ == "TypeAliasType":
            return self._named(origin, arguments)
        elif isinstance(hint, enum.EnumType):
            return scalars.choice(list(hint))
        elif isinstance(hint, type) and issubclass(hint, pathlib.PurePath):
            return scalars.path(hint)
        raise UsageError(
            f"{getattr(hint, '__qualname__', hint)!r} cannot be described as JSON: use a plain type, "
            "an enum, a TypedDict, or an attrs, dataclass or pydantic class"
        )

    def _named(self, origin: Any, arguments: tuple[Any, ...]) -> Node:
        given = [self.node(each) for each in arguments]
        key = (origin, *given)
        if key in self._open:
            return self._refer_to(key)
        if key in self._done:
            return self._done[key]
        if sum(each[0] is origin for each in self._open) > 8:
            raise UsageError(f"{origin.__name__} contains itself with ever new type arguments")
        self._open[key] = []
        outer = self._variables, self._scope
        self._variables = dict(zip(getattr(origin, "__parameters__", ()), given, strict=False))
        self._scope = {**self._scope, origin.__name__: origin}
        node = self._class(origin) if isinstance(origin, type) else self.node(origin.__value__)
        self._variables, self._scope = outer
        if references := self._open.pop(key):
            self.definitions[self._names[key]] = node.schema
            for reference in references:
                reference.kinds, reference.members, reference.required = (
                    node.kinds,
                    node.members,
                    node.required,
                )
            node = evolve(node, schema=references[0].schema)
        self._done[key] = node
        return node

    def _refer_to(self, key: tuple[Any, ...]) -> Node:
        if key not in self._names:
            name = key[0].__name__
            self._names[key] = f"{name}_{len(self.definitions)}" if name in self.definitions else name
            self.definitions[self._names[key]] = {}
        reference = Node(
            {"$ref": f"#/$defs/{self._names[key]}"},
            lambda value, hint: self._done[key].read(value, hint),
            lambda value: self._done[key].holds(value),
            (dict,) if isinstance(key[0], type) else scalars.ANYTHING.kinds,
        )
        self._open[key].append(reference)
        return reference

    def _class(self, cls: type) -> Node:
        self._inherit_variables(cls)
        # A dataclass or a named tuple with no docstring is given its signature as one.
        text = None if (cls.__doc__ or "").startswith(f"{cls.__name__}(") else cls.__doc__
        description, descriptions = read_docstring(text)
        members = [member for member in members_of(cls) if not member.is_computed]
        made = dict if typing_extensions.is_typeddict(cls) else cls
        node = self.record(members, hints_of(cls), descriptions, made, f"{cls.__name__}.")
        return evolve(node, schema=node.schema | {"description": description}) if description else node

    def _inherit_variables(self, cls: type) -> None:
        for base in getattr(cls, "__orig_bases__", ()):
            origin = typing.get_origin(base) or base
            if is_record(origin):
                given = zip(getattr(origin, "__parameters__", ()), typing.get_args(base), strict=False)
                self._variables = {**self._variables, **{name: self.node(each) for name, each in given}}
                self._inherit_variables(origin)

    def record(
        self,
        members: Sequence[Member],
        hints: Mapping[str, Any],
        descriptions: Mapping[str, str],
        cls: type,
        label: str,
    ) -> Node:
        nodes = {}
        for member in members:
            try:
                node = self.node(hints.get(member.attribute, Any))
                keywords = validator_keywords(node, member.validator)
            except UsageError as error:
                raise UsageError(f"{label}{member.key}: {error}") from None
            if description := member.description or descriptions.get(member.key):
                keywords["description"] = description
            if member.default is not NOTHING:
                # A default that would not read back as itself, such as a sentinel, is not shown.
                with contextlib.suppress(Exception):
                    if node.read(written := to_readable_json(member.default), None) == member.default:
                        keywords["default"] = written
            nodes[member.key] = evolve(node, schema=node.schema | keywords) if keywords else node
        required = [member.key for member in members if member.is_required]
        return composites.record(nodes, required, cls, [member.name for member in members])
