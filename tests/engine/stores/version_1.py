"""A conversation in version 1 of the format, which every later release must resume.

`python -m tests.engine.stores.version_1` writes its files anew, and prints the approval's id and signature,
which the test spells out as a client would hold them. Once that version is released, never run it.
"""

import contextlib
import sqlite3
import tempfile
from pathlib import Path

import trio
from attrs import frozen

from terzetto import Agent, Context, Image, Message, Reasoning, Text, open_engine, tool
from terzetto.protocol.items import Native
from terzetto.stores import SQLiteStore
from terzetto.testing import ScriptedModel, call

JSON, SQL, ENTRIES = (Path(__file__).with_suffix(suffix) for suffix in (".json", ".sql", ".entries"))
ID, SECRET = "trip", "published with the tests"


@frozen
class Quote:
    kroner: int


@tool
async def look(ctx: Context[list], city: str) -> str:
    """Look a city up."""
    ctx.context.append(f"look {city}")
    await trio.lowlevel.checkpoint()
    return f"{city} is wet"


@tool(require_approval=True)
async def book(ctx: Context[list], hotel: str, nights: int = 2) -> str:
    """Book a room."""
    ctx.context.append(f"book {hotel} {nights}")
    return "booked"


@tool(lifecycle="human")
async def ask(question: str) -> str | None:
    """Ask the traveller."""
    return None


@tool(lifecycle="manual")
async def locate() -> str:
    """Runs on the traveller's phone."""
    raise NotImplementedError


@tool(lifecycle="deferred")
async def quote(ctx: Context[list]) -> Quote:
    """Answered by a webhook."""
    ctx.context.append("quote")
    return ctx.defer("quote-1")


booker = Agent("booker", name="booker", tools=[look, book, ask, locate, quote])
organiser = Agent("organiser", name="organiser", tools=[booker.as_tool(lifecycle="sync")])
planner = Agent("planner", name="planner", tools=[look, organiser.as_tool(lifecycle="sync")])


async def record(path):
    thought = Reasoning("They like rain.", Native("messages", {"signature": "c2lnbmVk"}, "planner"))
    scripts = {
        "planner": ["Hei!", [thought, call("look", city="Tromsø"), call("organiser", prompt="Arrange it.")]],
        "organiser": [call("booker", prompt="Find a room.")],
        "booker": [
            call("look", city="Bergen"),
            [call("book", hotel="Bryggen"), call("ask", question="Sea view?"), call("locate"), call("quote")],
        ],
    }
    async with open_engine(ScriptedModel(by_model=scripts), store=SQLiteStore(path), secret=SECRET) as engine:
        greeting = Message("user", (Text("Hello."), Image.from_bytes(b"\x89PNG", "image/png")))
        await engine.run(planner, [greeting], conversation=ID, labels={"user": "ada"})
        result = await engine.run(planner, "A week in Norway.", conversation=ID, key="week", context=[])
        await engine.send(ID, input="And a ferry.")
    return result.conversation


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        conversation = trio.run(record, Path(folder, "db"))
        print(conversation.pending[0].id, conversation.pending[0].signature)
        JSON.write_text(conversation.to_json() + "\n", encoding="utf-8")
        with contextlib.closing(sqlite3.connect(Path(folder, "db"))) as connection:
            SQL.write_text("\n".join(connection.iterdump()) + "\n", encoding="utf-8")
