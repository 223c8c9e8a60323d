import pytest

from terzetto.stores import MemoryStore
from tests.engine.stores import office


@pytest.fixture(params=["sqlite", "postgres"])
def new_address(request, tmp_path_factory):
    """Gives the path or DSN of an empty store that processes can share."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_server").new_dsn
    return lambda: str(tmp_path_factory.mktemp("store") / "store.db")


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def make_store(request, tmp_path):
    """Each call gives a store on the same data, as another process would have."""
    if request.param == "memory":
        memory = MemoryStore()

        def same_store(lease=memory.lease):
            memory.lease = lease
            return memory

        return same_store
    is_file = request.param == "sqlite"
    address = str(tmp_path / "store.db") if is_file else request.getfixturevalue("postgres_dsn")
    return lambda **options: office.store_at(address, **options)


@pytest.fixture
def effects(tmp_path):
    return office.Effects(tmp_path / "effects")
