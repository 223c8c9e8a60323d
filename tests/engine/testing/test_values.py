"""What is generated from a tool's schemas is what the tool takes, and what it could return."""

import datetime
import decimal
import enum
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import attrs
import pydantic
import pytest
from msgspec import Meta

from terzetto import Agent, Tool, tool
from terzetto.testing import Explore, check

VALID = Explore(bad_calls=False, faults=False, failures=False, delays=False, acts=(), replies=1)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@attrs.define
class Folder:
    name: str
    inside: list["Folder"]
    parent: "Folder | None" = None


class Address(TypedDict):
    street: str
    floor: NotRequired[int]


class Order(pydantic.BaseModel):
    id: Annotated[str, pydantic.Field(pattern=r"^[A-Z]-[0-9]$")]
    amount: Annotated[float, pydantic.Field(gt=0, lt=10)]


def assert_every_call_completes(made):
    statuses = []

    def note(trace):
        statuses.extend(entry.status for entry in trace.journals[""] if type(entry).__name__ == "Finished")

    check(Agent("m", tools=[made]), note, explore=VALID, examples=20, seed=0)
    assert set(statuses) == {"completed"}


@pytest.mark.parametrize(
    "kind",
    [
        *(
            int,
            float,
            bool,
            str,
            bytes,
            None,
            Any,
            int | str | None,
            Literal["a", 1],
            Literal["only"],
            Colour,
        ),
        *(list[int], set[int], tuple[int, str], tuple[int, ...], dict[str, float], dict[int, str]),
        *(dict[Colour, int], Folder, Address, Order, uuid.UUID, decimal.Decimal, Path),
        *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta),
        Annotated[int, Meta(gt=3, multiple_of=5)],
        Annotated[str, Meta(min_length=2, max_length=3)],
        Annotated[list[int], Meta(min_length=2)],
        Annotated[dict[str, int], Meta(min_length=1)],
    ],
    ids=str,
)
def test_arguments_and_results_fit_their_type(kind):
    async def echo(value: kind) -> kind: ...

    assert_every_call_completes(tool(echo))


@pytest.mark.parametrize(
    "field",
    [
        {"const": 3},
        {"type": ["integer", "null"], "minimum": 0.5},
        {"allOf": [{"type": "integer"}, {"minimum": 3}]},
        {"type": "object", "required": ["anything"]},
        {"type": "string", "format": "email"},
        {"$ref": "#/definitions/size"},
        {"type": "array", "items": {"$ref": "#"}},
    ],
    ids=str,
)
def test_arguments_fit_a_schema_that_was_written_by_hand(field):
    async def body(arguments): ...

    schema = {"type": "object", "properties": {"it": field}, "required": ["it"]}
    assert_every_call_completes(Tool.dynamic("t", schema | {"definitions": {"size": {"enum": [1, 2]}}}, body))
