"""Arrays, maps, objects and unions."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from types import GenericAlias
from typing import Any

import attrs

from ..protocol.errors import UsageError
from ..protocol.jsontext import Json, JsonObject
from .nodes import Misfit, Node, Reader, converter, expected, explain, problems_in
from .scalars import ANYTHING


def _structured(origin: type, *arguments: Any) -> Reader:
    hint = GenericAlias(origin, arguments)
    hook = converter().get_structure_hook(hint)
    return lambda value, _: hook(value, hint)


def _only(kind: type, read: Reader) -> Reader:
    """cattrs would take any iterable for an array, a string among them."""
    wanted = "an array" if kind is list else "an object"

    def guarded(value: Json, hint: object) -> Any:
        if type(value) is not kind:
            raise expected(wanted, value)
        return read(value, hint)

    return guarded


def array(item: Node, cls: Any) -> Node:
    read = _only(list, _structured(list, item))
    schema: JsonObject = {"type": "array", "items": item.schema}
    if cls in (set, frozenset):
        schema["uniqueItems"] = True
    return Node(
        schema,
        read if cls is list else lambda value, hint: cls(read(value, hint)),
        lambda value: isinstance(value, cls) and all(map(item.holds, value)),
        (list,),
    )


def row(items: Sequence[Node]) -> Node:
    """A tuple of fixed length."""
    size, read_items = len(items), _structured(tuple, *items)

    def read(value: Json, hint: object) -> Any:
        if type(value) is not list or len(value) != size:
            raise expected(f"an array of {size} items", value)
        return read_items(value, hint)

    schemas = [item.schema for item in items]
    # Providers insist on `items`, and know `prefixItems` less well.
    schema: JsonObject = {"type": "array", "items": schemas[0], "minItems": size, "maxItems": size}
    if any(each != schemas[0] for each in schemas):
        schema |= {"items": {"anyOf": schemas}, "prefixItems": schemas}
    return Node(
        schema,
        read,
        lambda it: isinstance(it, tuple) and len(it) == size and all(map(_holds, items, it)),
        (list,),
    )


def _holds(node: Node, value: object) -> bool:
    return node.holds(value)


def mapping(key: Node, item: Node) -> Node:
    schema: JsonObject = {"type": "object"}
    if item is not ANYTHING:
        schema["additionalProperties"] = item.schema
    if key.kinds == (int,):
        names = [str(each) for each in key.schema.get("enum", ())]
        schema["propertyNames"] = {"enum": names} if names else {"pattern": "^(0|-?[1-9][0-9]*)$"}
    elif key.kinds != (str,) and key is not ANYTHING:
        raise UsageError("the keys of a mapping must be strings, integers or an enum of them")
    elif key.schema.keys() - {"type"}:
        schema["propertyNames"] = key.schema
    read_entries = _only(dict, _structured(dict, key, item))

    def read(value: Json, hint: object) -> Any:
        if len(made := read_entries(value, hint)) < len(value):
            raise Misfit(((), "two of its keys mean the same"))
        return made

    return Node(
        schema,
        read,
        lambda it: isinstance(it, Mapping) and all(map(key.holds, it)) and all(map(item.holds, it.values())),
        (dict,),
    )


# attrs has no public way to make an attribute, other than to change one.
_BLANK = attrs.fields(attrs.make_class("Blank", {"blank": attrs.field(kw_only=True)}))[0]


def record(members: Mapping[str, Node], required: Sequence[str], cls: Any, names: Sequence[str]) -> Node:
    """An object with known keys. It is read as `cls(**values)`, with the values under `names`."""
    from cattrs.gen import make_dict_structure_fn_from_attrs, override

    # A key can be any text, and cattrs writes the names of attributes into source code.
    if odd := [key for key in members if not key.isprintable() or set(key) & set("'\"\\")]:
        raise UsageError(f"the key {odd[0]!r} has a quote, a backslash or a control character")
    attributes = [
        _BLANK.evolve(
            name=f"member_{index}",
            alias=name,
            type=attrs.evolve(node, key=key),
            default=attrs.NOTHING if key in required else None,
        )
        for index, ((key, node), name) in enumerate(zip(members.items(), names, strict=True))
    ]
    renames: dict[str, Any] = {it.name: override(rename=it.type.key) for it in attributes}
    # The nodes have a generic class's arguments in them already.
    variables = {each.__name__: Any for each in getattr(cls, "__parameters__", ())}
    read = make_dict_structure_fn_from_attrs(
        attributes,
        cls,
        converter(),
        variables,
        _cattrs_forbid_extra_keys=True,
        _cattrs_use_linecache=False,
        **renames,
    )
    needed = frozenset(required)

    def holds(value: object) -> bool:
        if cls is not dict:
            return isinstance(value, cls)
        return (
            type(value) is dict
            and needed <= value.keys() <= members.keys()
            and all(members[key].holds(each) for key, each in value.items())
        )

    schema = {
        "type": "object",
        "properties": {key: node.schema for key, node in members.items()},
        "required": list(required),
        "additionalProperties": False,
    }
    return Node(schema, _only(dict, read), holds, (dict,), members, needed)


def union(options: Sequence[Node]) -> Node:
    def read(value: Json, hint: object) -> Any:
        fitting = [option for option in options if type(value) in option.kinds]
        if type(value) is dict and len(fitting) > 1:
            # Trying each in full would take exponential time on a recursive union.
            for is_likely in (_has_its_tags, _has_its_keys):
                fitting = [option for option in fitting if is_likely(option, value)] or fitting
        errors = []
        for option in fitting:
            try:
                return option.read(value, hint)
            except Exception as error:
                errors.append(error)
        if not isinstance(value, dict | list):
            for option in options:
                if option not in fitting:
                    with contextlib.suppress(Exception):
                        return option.read(value, hint)
        if len(errors) == 1:
            raise errors[0]
        if not errors:
            raise expected(" or ".join(dict.fromkeys(map(_name, options))), value)
        reasons = " | ".join(explain(list(problems_in(error)))[:300] for error in errors)
        raise Misfit(((), f"fits none of the alternatives ({reasons})"))

    return Node(
        {"anyOf": [option.schema for option in options]},
        read,
        lambda value: any(option.holds(value) for option in options),
        tuple({kind: None for option in options for kind in option.kinds}),
    )


def _name(option: Node) -> str:
    return str(option.schema.get("type", "object" if dict in option.kinds else "another value"))


def _has_its_tags(option: Node, value: JsonObject) -> bool:
    return all(
        value[key] in member.schema["enum"]
        for key, member in option.members.items()
        if key in value and "enum" in member.schema
    )


def _has_its_keys(option: Node, value: JsonObject) -> bool:
    return not option.members or option.required <= value.keys() <= option.members.keys()
