"""Where conversations are kept. Give one to `open_engine(store=...)`."""

from ..protocol.store import Store, Summary
from .postgres import PostgresStore
from .sqlite import MemoryStore, SQLiteStore

__all__ = ["MemoryStore", "PostgresStore", "SQLiteStore", "Store", "Summary"]
