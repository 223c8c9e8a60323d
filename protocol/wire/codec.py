"""Splices a request from bytes that are each encoded once.

A history is written a turn at a time, a turn being all that one side says before the other does.
What a turn becomes depends only on it and the turns before it. So the bytes are the same whether
the history grew request by request or was loaded whole from a journal.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from attrs import frozen

from .. import jsontext
from ..errors import UsageError
from ..items import Api, Item, Message, Output
from ..jsontext import Json, JsonObject
from ..model import Request, Settings
from .reader import Reader
from .target import Dialect, Target


def is_from_model(item: Item) -> bool:
    return item.role == "assistant" if type(item) is Message else type(item) is not Output


def _turns(items: Sequence[Item]) -> Iterator[list[Item]]:
    return (list(turn) for _, turn in groupby(items, is_from_model))


def _no_preamble(items: Sequence[Item], target: Target) -> tuple[int, Json]:
    return 0, None


@frozen(eq=False)
class Codec:
    """One API.

    Attributes:
        history_field: The field of the body that holds the history.
        read: The items in one element of that field, given the model that wrote them.
        write: The elements for one turn.
        body: All other fields, given the preamble. It may start the history too.
        preamble: How many leading items go outside the history, and what they become.
    """

    api: Api
    path: str
    history_field: str
    read: Callable[[JsonObject, str], list[Item]]
    write: Callable[[Sequence[Item], Target], list[JsonObject]]
    body: Callable[[Settings, Dialect, Json], JsonObject]
    reader_type: type[Reader]
    preamble: Callable[[Sequence[Item], Target], tuple[int, Json]] = _no_preamble

    def reader(self, model: str, *, wire: bool = False) -> Reader:
        """A reader for one reply of `model`. With `wire` it also makes `WireEvent`s."""
        return self.reader_type(model, wire=wire)

    def encode(self, request: Request, dialect: Dialect) -> bytes:
        """The body of a request. Raises `UsageError` if a parameter cannot be sent."""
        settings = request.settings
        key = (self.api, dialect, settings.model)
        history: _History | None = request.memo.get(key)
        if history is None or not history.leads_to(request.items):
            history = request.memo[key] = _History(
                self, request.items, Target(self.api, settings.model, dialect)
            )
        history.catch_up()
        head_key = (self.api, dialect, history.preamble)
        if (head := settings.memo.get(head_key)) is None:
            head = settings.memo[head_key] = self._head(settings, dialect, history.preamble)
        comma = b"," if history.encoded and not head.endswith(b"[") else b""
        return b"".join((head, comma, history.encoded, self._tail(request, dialect)))

    def export(self, items: Sequence[Item]) -> list[JsonObject]:
        target = Target(self.api)
        return [element for turn in _turns(items) for element in self.write(turn, target)]

    def _head(self, settings: Settings, dialect: Dialect, preamble: bytes) -> bytes:
        try:
            body = self.body(settings, dialect, jsontext.decode(preamble))
            body[self.history_field] = body.pop(self.history_field, [])
            return jsontext.encode(body).removesuffix(b"]}")
        except TypeError as error:
            raise UsageError(f"the parameters for {settings.model} cannot be sent: {error}") from None

    def _tail(self, request: Request, dialect: Dialect) -> bytes:
        if request.session and dialect.cache and (dialect.openrouter or dialect.openai):
            name, longest = ("session_id", 256) if dialect.openrouter else ("prompt_cache_key", 64)
            if name not in request.settings.params:
                return b'],"%b":%b}' % (name.encode(), jsontext.encode(request.session[-longest:]))
        return b"]}"


class _History:
    """The bytes of a growing list of items."""

    __slots__ = ("_codec", "_count", "_items", "_last_turn", "_target", "encoded", "preamble")

    def __init__(self, codec: Codec, items: Sequence[Item], target: Target) -> None:
        self._codec = codec
        self._items = items
        self._target = target
        self._count, preamble = codec.preamble(items, target)
        self._last_turn: tuple[int, int, int] | None = None
        self.preamble = jsontext.encode(preamble)
        self.encoded = bytearray()

    def leads_to(self, items: Sequence[Item]) -> bool:
        # Until there is a turn, the preamble may still grow.
        return items is self._items and self._last_turn is not None

    def catch_up(self) -> None:
        items, encoded, seen = self._items, self.encoded, self._target.seen
        if self._count == len(items):
            return
        if self._last_turn and is_from_model(items[self._count]) == is_from_model(items[self._count - 1]):
            self._count, size, records = self._last_turn
            del encoded[size:]
            while len(seen) > records:
                seen.popitem()
        for turn in _turns(items[self._count :]):
            start = (self._count, len(encoded), len(seen))
            if elements := self._codec.write(turn, self._target):
                written = jsontext.encode(elements)[1:-1]
                encoded += b"," + written if encoded else written
            self._last_turn = start
            self._count += len(turn)
