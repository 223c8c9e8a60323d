"""A run's side of the keeper: what it has yet to store, and what the store has answered."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import trio

from ..actors.inbox import Inbox
from ..protocol import records
from ..protocol.entries import Began, Ended, Entry
from ..protocol.errors import LeaseLost, StoreError
from ..protocol.letters import Letter
from ..protocol.store import Acquire, Append, Change, Outcome, Record, Release, Stored, StoredStatus

if TYPE_CHECKING:
    from .keeper import Keeper

_LAST_FLUSH = 30.0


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
