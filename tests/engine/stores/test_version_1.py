"""What version 1 of the format wrote is read, and resumed to the end."""

import contextlib
import json
import sqlite3
import typing

import pytest

from terzetto import Answer, Conversation, Reasoning, open_engine
from terzetto.protocol import records
from terzetto.protocol.entries import Entry
from terzetto.stores import SQLiteStore
from terzetto.testing import ScriptedModel
from tests.engine.stores import version_1
from tests.scenes import outputs


@pytest.mark.parametrize("source", ["json", "sql"])
async def test_a_conversation_paused_two_levels_down_resumes(source, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.executescript(version_1.SQL.read_text(encoding="utf-8"))
    store = SQLiteStore(tmp_path / "db") if source == "sql" else None
    model, done = ScriptedModel(otherwise=lambda request: f"{request.settings.model} is done"), []
    async with open_engine(model, store=store, secret=version_1.SECRET) as engine:
        if store:
            [summary] = await store.list(status="paused", labels={"user": "ada"})
            conversation = await engine.load(summary.id)
        else:
            conversation = Conversation.from_json(version_1.JSON.read_bytes(), secret=version_1.SECRET)
        approval, human, manual, deferred = conversation.pending
        assert (approval.path, deferred.task_id) == (("organiser", "booker"), "quote-1")
        answers = [
            Answer.approve(
                "trip:8.1-3.0-7.0.approval", signature="ttrnuaUgjiHCWArfz4gfrfgxNrkItWtKSQO_qzKdoqQ"
            ),
            human.resolve("Yes."),
            manual.resolve("Oslo"),
            Answer.resolve("quote-1", {"kroner": 900}),
        ]
        options = {"conversation": conversation, "answers": answers, "key": "week", "context": done}
        result = await engine.run(version_1.planner, "A week in Norway.", **options)

    assert (result.status, result.text, done) == ("complete", "planner is done", ["book Bryggen 2"])
    booker, _, planner = [request.items for request in model.requests]
    assert outputs(booker)[:4] == ["Bergen is wet", "booked", "Yes.", "Oslo"]
    assert '{"kroner":900}' in booker[-1].text
    assert outputs(planner) == ["Tromsø is wet", "organiser is done"]
    assert [item.native.data for item in planner if isinstance(item, Reasoning)] == [
        {"signature": "c2lnbmVk"}
    ]
    said = [item.text for item in planner if getattr(item, "role", None) == "user"]
    assert said == ["Hello.", "A week in Norway.", *(["And a ferry."] if store else [])]
    assert result.conversation.usage.requests == 8


def test_every_kind_of_entry_is_read_with_all_its_fields():
    written = [json.loads(line) for line in version_1.ENTRIES.read_text().splitlines()]
    entries = records.from_data(written, "samples")
    assert list(map(records.to_data, entries)) == written
    assert set(map(type, entries)) == set(typing.get_args(Entry))
