import itertools
import re
import urllib.request
from typing import Any, TypedDict

import jsonschema
import pytest
from jsonschema_specifications import REGISTRY

from terzetto import InvalidArguments, UsageError
from terzetto.shapes import check, is_strict, shape_of
from terzetto.shapes.schemas import validator_for


def test_a_misfit_names_each_path():
    schema = {"properties": {"sizes": {"items": {"type": "integer"}}}, "required": ["name"]}
    check({"name": "", "sizes": [1]}, schema)
    with pytest.raises(InvalidArguments, match=r"sizes\[1\]: 'x' is not of type 'integer'; 'name' is a req"):
        check({"sizes": [1, "x"]}, schema)


def test_a_remote_reference_is_not_fetched(monkeypatch):
    opened = []
    monkeypatch.setattr(urllib.request, "urlopen", opened.append)
    with pytest.raises(InvalidArguments, match="not part of it"):
        check({}, {"$ref": "http://schemas.invalid/a.json"})
    assert opened == []


def test_a_schema_in_the_seventh_draft_need_not_say_so():
    with pytest.raises(InvalidArguments):
        check(["a"], {"items": [{"type": "integer"}]})


def test_a_broken_schema_is_a_usage_error():
    with pytest.raises(UsageError, match="not a valid JSON Schema"):
        check({}, {"type": "text"})


def test_schemas_are_judged_as_the_library_judges_them():
    draft = jsonschema.Draft202012Validator
    documents = [REGISTRY.contents(uri) for uri in REGISTRY if "2020-12" in uri]
    keywords = sorted({keyword for each in documents for keyword in each["properties"]} - {"$schema"})
    values = [None, True, -1, 1.5, "string", "a#(", [], ["a", "a"], ["null"], [{}], [{"type": 1}]]
    values += [{"a": True}, {"a": ["b"]}, {"a": {"type": 1}}, {"type": 1}, {"(": {}}]
    verdicts = set()
    for keyword, value in itertools.product(keywords, values):
        schema = {"$schema": draft.META_SCHEMA["$id"], "not": {keyword: value}}
        try:
            draft.check_schema(schema)
        except jsonschema.SchemaError as error:
            with pytest.raises(UsageError, match=re.escape(f"{error.json_path}: {error.message}")):
                validator_for(schema)
            verdicts.add("refused")
        else:
            validator_for(schema)
            verdicts.add("taken")
    assert len(keywords) > 50
    assert verdicts == {"refused", "taken"}


def test_a_schema_that_is_only_itself_ends_in_an_error():
    with pytest.raises(InvalidArguments, match="too deeply"):
        check({}, {"$ref": "#"})


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        (list[int | None], True),
        (TypedDict("Whole", {"a": int}), True),
        (TypedDict("Partial", {"a": int}, total=False), False),
        (dict[str, int], False),
        (Any, False),
        (set[int], False),
    ],
)
def test_only_closed_and_fully_required_objects_are_strict(field, expected):
    assert is_strict(shape_of(TypedDict("Outer", {"field": field})).schema) is expected


@pytest.mark.parametrize("draft", [5, ["a"], {"a": 1}, "http://["])
def test_a_draft_that_is_no_uri_is_refused(draft):
    with pytest.raises(UsageError, match="not a URI"):
        validator_for({"$schema": draft})
