import dataclasses
import datetime
import decimal
import enum
import pathlib
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar

import annotated_types
import attrs
import jsonschema
import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from typing_extensions import TypeAliasType

from terzetto import InvalidArguments, UsageError
from terzetto.shapes import shape_of, to_json

T = TypeVar("T")
UserId = NewType("UserId", int)
Nested = TypeAliasType("Nested", int | list["Nested"])


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@attrs.frozen
class Seat:
    """A place on a plane.

    Attributes:
        row: Counted from
            the front.
    """

    row: int = attrs.field(validator=[attrs.validators.ge(1), attrs.validators.lt(60)])
    letter: str = attrs.field(default="A", validator=attrs.validators.in_(("A", "B")))


@dataclasses.dataclass
class Trip:
    seats: list[Seat]
    colour: Colour = Colour.RED
    tags: dict[str, float] = dataclasses.field(default_factory=dict)


class Filter(TypedDict):
    text: str
    limit: "NotRequired[int]"


class Point(NamedTuple):
    x: int
    y: int = 0


class Renamed(msgspec.Struct, rename="camel"):
    first_name: str


class Street(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, alias="streetName")


class Address(pydantic.BaseModel):
    street: Street
    number: int = 1


@attrs.frozen
class Page(Generic[T]):
    items: list[T]


@attrs.frozen
class SeatPage(Page[Seat]):
    pass


@attrs.frozen
class Add:
    left: "Add | Multiply | int"
    op: Literal["add"]


@attrs.frozen
class Multiply:
    left: "Add | Multiply | int"
    op: Literal["multiply"]


@attrs.define
class Invoice:
    prices: list[int]
    _token: str = "secret"
    total: int = attrs.field(init=False)

    def __attrs_post_init__(self):
        self.total = sum(self.prices)


def refusal(hint, data):
    with pytest.raises(InvalidArguments) as caught:
        shape_of(hint).structure(data)
    return str(caught.value)


@pytest.mark.parametrize(
    ("hint", "data", "value"),
    [
        (int, "5", 5),
        (int, 2.0, 2),
        (int, "-12345678901234567890", -12345678901234567890),
        (float, 2, 2.0),
        (float, "2.5", 2.5),
        (bool, "false", False),
        (str, 5, "5"),
        (int | str, "5", "5"),
        (str | int, 5, 5),
        (float | int, 5, 5),
        (int | None, "5", 5),
        (Colour | str, "red", Colour.RED),
        (Colour | str, "green", "green"),
        (Literal[1, 2], "2", 2),
        (Literal[1, True], True, True),
        (UserId, 7, 7),
        (Sequence[int], [1], [1]),
        (tuple[int, ...], [1, 2], (1, 2)),
        (tuple[int, str], [1, "a"], (1, "a")),
        (frozenset[int], [1, 2], frozenset({1, 2})),
        (Mapping[int, Colour], {"1": "red"}, {1: Colour.RED}),
        (datetime.date, "2030-01-31", datetime.date(2030, 1, 31)),
        (datetime.timedelta, "PT90S", datetime.timedelta(seconds=90)),
        (decimal.Decimal, "1.10", decimal.Decimal("1.10")),
        (uuid.UUID, str(uuid.UUID(int=1)), uuid.UUID(int=1)),
        (pathlib.Path, "a/b", pathlib.Path("a/b")),
        (bytes, "aGk=", b"hi"),
        (Trip, {"seats": [{"row": "3"}]}, Trip([Seat(3)])),
        (Filter, {"text": "a"}, {"text": "a"}),
        (Point, {"x": 1}, Point(1)),
        (Renamed, {"firstName": "a"}, Renamed("a")),
        (Address, {"street": {"streetName": "a"}}, Address(street=Street(streetName="a"))),
        (Page[Colour], {"items": ["red"]}, Page([Colour.RED])),
        (SeatPage, {"items": [{"row": 1}]}, SeatPage([Seat(1)])),
        (Seat | Point, {"x": 1}, Point(1)),
        (Add, {"op": "add", "left": {"op": "multiply", "left": 1}}, Add(Multiply(1, "multiply"), "add")),
        (Nested, [1, ["2"]], [1, [2]]),
        (pydantic.HttpUrl, "https://example.com/", pydantic.HttpUrl("https://example.com/")),
        (Annotated[str, pydantic.AfterValidator(str.upper)], "a", "A"),
    ],
)
def test_what_loses_nothing_is_read_and_written_back_to_fit_the_schema(hint, data, value):
    shape = shape_of(hint)
    read = shape.structure(data)
    assert (read, type(read)) == (value, type(value))
    jsonschema.Draft202012Validator.check_schema(shape.schema)
    jsonschema.validate(shape.unstructure(read), shape.schema)
    assert shape.structure(shape.unstructure(read)) == value


