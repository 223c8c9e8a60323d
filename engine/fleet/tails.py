"""Reads what has been added to other conversations. All who ask at one time share one transaction."""

from __future__ import annotations

from collections.abc import Sequence

import trio
from attrs import define, field

from ..protocol.errors import InvalidJournal, StoreError
from ..protocol.store import Record, Store


@define(eq=False)
class _Batch:
    wanted: list[tuple[str, int]] = field(factory=list)
    begun: trio.Event = field(factory=trio.Event)
    done: trio.Event = field(factory=trio.Event)
    found: Sequence[Sequence[Record]] | Exception = ()


class Tails:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._next = _Batch()

    async def read(self, id: str, position: int) -> Sequence[Record]:
        """The records from this position on, as of some moment after this call."""
        batch, index = self._next, len(self._next.wanted)
        batch.wanted.append((id, position))
        batch.begun.set()
        await batch.done.wait()
        if isinstance(batch.found, InvalidJournal):
            # One damaged conversation must not fail those that were read with it.
            return (await self._store.tails([(id, position)]))[0]
        if isinstance(batch.found, Exception):
            raise StoreError(f"{id!r} could not be read: {batch.found}") from batch.found
        return batch.found[index]

    async def serve(self, scope: trio.CancelScope) -> None:
        with scope:
            while True:
                await self._next.begun.wait()
                batch, self._next = self._next, _Batch()
                try:
                    batch.found = await self._store.tails(batch.wanted)
                except Exception as error:
                    batch.found = error
                batch.done.set()
