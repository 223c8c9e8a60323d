"""The tables, and all that is done to them, in SQL that SQLite and PostgreSQL both speak.

Everything here blocks, and runs inside a transaction that the store has begun. A commit costs the
same few statements however many conversations it changes: lock their rows, decide in Python, write.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from attrs import astuple, define, fields, frozen

from ..protocol.errors import (
    Busy,
    InvalidJournal,
    LeaseLost,
    UnknownConversation,
    UnsupportedVersion,
)
from ..protocol.store import Acquire, Append, Change, Outcome, Record, Stored, StoredStatus, Summary

T = TypeVar("T")

SCHEMA_VERSION = 1
_ROWS_PER_STATEMENT = 250
_SCHEMA = """
CREATE TABLE terzetto_schema (version INTEGER NOT NULL);
CREATE TABLE terzetto_conversations (
    id TEXT PRIMARY KEY, parent TEXT,
    created_at DOUBLE PRECISION NOT NULL, updated_at DOUBLE PRECISION NOT NULL, status TEXT NOT NULL,
    fence BIGINT NOT NULL, held_until DOUBLE PRECISION NOT NULL,
    length BIGINT NOT NULL, posted BIGINT NOT NULL, taken BIGINT NOT NULL);
CREATE INDEX terzetto_children ON terzetto_conversations (parent) WHERE parent IS NOT NULL;
CREATE TABLE terzetto_records (
    id TEXT NOT NULL, position BIGINT NOT NULL, route TEXT NOT NULL, record {bytes} NOT NULL,
    PRIMARY KEY (id, position));
CREATE TABLE terzetto_letters (
    id TEXT NOT NULL, number BIGINT NOT NULL, letter {bytes} NOT NULL, PRIMARY KEY (id, number));
CREATE TABLE terzetto_labels (
    id TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (id, name));
