"""Views of a run's events. Each is a plain iterator over a cursor, so it can be dropped at any point."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar

from attrs import evolve, frozen

from .actors.event_log import Cursor
from .protocol import events as ev
from .protocol.errors import Retracted
from .protocol.events import Event
from .protocol.items import Call, Item, Message, Reasoning

T = TypeVar("T")
Reader: TypeAlias = Callable[[list[Event]], list[Any]]

_ASIDES = ("compaction", "repair")
_EXHAUSTED: Any = object()


class View(Generic[T]):
    """An async iterator. At its end it raises the run's error, if there is one.

    It passes a checkpoint for each batch of events that it takes, and not for each event.
    """

    __slots__ = ("_cursor", "_on_end", "_read", "_ready")

    def __init__(self, cursor: Cursor, read: Reader, on_end: Callable[[], None]) -> None:
        self._cursor = cursor
        self._read = read
        self._on_end = on_end
        self._ready: Iterator[Any] = iter(())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while (value := next(self._ready, _EXHAUSTED)) is _EXHAUSTED:
            if not (batch := await self._cursor.read()):
                self._on_end()
                raise StopAsyncIteration
            self._ready = iter(self._read(batch))
        if type(value) is Retracted:
            raise value
        return value  # type: ignore[no-any-return]

    async def batch(self) -> list[T]:
        """Wait for a value, and give it with all the others that are ready. Gives none at the end."""
        try:
            values = [await anext(self)]
        except StopAsyncIteration:
            return []
        for value in self._ready:
            if type(value) is Retracted:
                self._ready = itertools.chain([value], self._ready)
                break
            values.append(value)
        return values


def at_root(batch: list[Event]) -> list[Event]:
    return [event for event in batch if not event.route]


def texts(kind: type[ev.TextDelta | ev.ReasoningDelta]) -> Reader:
    """The root's deltas of one kind. What is retracted before it is handed over is never seen."""
    handed: list[str] = []

    def read(batch: list[Event]) -> list[Any]:
        values: list[Any] = []
        attempt_start = 0
        for event in batch:
            if event.stamp[0].route:
                continue
            if type(event) is kind:
                values.append(event.text)
            elif isinstance(event, ev.RequestEnded | ev.RequestRetracted) and event.purpose not in _ASIDES:
                if isinstance(event, ev.RequestRetracted):
                    values[attempt_start:] = [Retracted("".join(handed))] if handed else []
                handed.clear()
                attempt_start = len(values)
        handed.extend(values[attempt_start:])
        return values

    return read


def of_types(*kinds: type[Event]) -> Reader:
    return lambda batch: [event for event in at_root(batch) if isinstance(event, kinds)]


def new_items(batch: list[Event]) -> list[Item]:
    items: list[Item] = []
    for event in at_root(batch):
        if isinstance(event, ev.RequestEnded) and event.response and event.purpose not in _ASIDES:
            items += event.response.items
        elif isinstance(event, ev.CallOutput):
            items.append(event.output)
    return items


def calls(batch: list[Event]) -> list[Call]:
    return [item for item in new_items(batch) if isinstance(item, Call)]


@frozen
class ItemUpdate:
    """An item so far. A later update with the same `id` replaces it, or with `"retracted"` removes it."""

    id: str
    item: Item
    status: Literal["in_progress", "completed", "retracted"]


class ItemUpdates:
    """Deltas that are read together give one update, so a slow reader does less work and not more."""

    def __init__(self) -> None:
        self._attempt = 0
        self._drafts: dict[int, Item] = {}
        self._unshown: dict[int, list[str]] = {}

    def __call__(self, batch: list[Event]) -> list[ItemUpdate]:
        updates: list[ItemUpdate] = []
        for event in at_root(batch):
            match event:
                case ev.TextDelta() | ev.ReasoningDelta() | ev.ArgumentsDelta():
                    if event.index not in self._drafts:
                        is_text = isinstance(event, ev.TextDelta)
                        self._drafts[event.index] = Message("assistant", "") if is_text else Reasoning()
                    self._unshown.setdefault(event.index, []).append(event.text)
                case ev.ArgumentsStarted():
                    self._drafts[event.index] = Call(event.call_id, event.tool, "")
                    self._unshown[event.index] = []
                case ev.RequestEnded() | ev.RequestRetracted() if event.purpose not in _ASIDES:
                    updates += self._show() + self._end(event)
                case ev.CallOutput():
                    updates.append(ItemUpdate(f"output-{event.seq}", event.output, "completed"))
        return updates + self._show()

    def _show(self) -> list[ItemUpdate]:
        updates = []
        for index, pieces in self._unshown.items():
            draft, more = self._drafts[index], "".join(pieces)
            if isinstance(draft, Call):
                draft = evolve(draft, arguments=draft.arguments + more)
            elif isinstance(draft, Message):
                draft = Message("assistant", draft.text + more)
            elif isinstance(draft, Reasoning):
                draft = Reasoning(draft.text + more)
            self._drafts[index] = draft
            updates.append(ItemUpdate(f"{self._attempt}-{index}", draft, "in_progress"))
        self._unshown = {}
        return updates

    def _end(self, event: ev.RequestEnded | ev.RequestRetracted) -> list[ItemUpdate]:
        # A finished item takes the id of the first draft of its type that is left.
        drafts: dict[type, list[int]] = {}
        for index in sorted(self._drafts, reverse=True):
            drafts.setdefault(type(self._drafts[index]), []).append(index)
        if isinstance(event, ev.RequestRetracted):
            finished: tuple[Item, ...] = ()
        elif event.response:
            finished = event.response.items
        else:
            finished = tuple(draft for draft in self._drafts.values() if isinstance(draft, Message))
        updates = []
        for number, item in enumerate(finished):
            name = drafts[type(item)].pop() if drafts.get(type(item)) else f"whole{number}"
            updates.append(ItemUpdate(f"{self._attempt}-{name}", item, "completed"))
        for index in [index for left in drafts.values() for index in left]:
            updates.append(ItemUpdate(f"{self._attempt}-{index}", self._drafts[index], "retracted"))
        self._attempt, self._drafts = self._attempt + 1, {}
        return updates
