"""What a deleted conversation leaves in SQLite's files."""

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
