"""One bounded log of a tree's events, on which subscribers are cursors.

It never waits for a subscriber, so one that stalls or is dropped costs the run nothing.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import trio
from attrs import field, frozen

from ..protocol.errors import Lagged
from ..protocol.events import Event, Origin
from ..protocol.options import one_of, whole

# Events for a log, or None to close it.
Publication: TypeAlias = tuple["EventLog", Origin, Sequence[Event] | None]

# Frozen events refuse plain assignment.
_set_seq = Event.__dict__["seq"].__set__
_set_stamp = Event.__dict__["stamp"].__set__
# A reader that always finds events waiting must still let other tasks run.
_MOST_PER_READ = 4096


@frozen
class Replay:
    """What a run's event log keeps.

    Attributes:
        keep: `"all"` lets a late subscriber start from the first event. `"unread"` keeps only what
            some attached subscriber has yet to read.
        limit: The events that the log is sure to hold. A subscriber further behind gets `Lagged`.
        wire: Whether to publish each of the provider's own events too.
    """

    keep: Literal["all", "unread"] = field(default="all", validator=one_of("all", "unread"))
    limit: int = field(default=100_000, validator=whole(1))
    wire: bool = False


class EventLog:
    """Anyone in the tree may publish. Only the broadcaster appends and trims."""

    __slots__ = (
        "_braked",
        "_closed",
        "_cursors",
        "_events",
        "_first",
        "_news",
        "_post",
        "_published",
        "brakes",
        "is_overgrown",
        "replay",
        "taps",
    )

    def __init__(self, replay: Replay, post: Callable[[Publication], None]) -> None:
        self.replay = replay
        self._post = post
        self._events: list[Event] = []
        self._first = 1  # The sequence number of the oldest event.
        self._published = 0
        self._closed = False
        self._news: trio.Event | None = None  # While a subscriber waits.
        self._cursors: weakref.WeakSet[Cursor] | None = weakref.WeakSet() if replay.keep == "unread" else None
        self._braked: trio.lowlevel.ParkingLot | None = None
        self.brakes: dict[Cursor, int] = {}
        self.is_overgrown = False
        # Each is called in the publisher's own task, so it must be quick and never raise.
        self.taps: Sequence[Callable[[Origin, Sequence[Event]], None]] = ()

    def publish(self, origin: Origin, events: Sequence[Event]) -> None:
        self._published += len(events)
        self._post((self, origin, events))
        for tap in self.taps:
            tap(origin, events)

    def close(self) -> None:
        self._post((self, Origin(), None))

    def append(self, stamp: tuple[Origin, float], events: Sequence[Event] | None) -> None:
        if events is None:
            self._closed = True
        else:
            seq = self._first + len(self._events)
            for event in events:
                _set_seq(event, seq)
                _set_stamp(event, stamp)
                seq += 1
            self._events += events
            self.is_overgrown = self._cursors is not None or seq - self._first > self.replay.limit * 1.25
        if self._news is not None:
            self._news.set()
            self._news = None

    def trim(self) -> None:
        excess = len(self._events) - self.replay.limit
        if self._cursors:
            excess = max(excess, min(cursor.after for cursor in self._cursors) + 1 - self._first)
        if self.brakes:
            excess = min(excess, min(cursor.after for cursor in self.brakes) + 1 - self._first)
        if excess > 0:
            del self._events[:excess]
            self._first += excess

    def subscribe(self, after: int | None = None) -> Cursor:
        """A cursor on the events after this sequence number, or on all that the log is meant to keep."""
        if after is None:
            after = 0 if self._cursors is None else self._first - 1
        cursor = Cursor(self, after)
        if self._cursors is not None:
            self._cursors.add(cursor)
        return cursor

    async def hold_back(self) -> None:
        """Wait until every subscriber that asked for backpressure is near enough."""
        while any(self._published - cursor.after > lag for cursor, lag in self.brakes.items()):
            if self._braked is None:
                self._braked = trio.lowlevel.ParkingLot()
            await self._braked.park()

    def release_brake(self, cursor: Cursor) -> None:
        del self.brakes[cursor]
        if self._braked:
            self._braked.unpark_all()


class Cursor:
    __slots__ = ("__weakref__", "_source", "after")

    def __init__(self, source: EventLog, after: int) -> None:
        self._source = source
        self.after = after

    @trio.lowlevel.enable_ki_protection
    async def read(self) -> list[Event]:
        """The next events, or none if the run has ended and all are read. Raises `Lagged`."""
        source = self._source
        if source._closed or self.after + 1 < source._first + len(source._events):
            batch = self._peek()  # Before the checkpoint, during which the log may be trimmed.
            await trio.lowlevel.checkpoint()
        else:
            batch = []
            while not (batch or source._closed):
                if source._news is None:
                    source._news = trio.Event()
                await source._news.wait()
                batch = self._peek()
        self.after += len(batch)
        if source._braked:
            source._braked.unpark_all()
        return batch

    def _peek(self) -> list[Event]:
        source = self._source
        start = self.after + 1 - source._first
        if start < 0:
            raise Lagged(
                f"event {self.after + 1} has left the log, which starts at {source._first}: "
                "read faster, raise Replay(limit=...), or ask for backpressure"
            )
        # One that is far behind takes all there is, since the log is about to be trimmed.
        far_behind = len(source._events) - start > source.replay.limit // 2
        return source._events[start : None if far_behind else start + _MOST_PER_READ]
