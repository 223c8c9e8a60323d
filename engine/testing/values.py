"""Hypothesis strategies for the values that fit a JSON Schema.

hypothesis-jsonschema draws the constrained leaves. Structure is built here, as that library is slow
on objects and refuses recursive types and fixed-length tuples.
"""

import base64
import functools
from concurrent.futures import ThreadPoolExecutor

from hypothesis import find, settings
from hypothesis import strategies as st

from ..extras import require
from ..protocol import jsontext
from ..protocol.jsontext import Json, JsonObject

_ABSENT = object()
_MAX_DEPTH = 4
_ANNOTATIONS = {"type", "title", "description", "default", "examples", "$defs"}
_BOUNDS = {"minimum", "maximum"}
_OF_MAPPINGS = {"propertyNames", "additionalProperties", "minProperties", "maxProperties"}
_TEXT = st.text(max_size=12)
_ANYTHING = st.none() | st.booleans() | st.integers(-9, 9) | _TEXT
_PLAIN: dict[str, st.SearchStrategy[Json]] = {"null": st.none(), "boolean": st.booleans(), "string": _TEXT}
_FORMS: dict[str, st.SearchStrategy[Json]] = {
    "uuid": st.uuids().map(str),
    "duration": st.integers(0, 10**6).map("PT{}S".format),
    "base64": st.binary(max_size=12).map(lambda data: base64.b64encode(data).decode()),
}


def fitting(schema: JsonObject | None) -> st.SearchStrategy[Json]:
    return _TEXT if schema is None else _cached(jsontext.dumps(schema))


@functools.lru_cache(maxsize=1024)
def _cached(text: str) -> st.SearchStrategy[Json]:
    schema = jsontext.decode(text)
    return _of(schema, schema, 0)


def objects(
    schema: JsonObject, given: dict[str, st.SearchStrategy[Json]], root: JsonObject, depth: int = 0
) -> st.SearchStrategy[JsonObject]:
    """Objects that fit, but for the `given` fields, which are always there."""
    fields = {name: _of(each, root, depth) for name, each in schema.get("properties", {}).items()} | given
    always = {*schema.get("required", ()), *given}
    parts = [each if name in always else st.just(_ABSENT) | each for name, each in fields.items()]
    # Quicker to draw than `fixed_dictionaries`.
    return st.tuples(*parts).map(
        lambda drawn: {name: it for name, it in zip(fields, drawn, strict=True) if it is not _ABSENT}
    )


def _of(schema: JsonObject | bool, root: JsonObject, depth: int) -> st.SearchStrategy[Json]:
    if isinstance(schema, bool) or not schema.keys() - (_ANNOTATIONS - {"type"}):
        return _ANYTHING
    if reference := schema.get("$ref"):
        target = functools.reduce(dict.__getitem__, reference.split("/")[1:], root)
        return (
            _of(target, root, depth + 1) if depth < _MAX_DEPTH or "$ref" not in str(target) else st.nothing()
        )
    if "enum" in schema:
        return st.sampled_from(schema["enum"])
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return st.one_of([_of(each, root, depth) for each in choices])
    kind, constraints = schema.get("type"), schema.keys() - _ANNOTATIONS
    if isinstance(kind, list):
        return st.one_of([_of(schema | {"type": each}, root, depth) for each in kind])
    if kind == "object" and "properties" in schema:
        return objects(schema, {}, root, depth)
    if kind == "object" and constraints <= _OF_MAPPINGS:
        names = _of({"type": "string"} | schema.get("propertyNames", {}), root, depth)
        entries, least = (
            _of(schema.get("additionalProperties", {}), root, depth),
            schema.get("minProperties", 0),
        )
        return st.dictionaries(
            names, entries, min_size=least, max_size=schema.get("maxProperties", least + 2)
        )
    if kind == "array" and "prefixItems" in schema:
        return st.tuples(*[_of(each, root, depth) for each in schema["prefixItems"]]).map(list)
    if kind == "array":
        items, least = _of(schema.get("items", {}), root, depth), schema.get("minItems", 0)
        if items.is_empty and not least:
            return st.builds(list)
        unique_by = jsontext.dumps if schema.get("uniqueItems") else None
        return st.lists(
            items, min_size=least, max_size=schema.get("maxItems", least + 3), unique_by=unique_by
        )
    if kind in _PLAIN and not constraints:
        return _PLAIN[kind]
    if kind == "string" and (form := schema.get("format") or schema.get("contentEncoding")) in _FORMS:
        return _FORMS[form]
    least, most = schema.get("minimum"), schema.get("maximum")
    if kind == "integer" and constraints <= _BOUNDS and float not in (type(least), type(most)):
        return st.integers(least, most)
    if kind == "number" and constraints <= _BOUNDS:
        return st.floats(least, most, allow_nan=False, allow_infinity=False)
    leaf: st.SearchStrategy[Json] = require("hypothesis_jsonschema", extra="testing").from_schema(
        {name: each for name, each in schema.items() if name != "$defs"}
    )
    return leaf


def simplest(schema: JsonObject) -> Json:
    return _simplest(jsontext.dumps(schema))


@functools.lru_cache(maxsize=1024)
def _simplest(text: str) -> Json:
    # In a thread of its own, as this search is no part of any test that is under way.
    with ThreadPoolExecutor(1) as thread:
        quick = settings(database=None, derandomize=True, deadline=None)
        return thread.submit(find, _cached(text), lambda _: True, settings=quick).result()
