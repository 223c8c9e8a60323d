import functools

import pytest

from terzetto.stores import MemoryStore, PostgresStore, SQLiteStore


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def make_store(request, tmp_path):
    """Each call gives a store on the same data, as another process would have."""
    if request.param == "memory":
        made = []
        return lambda **options: made[0] if made else made.append(MemoryStore(**options)) or made[0]
    if request.param == "sqlite":
        return functools.partial(SQLiteStore, tmp_path / "store.db")
    return functools.partial(PostgresStore, request.getfixturevalue("postgres_dsn"))
