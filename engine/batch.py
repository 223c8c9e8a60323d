"""`engine.map`: many runs under one limit and one budget."""

from __future__ import annotations

import contextlib
import math
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Sized
from typing import Any, Generic, Self

import trio
from attrs import frozen
from typing_extensions import TypeVar

from .inputs import Input
from .protocol.errors import ProviderError
from .protocol.usage import Tally, Usage
from .result import Result
from .user_code import placed

OutputT = TypeVar("OutputT", default=str)

# A bad key or an empty account would fail every item in the same way.
_HALTING_STATUSES = (401, 402)
_HALTING_CODES = ("insufficient_quota",)


@frozen
class Mapped(Generic[OutputT]):
    """How one input of a batch ended. It has a `result` or an `error`, and never both."""

    index: int
    input: Input
    result: Result[OutputT] | None = None
    error: Exception | None = None


class Batch(Generic[OutputT]):
    """Gives each item as it ends. An input is read only when there is room to run it."""

    def __init__(
        self,
        run: Callable[[int, Input], Awaitable[Result[OutputT]]],
        concurrency: int,
        advance: Callable[[], None],
    ) -> None:
        self._run = run
        self._advance = advance
        # Held until the item is read, so that a slow reader slows the batch instead of filling memory.
        self._room = trio.Semaphore(concurrency)
        self._send, self._ended = trio.open_memory_channel[Mapped[OutputT]](math.inf)
        self._halt: Exception | None = None
        self._spent = Tally()

    @property
    def usage(self) -> Usage:
        """What the items that have ended spent."""
        return self._spent.usage()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Mapped[OutputT]:
        """After the finished items, raises an error that halted the batch, or that the inputs raised."""
        try:
            item = await self._ended.receive()
        except trio.EndOfChannel:
            raise self._halt or StopAsyncIteration from self._halt and self._halt.__cause__
        self._room.release()
        return item

    async def _feed(self, inputs: Iterable[Input] | AsyncIterable[Input]) -> None:
        with self._send:
            async with trio.open_nursery() as self._nursery:
                try:
                    source = aiter(inputs) if isinstance(inputs, AsyncIterable) else iter(inputs)
                    index = 0
                    while True:
                        await self._room.acquire()
                        input = next(source) if isinstance(source, Iterator) else await placed(anext(source))
                        self._nursery.start_soon(self._run_one, index, input)
                        index += 1
                except (StopIteration, StopAsyncIteration):
                    pass
                except Exception as error:
                    self._halt = self._halt or error

    async def _run_one(self, index: int, input: Input) -> None:
        try:
            item = Mapped(index, input, await self._run(index, input))
        except Exception as error:
            item = Mapped(index, input, error=error)
        if result := item.result or getattr(item.error, "result", None):
            self._spent.add(result.usage)
        if isinstance(failure := item.error, ProviderError) and (
            failure.status in _HALTING_STATUSES or failure.code in _HALTING_CODES
        ):
            self._halt = self._halt or failure
            self._nursery.cancel_scope.cancel()
            return
        self._send.send_nowait(item)
        self._advance()


@contextlib.contextmanager
def progress_bar(name: str, inputs: Any, *, shown: bool) -> Iterator[Callable[[], None]]:
    """Gives the function that counts one item as done."""
    if not shown:
        yield lambda: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
        task = bar.add_task(escape(name), total=len(inputs) if isinstance(inputs, Sized) else None)
        yield lambda: bar.advance(task)