@pytest.mark.parametrize(
    ("hint", "data", "message"),
    [
        (int, 1.7, "expected an integer, got 1.7"),
        (int, True, "expected an integer, got true"),
        (int, "007", 'expected an integer, got "007"'),
        (int, 1e30, "expected an integer, got 1e30"),
        (float, "nan", 'expected a number, got "nan"'),
        (float, 10**400, "expected a number"),
        (str, None, "expected a string, got null"),
        (str, 1.10, "expected a string, got 1.1"),
        (bool, 1, "expected true or false, got 1"),
        (bool, [], "expected true or false, got an array"),
        (list[str], "abc", 'expected an array, got "abc"'),
        (dict[str, int], [["a", 1]], "expected an object, got an array"),
        (tuple[int, int], [1], "expected an array of 2 items"),
        (Literal[1], True, "expected one of 1, got true"),
        (Colour, "RED", 'expected one of "red", "blue", got "RED"'),
        (int | None, "x", 'expected integer or null, got "x"'),
        (datetime.date, "tomorrow", "expected a date like"),
        (decimal.Decimal, "NaN", "expected a decimal number"),
        (Trip, {"seats": [{"row": 1}, {"row": 1.5}]}, "seats[1].row: expected an integer"),
        (Trip, {"seats": [{"row": 0}]}, "seats[0]: 'row' must be >= 1"),
        (Trip, {"seats": [], "tags": {"a": None}}, "tags.a: expected a number"),
        (Trip, {"seat": []}, "seats: required; seat: unknown key"),
        (Trip | None, {"seats": [{}]}, "seats[0].row: required"),
        (list[Address], [{"street": {"streetName": "a", "zip": 1}}], "[0].street.zip: Extra inputs"),
        (Add | Multiply, {"op": "multiply", "left": None}, "left: expected object or integer"),
        (Seat | Point, {}, "fits none of the alternatives (row: required | x: required)"),
        (Annotated[int, annotated_types.Interval(gt=0, le=5)], 6, "must be at most 5"),
        (Annotated[int | None, pydantic.Field(ge=1)], 0, "must be at least 1"),
        (Annotated[str, pydantic.Field(pattern="^a")], "b", "must match ^a"),
        (Annotated[list[int], msgspec.Meta(min_length=1)], [], "must have a length of at least 1"),
        (Annotated[str, annotated_types.Predicate(str.islower)], "A", "is not allowed"),
        (Invoice, {"prices": [], "token": "x", "total": 1}, "token: unknown key; total: unknown key"),
    ],
)
def test_anything_else_is_refused_with_its_path(hint, data, message):
    assert message in refusal(hint, data)


def test_a_schema_says_what_docstrings_defaults_and_validators_do():
    assert shape_of(Seat).schema == {
        "type": "object",
        "description": "A place on a plane.",
        "properties": {
            "row": {
                "type": "integer",
                "minimum": 1,
                "exclusiveMaximum": 60,
                "description": "Counted from the front.",
            },
            "letter": {"type": "string", "enum": ["A", "B"], "default": "A"},
        },
        "required": ["row"],
        "additionalProperties": False,
    }
    assert "description" not in shape_of(Trip).schema
    assert shape_of(Annotated[int, "How many."]).schema == {"type": "integer", "description": "How many."}


def test_a_recursive_type_has_an_object_at_its_root():
    assert shape_of(Add).schema["type"] == "object"


def test_models_that_share_a_name_keep_their_own_schemas():
    def outer(kind):
        return pydantic.create_model("Outer", inner=(pydantic.create_model("Inner", value=(kind, ...)), ...))

    schema = shape_of(tuple[outer(int), outer(str)]).schema
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid([{"inner": {"value": 1}}, {"inner": {"value": "a"}}])
    assert not validator.is_valid([{"inner": {"value": "a"}}, {"inner": {"value": "a"}}])


