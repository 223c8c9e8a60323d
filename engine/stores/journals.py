"""A stored log as journals by route."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping

from ..protocol import records, routes
from ..protocol.entries import Entry
from ..protocol.errors import InvalidJournal
from ..protocol.store import Record


class Journals(MutableMapping[str, list[Entry]]):
    """Each is decoded when it is first asked for, since a resume leaves most subagents alone."""

    def __init__(self, id: str, log: Iterable[Record]) -> None:
        self._id = id
        self._decoded: dict[str, list[Entry]] = {}
        self._encoded: dict[str, list[bytes]] = {}
        for route, record in log:
            self._encoded.setdefault(route, []).append(record)
        # Damage anywhere must show before a run adds to the log, or acts on an answer.
        for route, journal in self._encoded.items():
            if not isinstance(route, str):
                raise InvalidJournal(f"a record of {id!r} is damaged: its route is {route!r:.80}")
            self._encoded[route] = records.verify(journal, routes.identify(id, route))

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
