"""Stores that fill up, go away or are damaged, and crashes between any two records."""

import contextlib
import resource
import sqlite3
import stat

import pytest
import trio

from terzetto import (
    Agent,
    InvalidJournal,
    StoreError,
    UnsupportedVersion,
    UsageError,
    open_engine,
    tool,
)
from terzetto.protocol import records
from terzetto.protocol.entries import Finished, Started
from terzetto.protocol.store import Acquire, Append
from terzetto.stores import MemoryStore, PostgresStore, SQLiteStore
from terzetto.testing import ScriptedModel, call
from tests.engine.stores import office
from tests.postgres import running_server


async def fails_before_the_body_and_resumes(store, break_store, mend_store):
    ran = []

    @tool
    async def act(step: int) -> str:
        """Act."""
        ran.append(step)
        return "acted"

    async def then_it_breaks(request):
        await trio.to_thread.run_sync(break_store)
        return call("act", step=2)

    agent, model = (
        Agent("m", tools=[act]),
        ScriptedModel(call("act", step=1), then_it_breaks, call("act", step=2), "done"),
    )
    async with open_engine(model, store=store) as engine:
        try:
            with pytest.raises(StoreError) as raised:
                await engine.run(agent, "Go.", conversation="c")
        finally:
            await trio.to_thread.run_sync(mend_store)
        assert (ran, raised.value.result.status) == ([1], "failed")
        assert (await engine.run(agent, conversation="c")).text == "done"
    assert ran == [1, 2]


async def test_a_full_disk_fails_the_run_before_a_body_starts(tmp_path):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / "db-wal").stat().st_size, usual[1]))

    await fails_before_the_body_and_resumes(
        SQLiteStore(tmp_path / "db"), fill, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    )


async def test_a_lost_database_fails_the_run_before_a_body_starts():
    with running_server() as server:
        await fails_before_the_body_and_resumes(PostgresStore(server.new_dsn()), server.stop, server.start)


async def test_the_value_in_a_store_error_saves_the_results_that_the_store_missed():
    class Flaky(MemoryStore):
        is_down = False

        async def commit(self, changes):
            if self.is_down:
                raise OSError("unplugged")
            return await super().commit(changes)

    @tool
    async def unplug() -> str:
        """Finish, and take the store down."""
        store.is_down = True
        return "precious"

    agent, store = Agent("m", tools=[unplug]), Flaky()
    async with open_engine(model := ScriptedModel(call("unplug"), "done"), store=store) as engine:
        with pytest.raises(StoreError, match="unplugged") as raised:
            await engine.run(agent, "Go.", conversation="c")
        store.is_down = False
        result = await engine.run(agent, conversation=raised.value.result.conversation)
        assert (await engine.load("c")).items == result.conversation.items
    assert model.requests[-1].items[-1].content == "precious"


async def run_to_the_end(store, effects):
    async with open_engine(office.model(effects), store=store) as engine:
        options = {"conversation": "c", "key": "k", "context": effects}
        result = await engine.run(office.director, "Go.", **options)
        while result.pending:
            result = await engine.run(office.director, answers=[result.pending[0].approve()], **options)
        return result


async def test_a_tree_resumes_from_every_prefix_of_its_log(tmp_path, autojump_clock):
    await run_to_the_end(whole := MemoryStore(), office.Effects(tmp_path / "whole"))
    log = (await whole.read("c")).records
    for length in range(1, len(log) + 1):
        store, effects = MemoryStore(), office.Effects(tmp_path / str(length))
        [stored] = await store.commit([Acquire("c")])
        await store.commit([Append("c", stored.fence, 0, log[:length], is_last=True)])
        before = [(route, records.read([(route, record)], "c")[0]) for route, record in log[:length]]

        result = await run_to_the_end(store, effects)

        assert (result.text, result.conversation.items[0].text) == ("director is done", "Go.")
        journals = result.conversation.journals
        started_before = {(route, entry.key) for route, entry in before if isinstance(entry, Started)}
        ran_after = [
            entry.content
            for route, journal in journals.items()
            for entry in journal
            if isinstance(entry, Finished) and (route, entry.key) not in started_before
        ]
        expected = {"stamped top": "stamp top", "stamped middle": "stamp middle"}
        expected |= {"stamped bottom": "stamp bottom", "paid ada": "pay ada 10"}
        assert effects.lines() == sorted(expected[each] for each in ran_after if each in expected)
        assert (len(journals), result.conversation.usage.tool_calls) == (3, 6)


