"""Stores on SQLite: in a file that processes on one machine can share, or in memory."""

from __future__ import annotations

import abc
import contextlib
import os
import sqlite3
import time
import weakref
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import NoReturn, TypeVar

import trio

from ..protocol.errors import StoreError
from .sql import DEFAULT_LEASE, SQLStore
from .tables import Dialect, Tables

T = TypeVar("T")

_LOCK_TIMEOUT = 30.0
_DIALECT = Dialect(
    bytes_type="BLOB",
    now="SELECT (julianday('now') - 2440587.5) * 86400",
    has_schema="SELECT 1 FROM sqlite_master WHERE name = 'terzetto_schema'",
)


class _SQLite(SQLStore):
    _poll: float  # The seconds between looks for letters that others have posted.

    def __init__(self, lease: float) -> None:
        super().__init__(lease, threads=1)
        self._connection: sqlite3.Connection | None = None
        self._posted = trio.Event()

    @abc.abstractmethod
    def _connect(self) -> sqlite3.Connection: ...

    def _transact(self, work: Callable[[Tables], T], writes: bool) -> T:
        try:
            self._connection = self._connection or self._connect()
            return _in_transaction(self._connection, work, writes)
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"{self!r} failed: {error}") from error

    async def post(self, id: str, number: int, letter: bytes) -> None:
        await super().post(id, number, letter)
        self._posted.set()
        self._posted = trio.Event()

    async def watch(self, notify: Callable[[str], None]) -> NoReturn:
        known: set[tuple[str, int]] = set()
        while True:
            posted = self._posted
            inboxes = await self._do(Tables.inboxes, writes=False)
            for id, _ in inboxes - known:
                notify(id)
            known = inboxes
            with trio.move_on_after(self._poll):
                await posted.wait()


class SQLiteStore(_SQLite):
    """Conversations in a file, which is created on first use and readable by its owner only.

    Args:
        lease: The seconds after which the conversation of a crashed process can be taken over.
    """

    _poll = 0.1

    def __init__(self, path: str | os.PathLike[str], *, lease: float = DEFAULT_LEASE) -> None:
        super().__init__(lease)
        self.path = Path(path).expanduser().absolute()

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self.path)!r})"

    async def delete(self, id: str) -> bool:
        """As for any store, and its rows are overwritten in the database's files."""
        return await self._without_trace(super().delete(id), rewrite=False)

    async def erase(self, *, labels: Mapping[str, str]) -> int:
        """As for any store, and then the file is rewritten, so that not a byte of them is left."""
        return await self._without_trace(super().erase(labels=labels), rewrite=True)

    async def _without_trace(self, deletion: Awaitable[T], *, rewrite: bool) -> T:
        async with self:
            outcome = await deletion
            with trio.CancelScope(shield=True):
                await self._block(lambda: self._scrub(rewrite))
        return outcome

    def _scrub(self, rewrite: bool) -> None:
        """`secure_delete` misses the log's earlier pages, and the copies left by rows that moved."""
        assert self._connection
        try:
            if rewrite:
                self._connection.execute("VACUUM")
            deadline = time.monotonic() + _LOCK_TIMEOUT
            # SQLite waits for readers, but not for another process's checkpoint.
            while self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError("another program holds a transaction open")
                time.sleep(0.01)
        except sqlite3.Error as error:
            raise StoreError(
                f"the rows are deleted, but can still be read from the files of {self!r} ({error}): try again"
            ) from error

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Closing a database that exists would drop the locks that this process holds on it.
        with contextlib.suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)
        if self.path.is_file() and not self.path.stat().st_size:
            self.path.chmod(0o600)
        connection = sqlite3.connect(
            self.path, timeout=_LOCK_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        try:
            _use_wal(connection)
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
            _in_transaction(connection, Tables.prepare, writes=True)
        except BaseException:
            connection.close()
            raise
        return connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


class MemoryStore(_SQLite):
    """Conversations that last as long as this object. It uses no thread, so it suits a mock clock."""

    _poll = float("inf")

    def __init__(self, *, lease: float = DEFAULT_LEASE) -> None:
        super().__init__(lease)

    def __repr__(self) -> str:
        return "MemoryStore()"

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        weakref.finalize(self, connection.close)
        _in_transaction(connection, Tables.prepare, writes=True)
        return connection

    def _disconnect(self) -> None:
        """The connection is the data, so it stays."""

    async def _block(self, work: Callable[[], T]) -> T:
        await trio.lowlevel.checkpoint()
        return work()


def _in_transaction(connection: sqlite3.Connection, work: Callable[[Tables], T], writes: bool) -> T:
    with connection:
        connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        return work(Tables(lambda sql, values: connection.execute(sql, values).fetchall(), _DIALECT))


def _use_wal(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for this lock, so of two processes that create one file, one must try again."""
    deadline = time.monotonic() + _LOCK_TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
