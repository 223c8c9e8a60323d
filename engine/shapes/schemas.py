"""JSON Schemas that come without a type: those of dynamic tools, MCP servers and stored pendings."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from ..protocol import jsontext
from ..protocol.errors import InvalidArguments, UsageError
from ..protocol.jsontext import Json, JsonObject
from .nodes import explain

_NAMED = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = (
    *("items", "prefixItems", "contains", "additionalProperties", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)
_NEVER_STRICT = frozenset(
    {"oneOf", "allOf", "not", "if", "prefixItems", "uniqueItems", "propertyNames", "patternProperties"}
    | {"minProperties", "maxProperties", "contains", "contentEncoding"}
)


def check(value: Json, schema: JsonObject) -> None:
    """Raise `InvalidArguments` unless the value fits. A reference to another document is never fetched."""
    from referencing.exceptions import Unresolvable

    try:
        errors = list(itertools.islice(validator_for(schema).iter_errors(value), 100))
    except Unresolvable as error:
        raise InvalidArguments(f"the schema refers to {error.ref!r}, which is not part of it") from None
    except RecursionError:
        raise InvalidArguments("the value or its schema nests too deeply") from None
    if errors:
        raise InvalidArguments(explain([(tuple(it.absolute_path), _shorten(it.message)) for it in errors]))


def _shorten(message: str) -> str:
    """A message starts with the whole value, and ends with what is wrong with it."""
    return message if len(message) <= 300 else f"{message[:100]} ... {message[-200:]}"


def validator_for(schema: JsonObject) -> Any:
    """Raises `UsageError` if it is not a JSON Schema."""
    return _compile(jsontext.encode(schema))


@functools.lru_cache(maxsize=1024)
def _compile(text: bytes) -> Any:
    import jsonschema
    import referencing

    schema = jsontext.decode(text)
    faults = []
    # Many schemas that name no draft are written in the seventh.
    for default in (jsonschema.Draft202012Validator, jsonschema.Draft7Validator):
        try:
            cls = jsonschema.validators.validator_for(schema, default)
        except (AttributeError, TypeError, ValueError):
            raise UsageError("not a valid JSON Schema at $.$schema: it is not a URI") from None
        if error := next(_checker_of_schemas(cls).iter_errors(schema), None):
            faults.append(f"{error.json_path}: {_shorten(error.message)}")
        else:
            return cls(schema, registry=referencing.Registry())
    raise UsageError(f"not a valid JSON Schema at {faults[0]}")


@functools.cache
def _checker_of_schemas(cls: Any) -> Any:
    import jsonschema

    meta = _in_one_piece(cls.META_SCHEMA) if cls is jsonschema.Draft202012Validator else cls.META_SCHEMA
    return cls(meta, format_checker=cls.FORMAT_CHECKER)


def _in_one_piece(meta: JsonObject) -> JsonObject:
    """The meta-schema's eight documents as one that contains itself.

    Following their references for each subschema is nine tenths of what `check_schema` costs.
    """
    from jsonschema_specifications import REGISTRY  # type: ignore[import-untyped]

    whole: JsonObject = {"type": meta["type"], "properties": {}}

    def inlined(node: Json, resolver: Any) -> Json:
        if not isinstance(node, dict):
            return [inlined(each, resolver) for each in node] if isinstance(node, list) else node
        if "$dynamicRef" in node:
            return whole
        rest = {key: inlined(each, resolver) for key, each in node.items() if key != "$ref"}
        if "$ref" not in node:
            return rest
        target = resolver.lookup(node["$ref"])
        return inlined(target.contents, target.resolver) | rest

    root = REGISTRY.resolver(meta["$id"])
    for part in [root.lookup(each["$ref"]) for each in meta["allOf"]] + [root.lookup("")]:
        for keyword, rule in part.contents["properties"].items():
            whole["properties"][keyword] = inlined(rule, part.resolver)
    return whole


def subschemas(schema: Json) -> Iterator[JsonObject]:
    """The schema and every one inside it."""
    if isinstance(schema, list):
        for each in schema:
            yield from subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for keyword in _NAMED:
            yield from subschemas(list(schema.get(keyword, {}).values()))
        for keyword in _NESTED:
            yield from subschemas(schema.get(keyword))


def is_strict(schema: JsonObject) -> bool:
    """Whether providers' strict modes take the schema as it is: closed objects, with every key required."""
    return schema.get("type") == "object" and all(map(_is_closed, subschemas(schema)))


def _is_closed(schema: JsonObject) -> bool:
    if _NEVER_STRICT & schema.keys() or not schema.keys() & {"type", "anyOf", "$ref"}:
        return False
    if "$ref" in schema:
        return len(schema) == 1
    kinds = schema.get("type", ())
    return "object" not in kinds or (
        schema.get("additionalProperties") is False
        and set(schema.get("required", ())) == set(schema.get("properties", ()))
    )