def sql(path, script):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
        return list(connection.iterdump())


def stored_data(path):
    return [line for line in sql(path, "") if "terzetto_conversations" not in line]


LEAF = "route LIKE '%-%'"


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        (f"DELETE FROM terzetto_records WHERE {LEAF}", InvalidJournal, r"should have \d+ records"),
        ("DELETE FROM terzetto_records WHERE position = 2", InvalidJournal, "position 2"),
        (
            f"UPDATE terzetto_records SET record = CAST(replace(record, 'ada', 'eve') AS BLOB) WHERE {LEAF}",
            InvalidJournal,
            r"record \d+ of 'c:.*checksum",
        ),
        (f"UPDATE terzetto_records SET route = '9.9' WHERE {LEAF}", InvalidJournal, "of 'c:9.9'.*checksum"),
        ("UPDATE terzetto_records SET record = 'text' WHERE position = 1", InvalidJournal, "record 1 of 'c'"),
        (
            "UPDATE terzetto_records SET record = CAST('2' || substr(record, 2) AS BLOB) WHERE position = 3",
            UnsupportedVersion,
            "record 3 of 'c' has format version 2",
        ),
        ("UPDATE terzetto_conversations SET length = 0", InvalidJournal, "should have 0 records"),
        ("UPDATE terzetto_conversations SET taken = 'some'", InvalidJournal, "row of 'c'"),
        ("UPDATE terzetto_conversations SET posted = 1", InvalidJournal, "0 of its 1 unread letters"),
        ("UPDATE terzetto_schema SET version = 2", UnsupportedVersion, "database has format version 2"),
    ],
)
async def test_damage_is_named_and_nothing_runs_or_is_overwritten(tmp_path, effects, damage, error, message):
    path = tmp_path / "db"
    async with open_engine(office.model(effects), store=SQLiteStore(path)) as engine:
        [pending] = (await engine.run(office.director, "Go.", conversation="c", context=effects)).pending
    sql(path, damage)
    damaged = stored_data(path)
    async with open_engine(ScriptedModel(), store=SQLiteStore(path)) as engine:
        for _ in range(2):
            with pytest.raises(error, match=message):
                await engine.run(
                    office.director, conversation="c", answers=[pending.approve()], context=effects
                )
        with pytest.raises(error, match=message):
            await engine.load("c")
    assert stored_data(path) == damaged
    assert "pay ada 10" not in effects.lines()
    if "terzetto_schema" not in damage:
        assert await SQLiteStore(path).delete("c")


async def test_the_file_is_its_owners_alone_and_forgets_what_is_deleted(tmp_path):
    path = tmp_path / "new" / "db"
    async with open_engine(ScriptedModel("Noted."), store=(store := SQLiteStore(path))) as engine:
        await engine.run(Agent("m"), "A confession.", conversation="c")
        modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in path.parent.iterdir()}
    assert modes == {"db": 0o600, "db-wal": 0o600, "db-shm": 0o600}
    assert b"confession" in path.read_bytes()
    await store.delete("c")
    assert [b"confession" in each.read_bytes() for each in path.parent.iterdir()] == [False]


async def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text(text := "Not a database at all.\n" * 100)
    for wrong in (path, tmp_path, path / "below"):
        with pytest.raises(StoreError, match=tmp_path.name):
            await SQLiteStore(wrong).list()
    assert path.read_text() == text


async def test_a_password_stays_out_of_reprs_and_errors(postgres_server):
    store = PostgresStore(f"postgresql://postgres:hunter2@127.0.0.1:{postgres_server.port}/absent")
    with pytest.raises(StoreError, match="does not exist") as unreachable:
        await store.list()
    with pytest.raises(UsageError) as malformed:
        PostgresStore("postgres//me:hunter2")
    assert "hunter2" not in f"{store!r} {unreachable.value} {malformed.value}"