def test_a_deep_union_is_not_tried_every_way():
    built = []

    @attrs.frozen
    class Counted:
        value: int = attrs.field(validator=lambda *_: built.append(1))

    @attrs.frozen
    class Left:
        leaf: Counted
        side: Literal["left"]

    @attrs.frozen
    class Right:
        leaf: Counted
        side: Literal["right"]

    shape_of(Left | Right).structure({"leaf": {"value": 1}, "side": "right"})
    assert built == [1]
    data = None
    for _ in range(60):
        data = {"left": data, "op": "multiply"}
    assert refusal(Add | Multiply, data).startswith("left.left.")


def test_a_flood_of_faults_makes_a_short_message():
    message = refusal(list[int], ["x" * 10_000] * 1000)
    assert message.endswith("and 990 more")
    assert len(message) < 1200


@pytest.mark.parametrize(
    ("hint", "message"),
    [
        (Callable[[], int], "cannot be described"),
        (list[complex], "'complex' cannot be described"),
        (dict[Seat, int], "keys of a mapping"),
        (Annotated[str, annotated_types.Gt(1)], "gt=1 does not apply"),
        (attrs.make_class("Box", {"lock": attrs.field(type=range)}), "Box.lock: 'range'"),
        (dataclasses.make_dataclass("Box", [("it", "Missing")]), "Missing"),
    ],
)
def test_a_type_that_cannot_be_described_says_why(hint, message):
    with pytest.raises(UsageError, match=message):
        shape_of(hint)


def test_keys_need_not_be_identifiers():
    headers = TypedDict("headers", {"content-type": str, "class": int})
    assert shape_of(headers).structure({"content-type": "a", "class": 1}) == {"content-type": "a", "class": 1}
    assert refusal(headers, {"class": 1}) == "content-type: required"


def test_private_fields_are_never_written_and_computed_ones_only_for_show():
    assert to_json(Invoice([1, 2])) == {"prices": [1, 2], "total": 3}
    assert shape_of(Invoice).unstructure(Invoice([1, 2])) == {"prices": [1, 2]}


def test_a_set_is_written_in_one_order():
    assert to_json({"numbers": {10, 9, 100}, "words": {"b", "a"}}) == {
        "numbers": [9, 10, 100],
        "words": ["a", "b"],
    }


def test_a_value_with_no_json_form_is_refused():
    loop = []
    loop.append(loop)
    for value in (object(), {"a": [print]}, loop):
        with pytest.raises(UsageError, match="no JSON form"):
            to_json(value)


_AGREEING = [
    Trip,
    Filter,
    Address,
    Page[Point | Seat | None],
    dict[Colour, Annotated[float, annotated_types.Ge(0)]],
    Annotated[list[Annotated[str, annotated_types.MaxLen(3)]], annotated_types.MinLen(1)],
]
_KEYS = st.sampled_from(["seats", "row", "text", "limit", "items", "x", "red", "street", "streetName"])
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 70) | st.sampled_from([0.5, 2.0, "", "5", "red", "A"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=2),
    max_leaves=6,
)


@pytest.mark.parametrize("hint", _AGREEING)
@settings(max_examples=30)
@given(st.data())
def test_whatever_the_schema_allows_is_read(hint, data):
    shape = shape_of(hint)
    shape.structure(data.draw(from_schema(shape.schema)))


@given(st.sampled_from([*_AGREEING, Any, int | bool, list[str]]), _JSON)
def test_any_json_is_refused_by_both_or_read_into_what_the_schema_allows(hint, data):
    shape = shape_of(hint)
    validator = jsonschema.Draft202012Validator(shape.schema)
    try:
        value = shape.structure(data)
    except InvalidArguments:
        assert not validator.is_valid(data)
    else:
        validator.validate(shape.unstructure(value))


@pytest.mark.parametrize(
    ("key", "spellings"),
    [(int, ["1", "1.0"]), (pathlib.Path, ["a/b", "a//b"]), (decimal.Decimal, ["1", "1.0"])],
)
def test_no_entry_is_lost_to_a_key_that_is_spelled_twice(key, spellings):
    with pytest.raises(InvalidArguments, match="keys mean the same"):
        shape_of(dict[key, str]).structure(dict(zip(spellings, "xy", strict=True)))
