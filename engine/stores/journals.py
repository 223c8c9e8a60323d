"""A stored log as journals by route."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import TypeVar

import trio

from ..protocol import records, routes
from ..protocol.entries import Entry
from ..protocol.errors import InvalidJournal
from ..protocol.folding import fold
from ..protocol.ledger import Ledger
from ..protocol.store import Record

T = TypeVar("T")

_RECORDS_PER_TICK = 500


class Journals(MutableMapping[str, list[Entry]]):
    """Each is decoded when it is first asked for, since a resume leaves most subagents alone."""

    def __init__(self, id: str, log: Iterable[Record]) -> None:
        self._id = id
        self._decoded: dict[str, list[Entry]] = {}
        self._encoded: dict[str, list[bytes]] = {}
        self._add(log)

    @classmethod
    async def read(cls, id: str, log: Sequence[Record]) -> Journals:
        """The same with the root's decoded, while other tasks go on."""
        journals, root = cls(id, ()), list[Entry]()
        await _in_slices(log, journals._add)
        if bodies := journals._encoded.get(""):
            name = routes.identify(id, "")
            await _in_slices(bodies, lambda some: root.extend(records.parse(some, name, len(root))))
            journals[""] = root
        return journals

    def _add(self, log: Iterable[Record]) -> None:
        by_route: dict[str, list[Record]] = {}
        for record in log:
            by_route.setdefault(record[0], []).append(record)
        # Damage anywhere must show before a run adds to the log, or acts on an answer.
        for route, more in by_route.items():
            if not isinstance(route, str):
                raise InvalidJournal(f"a record of {self._id!r} is damaged: its route is {route!r:.80}")
            journal = self._encoded.setdefault(route, [])
            journal += records.verify(more, routes.identify(self._id, route), len(journal))

    def __getitem__(self, route: str) -> list[Entry]:
        if route in self._encoded:
            self[route] = records.parse(self._encoded[route], routes.identify(self._id, route))
        return self._decoded[route]

    def __setitem__(self, route: str, entries: list[Entry]) -> None:
        self._encoded.pop(route, None)
        self._decoded[route] = entries

    def __delitem__(self, route: str) -> None:
        if self._encoded.pop(route, None) is None:
            del self._decoded[route]

    def __contains__(self, route: object) -> bool:
        return route in self._decoded or route in self._encoded

    def __iter__(self) -> Iterator[str]:
        return iter([*self._decoded, *self._encoded])

    def __len__(self) -> int:
        return len(self._decoded) + len(self._encoded)


async def fold_root(id: str, journals: Mapping[str, list[Entry]]) -> Ledger:
    """Raises `InvalidJournal`. Other tasks go on, however long the journal is."""
    ledger = Ledger("")
    await _in_slices(journals.get("", ()), lambda some: fold(some, id, "", ledger))
    return ledger


async def _in_slices(values: Sequence[T], take: Callable[[Sequence[T]], object]) -> None:
    for start in range(0, len(values), _RECORDS_PER_TICK):
        if start:
            await trio.lowlevel.checkpoint()
        take(values[start : start + _RECORDS_PER_TICK])
