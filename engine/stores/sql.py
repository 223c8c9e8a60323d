"""The `Store` interface on top of the tables. A database adds only how to run a transaction."""

from __future__ import annotations

import abc
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn, Self, TypeVar

import trio

from ..protocol.entries import Status
from ..protocol.errors import UsageError
from ..protocol.store import Change, Outcome, Record, Stored, StoredStatus, Summary
from .names import check_labels, check_name
from .tables import Tables

T = TypeVar("T")

DEFAULT_LEASE = 15.0
_STATUSES = ("running", *typing.get_args(Status))


class SQLStore(abc.ABC):
    def __init__(self, lease: float, threads: int) -> None:
        if not 0 < lease < math.inf:
            raise UsageError(f"a lease is a positive number of seconds, not {lease!r}")
        self.lease = lease
        self._threads = trio.CapacityLimiter(threads)
        self._users = 0

    @abc.abstractmethod
    def _transact(self, work: Callable[[Tables], T], writes: bool) -> T:
        """Do the work in a transaction, connecting if need be. Blocks, and raises only `StoreError`."""

    @abc.abstractmethod
    def _disconnect(self) -> None: ...

    @abc.abstractmethod
    async def watch(self, notify: Callable[[str], None]) -> NoReturn: ...

    async def _block(self, work: Callable[[], T]) -> T:
        return await trio.to_thread.run_sync(work, limiter=self._threads, thread_name="terzetto store")

    async def _do(self, work: Callable[[Tables], T], *, writes: bool) -> T:
        async with self:
            return await self._block(lambda: self._transact(work, writes))

    async def __aenter__(self) -> Self:
        self._users += 1
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._users -= 1
        if not self._users:
            with trio.CancelScope(shield=True):
                await self._block(self._disconnect)

    async def commit(self, changes: Sequence[Change]) -> Sequence[Outcome]:
        return await self._do(lambda tables: tables.commit(changes, self.lease), writes=True)

    async def read(
        self, id: str, *, route: str | None = None, first_record: int = 0, first_letter: int = 0
    ) -> Stored:
        check_name(id)
        return await self._do(lambda tables: tables.read(id, route, first_record, first_letter), writes=False)

    async def tails(self, positions: Sequence[tuple[str, int]]) -> Sequence[Sequence[Record]]:
        return await self._do(lambda tables: tables.tails(positions), writes=False)

    async def post(self, id: str, number: int, letter: bytes) -> None:
        await self._do(lambda tables: self._post(tables, id, number, letter), writes=True)

    def _post(self, tables: Tables, id: str, number: int, letter: bytes) -> None:
        tables.post(id, number, letter)

    async def list(
        self,
        *,
        id: str | None = None,
        status: StoredStatus | None = None,
        labels: Mapping[str, str] | None = None,
        parent: str | None = None,
        limit: int | None = None,
    ) -> Sequence[Summary]:
        """The conversations that match all that is given, most recently updated first."""
        if status not in (None, *_STATUSES):
            raise UsageError(f"a status is one of {', '.join(_STATUSES)}, not {status!r}")
        if limit is not None and limit < 0:
            raise UsageError(f"a limit cannot be negative, as {limit} is")
        for name in (id, parent):
            if name is not None:
                check_name(name)
        check_labels(wanted := labels or {})
        return await self._do(
            lambda tables: tables.summaries(id, status, wanted, parent, limit), writes=False
        )

    async def delete(self, id: str) -> bool:
        """Delete a conversation and all that descend from it. False if there was none.

        A run that holds one of them fails with `LeaseLost`.
        """
        check_name(id)
        return await self._do(lambda tables: tables.delete(id), writes=True)

    async def erase(self, *, labels: Mapping[str, str]) -> int:
        """Delete all that have these labels, and what descends from them. Gives how many had them."""
        if not labels:
            raise UsageError('erase needs labels, such as {"customer": "17"}: none would match everything')
        check_labels(labels)

        def delete_all(tables: Tables) -> int:
            ids = sorted(each.id for each in tables.summaries(None, None, labels, None, None))
            for id in ids:
                tables.delete(id)
            return len(ids)

        return await self._do(delete_all, writes=True)
