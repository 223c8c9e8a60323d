"""The store of a simulated world, which can fail at any entry, or see its process die."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from attrs import evolve

from ..protocol import records
from ..protocol.errors import StoreError
from ..protocol.store import Acquire, Append, Change, Outcome, Release, Stored
from ..stores import MemoryStore
from .scenario import Act
from .world import World

_GONE = "the store is out of reach"


class SimulatedStore:
    """A `MemoryStore` that copies what it takes into the trace.

    Attributes:
        crashes: Those still to come.
        taken: How many letters have left the inbox.
    """

    def __init__(self, world: World, lease: float) -> None:
        self._world = world
        self._store = MemoryStore(lease=lease)
        self._held: Release | None = None
        self._entries = world.trace.stored = world.trace.stored or []
        self.crashes: list[Act] = []
        self.taken = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        pass

    async def let_the_lease_lapse(self) -> None:
        if self._held:
            await self._store.commit([self._held])

    async def commit(self, changes: Sequence[Change]) -> Sequence[Outcome]:
        return [await self._make(change) for change in changes]

    async def _make(self, change: Change) -> Outcome:
        if self._world.trace.runs[-1].crashed:
            raise StoreError(_GONE)
        crash = None
        if isinstance(change, Append) and (crash := self._crash_during(change)):
            kept = change.records[: max(crash.after - change.position, 0)]
            # Letters leave the inbox in the very commit that journals them, so that one is never split.
            if len(kept) < len(change.records) and not (kept and change.taken > self.taken):
                change = Append(change.id, change.fence, change.position, kept)
            change = evolve(change, is_last=False)
        [outcome] = await self._store.commit([change])
        if isinstance(change, Acquire) and isinstance(outcome, Stored):
            self._held = Release(change.id, outcome.fence)
        elif isinstance(change, Append) and not isinstance(outcome, StoreError):
            self.taken = max(self.taken, change.taken)
            entries = records.read(change.records, change.id)
            self._entries += zip([route for route, _ in change.records], entries, strict=True)
        if crash:
            self.crashes.remove(crash)
            (self._world.crash if crash.deed == "crash" else self._world.lose_the_store)()
            raise StoreError(_GONE)
        return outcome

    def _crash_during(self, append: Append) -> Act | None:
        length = append.position + len(append.records)
        due = [act for act in self.crashes if append.records and length > act.after - bool(act.ticks)]
        return min(due, key=lambda act: act.after, default=None)
