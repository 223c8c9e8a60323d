"""`engine.map`: many runs under one limit and one budget."""

from __future__ import annotations

import contextlib
import itertools
import math
import re
import sys
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sized,
)
from typing import Any, Generic, Self, TypeAlias, TypedDict

import trio
from attrs import frozen
from typing_extensions import TypeVar

from .execution import Execution
from .inputs import Input, to_items
from .protocol.errors import ProviderError, UsageError
from .protocol.items import Item, Message, Part, Text
from .protocol.usage import Budget, Tally, Usage
from .providers import Provider
from .result import Result
from .user_code import placed, settled

OutputT = TypeVar("OutputT", default=str)
InputT = TypeVar("InputT", default=Any)
Prompt: TypeAlias = Callable[[InputT], Input | Awaitable[Input]]

# A bad key or an empty account would fail every item in the same way.
_HALTING_STATUSES = (401, 402)
_HALTING_CODES = ("insufficient_quota",)
_BLANK = re.compile(r"[\s\ufeff\x00]*")


class MapOptions(TypedDict, total=False):
    """What `map` takes.

    Attributes:
        concurrency: Items running or waiting to be read, 64 by default.
        budget: For all the runs together. Once it is spent, the remaining items end as `"stopped"`.
        context: As for a run, like `provider`.
        progress: Whether to draw a bar on standard error.
        key: Names the batch in the store. Repeating it picks up where the batch left off.
        labels: For each item's stored conversation.
    """

    concurrency: int
    budget: Budget | None
    context: Any
    provider: Provider | None
    progress: bool
    key: str | None
    labels: Mapping[str, str] | None


@frozen
class Mapped(Generic[OutputT, InputT]):
    """How one input of a batch ended. It has a `result` or an `error`, and never both."""

    index: int
    input: InputT
    result: Result[OutputT] | None = None
    error: Exception | None = None


class Batch(Generic[OutputT, InputT]):
    """Gives each item as it ends. Get one from `engine.map`.

    An input is read only when there is room to run it.
    """

    def __init__(
        self,
        prepare: Callable[[InputT], Awaitable[Execution]],
        concurrency: int,
        advance: Callable[[bool], None],
    ) -> None:
        self._prepare = prepare
        self._advance = advance
        # Held until the item is read, so that a slow reader slows the batch instead of filling memory.
        self._room = trio.Semaphore(concurrency)
        self._send, self._ended = trio.open_memory_channel[Mapped[OutputT, InputT]](math.inf)
        self._intake = trio.CancelScope()
        self._halt: Exception | None = None
        self._spent = Tally()

    @property
    def usage(self) -> Usage:
        """What the items that have ended spent, failed ones included, and under a key in every process."""
        return self._spent.usage()

    def __aiter__(self) -> Self:
        return self

    @trio.lowlevel.enable_ki_protection
    async def __anext__(self) -> Mapped[OutputT, InputT]:
        """After the last item, raises an error that halted the batch, or that the inputs raised."""
        try:
            item = await self._ended.receive()
        except trio.EndOfChannel:
            await trio.lowlevel.checkpoint()  # Ctrl-C in the inputs must not pass for their end.
            if self._halt:
                raise self._halt from self._halt.__cause__
            raise StopAsyncIteration from None
        self._room.release()
        return item

    @trio.lowlevel.enable_ki_protection
    async def _feed(self, inputs: Iterable[InputT] | AsyncIterable[InputT]) -> None:
        with self._send:
            async with trio.open_nursery() as nursery:
                try:
                    with self._intake:
                        source = aiter(inputs) if isinstance(inputs, AsyncIterable) else iter(inputs)
                        for index in itertools.count():
                            await self._room.acquire()
                            if self._halt:
                                break
                            nursery.start_soon(self._run_one, index, await _next(source))
                except StopAsyncIteration:
                    pass
                except Exception as error:
                    self._halt = self._halt or error

    @trio.lowlevel.enable_ki_protection
    async def _run_one(self, index: int, input: InputT) -> None:
        try:
            execution = await self._prepare(input)
            try:
                await execution.run()
            finally:
                if execution.result:
                    self._spent.add(execution.result.conversation.usage)
            item = Mapped(index, input, execution.outcome())
        except Exception as error:
            item = Mapped(index, input, error=error)
        if isinstance(failure := item.error, ProviderError) and (
            failure.status in _HALTING_STATUSES or failure.code in _HALTING_CODES
        ):
            # Items under way go on: their requests may be paid for, and their inputs cannot be put back.
            self._halt = self._halt or failure
            self._intake.cancel()
        self._send.send_nowait(item)
        self._advance(item.error is not None)


@trio.lowlevel.disable_ki_protection
async def _next(source: Iterator[InputT] | AsyncIterator[InputT]) -> InputT:
    if isinstance(source, AsyncIterator):
        return await placed(anext(source))
    try:
        return next(source)
    except StopIteration:
        raise StopAsyncIteration from None


@trio.lowlevel.disable_ki_protection
async def input_for(given: Any, prompt: Prompt[Any] | None) -> Input:
    input: Input = await settled(prompt(given)) if prompt else given
    _check_input(input)
    return input


def _check_input(input: Input) -> None:
    """A model that is given an empty document makes its answer up, and in a batch nobody sees that."""
    if not isinstance(input, str | list | tuple | Part | Item):
        raise UsageError(
            f"a {type(input).__name__} is no input for a model: give map a prompt= that returns text, "
            "a File or an Image for it"
        )
    if all(map(_is_blank, to_items(input)[0])):
        raise UsageError("the input is blank, so it was not sent")


def _is_blank(item: Item) -> bool:
    if not isinstance(item, Message):
        return False
    is_text = isinstance(item.content, str) or all(isinstance(part, Text) for part in item.content)
    return is_text and _BLANK.fullmatch(item.text) is not None


def check_inputs(inputs: object) -> None:
    if isinstance(inputs, Mapping):
        raise UsageError("map would read only the keys of a mapping: pass its .values()")
    if isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable | AsyncIterable):
        raise UsageError(f"map takes many inputs, not one {type(inputs).__name__}; for one, use engine.run")


@contextlib.contextmanager
def progress_bar(name: str, inputs: Any, *, shown: bool) -> Iterator[Callable[[bool], None]]:
    """Gives the function that counts one item as ended, and is told whether it failed."""
    if not shown:
        yield lambda has_failed: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress, TextColumn

    failures = itertools.count(1)
    columns = *Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[note]}")
    # Left to itself, rich moves what is printed to the bar's terminal, even if it was meant for a file.
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(escape(name), total=len(inputs) if isinstance(inputs, Sized) else None, note="")

        def advance(has_failed: bool) -> None:
            if has_failed:
                bar.update(task, note=f"{next(failures)} failed")
            bar.advance(task)

        yield advance