CREATE INDEX terzetto_labelled ON terzetto_labels (name, value)
"""


@frozen
class Dialect:
    """Where the databases differ.

    Attributes:
        now: A query for Unix time. Leases go by the database's clock, which all their holders share.
        has_schema: A query that gives a row if the tables exist.
        locking: What makes a SELECT lock its rows.
    """

    bytes_type: str
    now: str
    has_schema: str
    locking: str = ""


@define
class Row:
    id: str
    parent: str | None
    created_at: float
    updated_at: float
    status: StoredStatus = "running"
    fence: int = 0
    held_until: float = 0.0
    length: int = 0
    posted: int = 0
    taken: int = 0

    @property
    def is_blank(self) -> bool:
        return not (self.length or self.posted or self.held_until)

    @property
    def is_sound(self) -> bool:
        """SQLite keeps whatever it is given, in any column."""
        counts = (self.fence, self.length, self.posted, self.taken)
        return (
            all(type(count) is int and 0 <= count < 2**62 for count in counts)
            and type(self.created_at) is type(self.updated_at) is type(self.held_until) is float
            and self.taken <= self.posted
        )

    def checked(self) -> Row:
        if not self.is_sound:
            raise _damaged(self.id)
        return self


_COLUMNS = ", ".join(column.name for column in fields(Row))
_OVERWRITE = "ON CONFLICT (id) DO UPDATE SET " + ", ".join(
    f"{column.name} = excluded.{column.name}" for column in fields(Row)[3:]
)


class Tables:
    """One transaction. `execute` takes SQL with `?` for its parameters, and gives all the rows."""

    def __init__(self, execute: Callable[[str, Sequence[Any]], list[Any]], dialect: Dialect) -> None:
        self.execute = execute
        self._dialect = dialect

    def prepare(self) -> None:
        if not self.execute(self._dialect.has_schema, ()):
            for statement in _SCHEMA.format(bytes=self._dialect.bytes_type).split(";"):
                self.execute(statement, ())
            self._insert("schema", [(SCHEMA_VERSION,)])
        [(version,)] = self.execute("SELECT max(version) FROM terzetto_schema", ())
        if version != SCHEMA_VERSION:
            raise UnsupportedVersion(version, SCHEMA_VERSION, "the database")

    def commit(self, changes: Sequence[Change], lease: float) -> list[Outcome]:
        now = self._now()
        new = {it.id: Row(it.id, it.parent, now, now) for it in changes if type(it) is Acquire and it.create}
        self._save([new[id] for id in sorted(new)], "ON CONFLICT DO NOTHING")
        rows = self._lock([change.id for change in changes])
        damaged = {id: rows.pop(id) for id, row in list(rows.items()) if not row.is_sound}
        now = self._now()  # The locks may have taken a while.
        records: list[tuple[str, int, str, bytes]] = []
        appended: set[str] = set()
        outcomes: list[Outcome] = []
        for change in changes:
            row = rows.get(change.id)
            if change.id in damaged:
                outcomes.append(_damaged(change.id))
            elif isinstance(change, Acquire):
                if change.id in appended:  # It must be given what this very commit has added.
                    self._insert("records", records)
                    records = []
                outcomes.append(_or_damage(self._acquire, change, row, now, lease))
            elif isinstance(change, Append):
                outcomes.append(_or_damage(self._append, change, row, now, lease, records))
                appended.add(change.id)
            else:
                if row and row.fence == change.fence:
                    row.held_until = 0.0
                outcomes.append(None)
        self._insert("records", records)
        for change, outcome in zip(changes, outcomes, strict=True):
            if isinstance(outcome, InvalidJournal) and change.id not in appended:
                rows.pop(change.id, None)  # However blank its row looks, it is left as it is.
        self._save(list(rows.values()))
        self._erase([row.id for row in rows.values() if row.is_blank])
        return outcomes

    def _acquire(self, change: Acquire, row: Row | None, now: float, lease: float) -> Outcome:
        if row is None:
            return _unknown(change.id)
        if row.held_until > now:
            left = row.held_until - now
            message = f"{row.id!r} has another runner; if that has crashed, its lease lapses in {left:.1f} s"
            return Busy(message, retry_after=left)
        # Counting from the clock keeps the numbers growing when an id is deleted and used again.
        fence = max(row.fence + 1, int(now * 1e6))
        stored = Stored(self._records(row), self._letters(row), row.taken, fence, row.length)
        row.fence, row.held_until = fence, now + lease
        labels = [(row.id, *label) for label in change.labels.items()]
        self._insert("labels", labels, "ON CONFLICT (id, name) DO UPDATE SET value = excluded.value")
        return stored

    def _append(self, change: Append, row: Row | None, now: float, lease: float, into: list[Any]) -> Outcome:
        if row is None:
            return LeaseLost(f"{change.id!r} was deleted")
        if row.fence != change.fence or not row.held_until:
            return LeaseLost(f"another runner took {row.id!r} over")
        if row.length != change.position:
            return LeaseLost(
                f"{row.id!r} has {row.length} records, and its runner knows of {change.position}"
            )
        letters = self._letters(row, change.taken)
        if change.records:
            into += [(row.id, n, *record) for n, record in enumerate(change.records, row.length)]
            row.length, row.updated_at = row.length + len(change.records), now
        if change.taken > row.taken:
            row.taken = change.taken
            self.execute("DELETE FROM terzetto_letters WHERE id = ? AND number < ?", (row.id, row.taken))
        row.status = change.status or row.status
        row.held_until = 0.0 if change.is_last and not letters else now + lease
        return letters

    def read(self, id: str, route: str | None, first_record: int, first_letter: int) -> Stored:
        found = self.execute(f"SELECT {_COLUMNS} FROM terzetto_conversations WHERE id = ?", (id,))
        if not found:
            raise _unknown(id)
        row = Row(*found[0]).checked()
        records = self._records(row, route, first_record)
        return Stored(records, self._letters(row, first_letter), row.taken, row.fence, row.length)

    def tails(self, positions: Sequence[tuple[str, int]]) -> list[list[Record]]:
        ids = [id for id, _ in positions]
        rows = {
            row[0]: Row(*row) for row in self._for_ids(f"SELECT {_COLUMNS} FROM terzetto_conversations", ids)
        }
        return [self._records(rows[id], first=first) if id in rows else [] for id, first in positions]

    def post(self, id: str, number: int, letter: bytes) -> None:
        row = self._lock([id]).get(id)
        if row is None:
            raise _unknown(id)
        if number != row.checked().posted:
            raise Busy(f"another letter reached {id!r} first")
        row.posted, row.updated_at = number + 1, self._now()
        self._insert("letters", [(id, number, letter)])
        self._save([row])

    def inboxes(self) -> set[tuple[str, int]]:
        """The conversations that have letters, each with the number of its latest."""
        return set(self.execute("SELECT id, max(number) FROM terzetto_letters GROUP BY id", ()))

    def summaries(
        self,
        id: str | None,
        status: str | None,
        labels: Mapping[str, str],
        parent: str | None,
        limit: int | None,
    ) -> list[Summary]:
        query, values = f"SELECT {_COLUMNS} FROM terzetto_conversations WHERE TRUE", list[Any]()
        for column, value in (("id", id), ("status", status), ("parent", parent)):
            if value is not None:
                query += f" AND {column} = ?"
                values.append(value)
        for label in labels.items():
            query += " AND id IN (SELECT id FROM terzetto_labels WHERE name = ? AND value = ?)"
            values += label
        query += " ORDER BY updated_at DESC, id"
        if limit is not None:
            query += " LIMIT ?"
            values.append(limit)
        rows = [Row(*row).checked() for row in self.execute(query, values)]
        labelled: dict[str, dict[str, str]] = {row.id: {} for row in rows}
        for id, name, value in self._for_ids("SELECT id, name, value FROM terzetto_labels", list(labelled)):
            labelled[id][name] = value
        now = self._now()
        return [
            Summary(
                row.id,
                row.status,
                labelled[row.id],
                row.parent,
                row.held_until > now,
                row.posted - row.taken,
                row.created_at,
                row.updated_at,
            )
            for row in rows
        ]

    def delete(self, id: str) -> bool:
        family = self.execute(
            "WITH RECURSIVE family (id) AS (SELECT CAST(? AS TEXT) UNION SELECT child.id"
            " FROM terzetto_conversations child JOIN family ON child.parent = family.id)"
            " SELECT id FROM family",
            (id,),
        )
        rows = self._lock([member for (member,) in family])
        self._erase(list(rows))
        return id in rows

    def _now(self) -> float:
        return float(self.execute(self._dialect.now, ())[0][0])

    def _lock(self, ids: list[str]) -> dict[str, Row]:
        """Always in one order, so that two commits cannot deadlock."""
        query = f"SELECT {_COLUMNS} FROM terzetto_conversations"
        return {row[0]: Row(*row) for row in self._for_ids(query, sorted(set(ids)), self._dialect.locking)}

    def _records(self, row: Row, route: str | None = None, first: int = 0) -> list[Record]:
        if not (row.fence or row.length):  # It has only just been created.
            return []
        query = "SELECT {} FROM terzetto_records WHERE id = ? AND position >= ? {} ORDER BY position"
        if route is not None:
            return self.execute(query.format("route, record", "AND route = ?"), (row.id, first, route))
        found = self.execute(query.format("route, record", ""), (row.id, first))
        if len(found) != max(row.length - first, 0):
            positions = {position for (position,) in self.execute(query.format("position", ""), (row.id, 0))}
            gap = next(n for n in itertools.count() if n not in positions or n == row.length)
            raise InvalidJournal(
                f"{row.id!r} should have {row.length} records, and has {len(positions)}: see position {gap}"
            )
        return found

    def _letters(self, row: Row, first: int = 0) -> list[bytes]:
        first = max(first, row.taken)
        if first >= row.posted:
            return []
        query = "SELECT letter FROM terzetto_letters WHERE id = ? AND number >= ? ORDER BY number"
        letters = [letter for (letter,) in self.execute(query, (row.id, first))]
        if first + len(letters) != row.posted:
            raise InvalidJournal(f"{row.id!r} has {len(letters)} of its {row.posted - first} unread letters")
        return letters

    def _save(self, rows: list[Row], on_conflict: str = _OVERWRITE) -> None:
        self._insert("conversations", [astuple(row, recurse=False) for row in rows], on_conflict)

    def _erase(self, ids: list[str]) -> None:
        for table in ("records", "letters", "labels", "conversations"):
            self._for_ids(f"DELETE FROM terzetto_{table}", ids)

    def _insert(self, table: str, rows: Sequence[tuple[Any, ...]], on_conflict: str = "") -> None:
        # Not `executemany`: sqlite3 hands the GIL over for each row, and waits to get it back.
        for chunk in _chunks(rows):
            values = ",".join([_marks(len(chunk[0]))] * len(chunk))
            flat = list(itertools.chain.from_iterable(chunk))
            self.execute(f"INSERT INTO terzetto_{table} VALUES {values} {on_conflict}", flat)

    def _for_ids(self, statement: str, ids: list[str], suffix: str = "") -> list[Any]:
        found = []
        for chunk in _chunks(ids):
            found += self.execute(f"{statement} WHERE id IN {_marks(len(chunk))} {suffix}", chunk)
        return found


def _or_damage(make: Callable[..., Outcome], *arguments: object) -> Outcome:
    """One damaged conversation must not fail a commit that others share. It is found before any write."""
    try:
        return make(*arguments)
    except InvalidJournal as error:
        return error


def _chunks(rows: Sequence[T]) -> Iterator[Sequence[T]]:
    return (rows[start : start + _ROWS_PER_STATEMENT] for start in range(0, len(rows), _ROWS_PER_STATEMENT))


def _marks(count: int) -> str:
    return f"({','.join('?' * count)})"


def _damaged(id: str) -> InvalidJournal:
    return InvalidJournal(f"the row of {id!r} in terzetto_conversations is damaged")


def _unknown(id: str) -> UnknownConversation:
    return UnknownConversation(f"the store has no conversation {id!r}")
