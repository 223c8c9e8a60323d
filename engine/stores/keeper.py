"""The keeper: the one task through which all of an engine's runs reach its store.

While one commit is under way, whatever the runs write gathers for the next. So a thousand runs cost
few more transactions than one, and taking, renewing and giving up leases ride along with them.
"""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import trio

from ..actors.inbox import Inbox
from ..actors.tree import logger
from ..protocol import records
from ..protocol.entries import Began, Ended, Entry
from ..protocol.errors import LeaseLost, StoreError
from ..protocol.letters import Letter
from ..protocol.store import Acquire, Append, Change, Outcome, Record, Release, Store, Stored, StoredStatus
from ..scopes import open_background

_LINGER = 0.005  # How long entries that nobody waits for may wait for company.
_LAST_FLUSH = 30.0
_REWATCH = 1.0


class Lease:
    """One run's hold on its conversation, and the `Writer` of its tree.

    Attributes:
        log: The conversation's records when the lease was taken.
    """

    log: Sequence[Record]
    inbox: Inbox

    def __init__(self, keeper: Keeper, request: Acquire) -> None:
        self.id = request.id
        self._on_failure: Callable[[StoreError], None] | None = None
        self._on_letters: Callable[[], None] | None = None
        self._keeper = keeper
        self._request: Acquire | None = request
        self._fence: int | None = None  # Set for as long as the store may think that we hold it.
        self._position = 0
        self._unsent: list[Record] = []
        self._status: StoredStatus | None = None
        self._is_finishing = self._is_leaving = False
        self._error: StoreError | None = None
        self._committed = keeper.enqueue(self)

    def report_to(self, on_failure: Callable[[StoreError], None], on_letters: Callable[[], None]) -> None:
        """Nothing is written after a failure: that of the store, or the loss of the lease."""
        self._on_failure, self._on_letters = on_failure, on_letters
        if self._error:
            on_failure(self._error)

    def write(self, route: str, position: int, entry: Entry) -> None:
        if self._error:
            return
        try:
            self._unsent.append((route, records.write(entry, route)))
        except (TypeError, ValueError, RecursionError) as error:
            return self.fail(StoreError(f"record {position} of {self.id!r} cannot be stored: {error}"))
        if not route and isinstance(entry, Began | Ended):
            self._status = entry.status if isinstance(entry, Ended) else "running"
        self.touch()

    def touch(self) -> None:
        """Take part in the next commit, which renews the lease and brings any letters."""
        self._committed = self._keeper.enqueue(self)

    async def flush(self) -> None:
        self._keeper.hurry(self)
        await self._committed.wait()
        if self._error:
            raise self._error

    async def finish(self) -> bool:
        """Flush, and give the lease up unless there are letters to take. Says whether it was given up."""
        self._is_finishing = True
        self.touch()
        await self.flush()
        return self._fence is None

    async def release(self) -> None:
        """Flush and give the lease up, even under cancellation. A failure is reported, not raised."""
        if self._fence is None:
            return
        self.leave()
        with trio.move_on_after(_LAST_FLUSH, shield=True) as scope:
            await self._committed.wait()
        if scope.cancelled_caught:
            self.fail(StoreError(f"the store did not take the last entries within {_LAST_FLUSH:g} s"))

    def leave(self) -> None:
        self._is_leaving = True
        self.touch()
        self._keeper.hurry(self)

    def fail(self, error: StoreError) -> None:
        if not self._error:
            self._error = error
            if self._on_failure:
                self._on_failure(error)

    # The keeper's side.

    def changes(self) -> list[Change]:
        """What this lease wants of the commit that is about to begin."""
        request, self._request = self._request, None
        if self._fence is None:
            return [request] if request and not self._is_leaving else []
        changes: list[Change] = []
        if not self._error:
            unsent, taken = self._unsent, self.inbox.taken
            changes.append(
                Append(self.id, self._fence, self._position, unsent, self._status, taken, self._is_finishing)
            )
            self._position += len(unsent)
            self._unsent, self._is_finishing = [], False
        if self._is_leaving:
            changes.append(Release(self.id, self._fence))
        return changes

    def settle(self, change: Change, outcome: Outcome) -> None:
        if isinstance(outcome, StoreError):
            self.fail(outcome)
            if isinstance(outcome, LeaseLost):
                self._let_go()
        elif isinstance(outcome, Stored):
            self.log, self.inbox = outcome.records, Inbox(outcome.taken)
            self._fence, self._position = outcome.fence, len(outcome.records)
            self._keeper.held.setdefault(self.id, set()).add(self)
            self._receive(outcome.letters, outcome.taken)
        elif isinstance(change, Append) and outcome:
            self._receive(outcome, change.taken)
        elif not isinstance(change, Append) or change.is_last:
            self._let_go()

    def _receive(self, letters: Sequence[bytes], first: int) -> None:
        new = letters[self.inbox.taken + len(self.inbox.letters) - first :]
        try:
            self.inbox.letters += [Letter.read(letter, self.id) for letter in new]
        except StoreError as error:
            self.fail(error)
        if new and self._on_letters:
            self._on_letters()

    def _let_go(self) -> None:
        self._fence = None
        holders = self._keeper.held.get(self.id, set())
        holders.discard(self)
        if not holders:
            self._keeper.held.pop(self.id, None)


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
                await trio.sleep(_REWATCH)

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
