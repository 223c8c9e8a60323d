"""The keeper: the one task through which all of an engine's runs reach its store.

While one commit is under way, whatever the runs write gathers for the next. So a thousand runs cost
few more transactions than one, and taking, renewing and giving up leases ride along with them.
"""

from __future__ import annotations

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from ..actors.tree import logger
from ..protocol.errors import StoreError
from ..protocol.store import Acquire, Change, Release, Store
from ..scopes import open_background
from .lease import Lease

_LINGER = 0.005  # How long entries that nobody waits for may wait for company.
_WATCH_RETRY_DELAY = 1.0


@asynccontextmanager
async def open_keeper(store: Store | None) -> AsyncIterator[Keeper | None]:
    if store is None:
        yield None
        return
    async with store, open_background() as nursery:
        keeper = Keeper(store)
        nursery.start_soon(keeper.serve, name="terzetto keeper")
        try:
            yield keeper
        finally:
            keeper.close()


class Keeper:
    """Get one from `open_keeper`.

    Attributes:
        held: The leases by id. There are two only until one that has lapsed finds out.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.held: dict[str, set[Lease]] = {}
        self._waiting: dict[Lease, None] = {}
        self._committed = trio.Event()  # Set once those that are waiting now have been dealt with.
        self._due = math.inf
        self._nap = trio.CancelScope()
        self._unreleased: list[Change] = []
        self._is_used = trio.Event()
        self._is_closed = False

    async def acquire(self, request: Acquire) -> Lease:
        """Raises `Busy`, `UnknownConversation` or another `StoreError`."""
        lease = Lease(self, request)
        try:
            await lease.flush()
        except BaseException:
            lease.leave()
            raise
        self._is_used.set()
        return lease

    def enqueue(self, lease: Lease) -> trio.Event:
        if not self._waiting:
            self._wake_at(trio.current_time() + _LINGER)
        self._waiting[lease] = None
        if self._is_closed:
            lease.fail(StoreError("the engine was closed while the run was still going"))
        return self._committed

    def hurry(self, lease: Lease) -> None:
        if self._due != -math.inf and lease in self._waiting:
            self._wake_at(-math.inf)

    def _wake_at(self, time: float) -> None:
        self._due = self._nap.deadline = min(self._due, time)

    @trio.lowlevel.enable_ki_protection
    async def serve(self) -> None:
        """Run until `close`. Cancellation is held off, since cancelled runs have last entries to store."""
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._watch, name="terzetto inbox watcher")
                await self._commit_until_closed()
                self._committed.set()  # Whoever comes later is failed as it comes, and must not wait.
                nursery.cancel_scope.cancel()

    def close(self) -> None:
        for lease in [*self._waiting, *self._leases()]:
            lease.leave()
        self._is_closed = True
        self._wake_at(-math.inf)

    def _leases(self) -> list[Lease]:
        return [lease for holders in self.held.values() for lease in holders]

    async def _commit_until_closed(self) -> None:
        renewal = math.inf
        while self._waiting or not self._is_closed:
            renewal = min(renewal, trio.current_time() + self.store.lease / 3) if self.held else math.inf
            self._nap = trio.CancelScope()
            self._wake_at(renewal)
            with self._nap:
                await trio.sleep_forever()
            if trio.current_time() >= renewal:
                renewal = math.inf
                for lease in self._leases():
                    lease.touch()
            await self._commit()

    async def _commit(self) -> None:
        leases, committed = self._waiting, self._committed
        self._waiting, self._committed, self._due = {}, trio.Event(), math.inf
        wanted = [(lease, change) for lease in leases for change in lease.changes()]
        unreleased, self._unreleased = self._unreleased, []
        changes = [*unreleased, *[change for _, change in wanted]]
        try:
            outcomes = await self.store.commit(changes) if changes else []
        except Exception as error:
            # With these ahead of the next commit, this engine need not wait for its own leases to lapse.
            self._unreleased = [change for change in changes if isinstance(change, Release)]
            outcomes = [None if isinstance(change, Release) else _failure(error) for change in changes]
        for (lease, change), outcome in zip(wanted, outcomes[len(unreleased) :], strict=True):
            lease.settle(change, outcome)
        committed.set()

    @trio.lowlevel.enable_ki_protection
    async def _watch(self) -> None:
        await self._is_used.wait()
        while True:
            try:
                await self.store.watch(self._look_into)
            except Exception as error:
                logger.debug("inboxes are read only with each commit, for now: %s", error)
                await trio.sleep(_WATCH_RETRY_DELAY)

    def _look_into(self, id: str) -> None:
        for lease in self.held.get(id, ()):
            lease.touch()


def _failure(error: Exception) -> StoreError:
    """An error for each run, since each attaches its own result."""
    if isinstance(error, StoreError):
        failure = type(error).__new__(type(error), *error.args)
        failure.__dict__.update(error.__dict__)
    else:
        failure = StoreError(f"the store raised {type(error).__name__}: {error}")
    failure.__cause__ = error
    return failure
