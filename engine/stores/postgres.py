"""A store on PostgreSQL. psycopg's async side needs asyncio, so its blocking side runs in threads."""

from __future__ import annotations

import contextlib
import queue
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import trio

from ..extras import require
from ..protocol.errors import StoreError, UsageError
from .sql import DEFAULT_LEASE, SQLStore
from .tables import Dialect, Tables

if TYPE_CHECKING:
    from psycopg import Connection

T = TypeVar("T")

_CHANNEL = "terzetto_letters"
_SCHEMA_LOCK = int.from_bytes(b"terzetto")
_DIALECT = Dialect(
    bytes_type="BYTEA",
    now="SELECT extract(epoch FROM clock_timestamp())",
    has_schema="SELECT 1 FROM pg_tables WHERE tablename = 'terzetto_schema'"
    " AND schemaname = ANY (current_schemas(false))",
    locking='ORDER BY id COLLATE "C" FOR UPDATE',
)
# A thread cannot be cancelled, so a server that has gone silent must be noticed. The DSN overrides these.
_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
# Nor may a process that froze in mid-transaction keep its conversations from the others.
_WRITE = (
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    " SET LOCAL lock_timeout = '30s'; SET LOCAL idle_in_transaction_session_timeout = '20s'"
)
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"


class PostgresStore(SQLStore):
    """Conversations in tables named `terzetto_*`, which are created on first use.

    Args:
        dsn: A libpq connection string or URL. It appears in no repr or error.
        lease: The seconds after which the conversation of a crashed process can be taken over.
        connections: The most that are used for queries. Each engine holds one more, to listen on.
    """

    def __init__(self, dsn: str, *, lease: float = DEFAULT_LEASE, connections: int = 4) -> None:
        super().__init__(lease, threads=connections)
        self._psycopg = require("psycopg", extra="postgres")
        try:
            self._options = _TIMEOUTS | self._psycopg.conninfo.conninfo_to_dict(dsn)
        except self._psycopg.Error:
            # psycopg's message quotes the text, which may hold a password.
            raise UsageError("the DSN is neither a postgresql:// URL nor key=value pairs") from None
        self._idle: queue.SimpleQueue[Connection] = queue.SimpleQueue()
        self._is_prepared = False

    def __repr__(self) -> str:
        return f"<PostgresStore of database {self._options.get('dbname', '(default)')}>"

    @contextlib.contextmanager
    def _typed_errors(self) -> Iterator[None]:
        try:
            yield
        except self._psycopg.Error as error:
            raise StoreError(f"{self!r} failed: {error}") from error

    def _connect(self, statement: str) -> Connection:
        # Statements vary with the size of a commit, so preparing them would only fill the server's memory.
        connection: Connection = self._psycopg.connect(
            autocommit=True, prepare_threshold=None, **self._options
        )
        try:
            connection.execute(statement)
        except BaseException:
            connection.close()
            raise
        return connection

    def _begin(self, statement: str) -> Connection:
        """A connection in a transaction. Idle ones that the server has dropped are passed over."""
        for connection in self._take_idle():
            try:
                connection.execute(statement)
                return connection
            except self._psycopg.Error:
                connection.close()
        return self._connect(statement)

    def _take_idle(self) -> Iterator[Connection]:
        with contextlib.suppress(queue.Empty):
            while True:
                yield self._idle.get_nowait()

    def _transact(self, work: Callable[[Tables], T], writes: bool) -> T:
        with self._typed_errors():
            if not self._is_prepared:
                self._in_transaction(
                    Tables.prepare, f"{_WRITE}; SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})"
                )
                self._is_prepared = True
            return self._in_transaction(work, _WRITE if writes else _READ)

    def _in_transaction(self, work: Callable[[Tables], T], begin: str) -> T:
        connection = self._begin(begin)

        def execute(sql: str, values: Sequence[Any]) -> list[Any]:
            cursor = connection.execute(sql.replace("?", "%s"), values)
            return cursor.fetchall() if cursor.description else []

        try:
            result = work(Tables(execute, _DIALECT))
            connection.commit()
            return result
        finally:
            with contextlib.suppress(self._psycopg.Error):
                connection.rollback()
            self._idle.put(connection)

    def _disconnect(self) -> None:
        for connection in self._take_idle():
            connection.close()

    def _post(self, tables: Tables, id: str, number: int, letter: bytes) -> None:
        tables.execute("SELECT pg_notify(?, ?)", (_CHANNEL, id))
        super()._post(tables, id, number, letter)

    async def watch(self, notify: Callable[[str], None]) -> NoReturn:
        with self._typed_errors():
            listener = await self._block(lambda: self._connect(f"LISTEN {_CHANNEL}"))
            with contextlib.closing(listener):
                for id, _ in await self._do(Tables.inboxes, writes=False):
                    notify(id)
                while True:
                    for notice in listener.notifies(timeout=0):
                        notify(notice.payload)
                    await trio.lowlevel.wait_readable(listener.fileno())
