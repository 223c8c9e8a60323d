"""What a deleted conversation leaves in SQLite's files."""

import contextlib
import sqlite3
import subprocess

from terzetto import Agent, open_engine
from terzetto.stores import SQLiteStore
from terzetto.testing import ScriptedModel


def files_with(word, directory):
    # In this process, closing one of them would drop SQLite's locks.
    return subprocess.run(["grep", "-rl", word, directory], capture_output=True, check=False).stdout.split()


async def test_nothing_is_left_while_others_keep_the_database_open(tmp_path):
    path = tmp_path / "chats.db"
    async with open_engine(ScriptedModel(otherwise="Noted."), store=SQLiteStore(path)) as engine:
        for name in ("Lovelace", "Hopper") * 3:
            await engine.run(Agent("m"), f"I am {name}. " * 1000, conversation=name, labels={"user": name})
        await engine.send("Lovelace", input="Lovelace again.")
        assert await SQLiteStore(path).delete("Lovelace")
        assert not files_with("Lovelace", tmp_path)
        assert files_with("Hopper", tmp_path)


async def test_erasing_leaves_no_copy_of_a_row_that_moved(tmp_path):
    store = SQLiteStore(tmp_path / "chats.db")
    async with open_engine(ScriptedModel(otherwise="Noted."), store=store) as engine:
        await engine.run(Agent("m"), "I am Hopper.", labels={"user": "Hopper"})
        await engine.run(Agent("m"), "I am Lovelace.", labels={"user": "Lovelace"})
        # Stands in for the copies that rows leave in free space when pages split and merge.
        with contextlib.closing(sqlite3.connect(store.path)) as other, other:
            other.execute("PRAGMA secure_delete = OFF")
            other.execute("CREATE TABLE past (text)")
            other.execute("INSERT INTO past VALUES (?)", ("Lovelace" * 9999,))
            other.execute("DROP TABLE past")
        assert await store.erase(labels={"user": "Lovelace"}) == 1
        assert not files_with("Lovelace", tmp_path)
        assert (await engine.load((await store.list())[0].id)).items[0].text == "I am Hopper."
