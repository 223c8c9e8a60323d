"""The broadcaster: one bounded log of a tree's events, on which subscribers are cursors.

It never waits for a subscriber, so one that stalls or is dropped costs the run nothing.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Literal

import trio
from attrs import field, frozen

from ..protocol.errors import Lagged
from ..protocol.events import Event, Origin
from ..protocol.options import one_of, whole
from .mailbox import Mailbox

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


class Broadcaster:
    def __init__(self, replay: Replay, now: Callable[[], float]) -> None:
        self.replay = replay
        self._now = now
        self._inbox: Mailbox[tuple[Origin, Sequence[Event]] | None] = Mailbox()
        self._log: list[Event] = []
        self._first = 1  # The sequence number of the log's oldest event.
        self._published = 0
        self._closed = False
        self._readers = trio.lowlevel.ParkingLot()
        self._cursors: weakref.WeakSet[Cursor] | None = weakref.WeakSet() if replay.keep == "unread" else None
        self._braked = trio.lowlevel.ParkingLot()
        self.brakes: dict[Cursor, int] = {}
        # Each is called in the publisher's own task, so it must be quick and never raise.
        self.taps: Sequence[Callable[[Origin, Sequence[Event]], None]] = ()

    def publish(self, origin: Origin, events: Sequence[Event]) -> None:
        self._published += len(events)
        self._inbox.post((origin, events))
        for tap in self.taps:
            tap(origin, events)

    def close(self) -> None:
        self._inbox.post(None)

    async def run(self) -> None:
        # Shielded, as the events of a cancellation are the last that subscribers need.
        with trio.CancelScope(shield=True):
            while not self._closed:
                batches = await self._inbox.receive()
                if self._cursors is not None or len(self._log) > self.replay.limit * 1.25:
                    # Thousands of children can fill the log within one tick. Whoever that woke reads first.
                    await trio.lowlevel.checkpoint()
                    self._trim()
                self._append(batches)
                self._readers.unpark_all()

    def _append(self, batches: list[tuple[Origin, Sequence[Event]] | None]) -> None:
        now, seq = self._now(), self._first + len(self._log)
        for batch in batches:
            if batch is None:
                self._closed = True
                continue
            stamp = (batch[0], now)
            for event in batch[1]:
                _set_seq(event, seq)
                _set_stamp(event, stamp)
                seq += 1
            self._log += batch[1]

    def _trim(self) -> None:
        excess = len(self._log) - self.replay.limit
        if self._cursors:
            excess = max(excess, min(cursor.after for cursor in self._cursors) + 1 - self._first)
        if self.brakes:
            excess = min(excess, min(cursor.after for cursor in self.brakes) + 1 - self._first)
        if excess > 0:
            del self._log[:excess]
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
            await self._braked.park()

    def release_brake(self, cursor: Cursor) -> None:
        del self.brakes[cursor]
        self._braked.unpark_all()


class Cursor:
    __slots__ = ("__weakref__", "_source", "after")

    def __init__(self, source: Broadcaster, after: int) -> None:
        self._source = source
        self.after = after

    async def read(self) -> list[Event]:
        """The next events, or none if the run has ended and all are read. Raises `Lagged`."""
        source = self._source
        if source._closed or self.after + 1 < source._first + len(source._log):
            batch = self._peek()  # Before the checkpoint, during which the log may be trimmed.
            await trio.lowlevel.checkpoint()
        else:
            batch = []
            while not (batch or source._closed):
                await source._readers.park()
                batch = self._peek()
        self.after += len(batch)
        if source.brakes:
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
        far_behind = len(source._log) - start > source.replay.limit // 2
        return source._log[start : None if far_behind else start + _MOST_PER_READ]
