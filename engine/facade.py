"""What the blocking and asyncio facades share: streams, and what never waits."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Self

from typing_extensions import TypeVar

from . import run as on_trio
from .actors.task_views import TaskHandle, TaskInfo
from .batch import Batch, InputT, Mapped
from .bridge import Bridge, Portal
from .conversation import Conversation
from .engine import Engine
from .protocol import events as ev
from .protocol.items import Call, Item
from .protocol.jsontext import Json, JsonObject
from .protocol.pending import Pending
from .protocol.store import Store
from .protocol.usage import Usage
from .views import ItemUpdate, View

if TYPE_CHECKING:
    from .fleet import Fleet

T = TypeVar("T")
OutputT = TypeVar("OutputT", default=str)


class Stream(Generic[T]):
    """For `for` in blocking code, and `async for` on asyncio. An interrupted wait loses nothing."""

    def __init__(self, portal: Portal) -> None:
        self._portal = portal
        self._ready: deque[T] = deque()

    async def _fill(self) -> None:
        """On the trio side, add to `_ready`, or nothing at the end."""
        raise NotImplementedError

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if not self._ready:
            self._portal.call(self._fill)
        if not self._ready:
            raise StopIteration
        return self._ready.popleft()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if not self._ready:
            await self._portal.acall(self._fill)
        if not self._ready:
            raise StopAsyncIteration
        return self._ready.popleft()


class _ViewStream(Stream[T]):
    """Crosses between the threads once for all that is ready, and not once for each value."""

    def __init__(self, portal: Portal, subscribe: Callable[[], View[T]]) -> None:
        super().__init__(portal)
        self._view = portal.soon(subscribe)

    async def _fill(self) -> None:
        self._ready.extend(await self._view.result().batch())


class BatchStream(Stream[Mapped[OutputT, InputT]]):
    """Gives each item of `engine.map` as it ends."""

    def __init__(self, portal: Portal, batch: Batch[OutputT, InputT]) -> None:
        super().__init__(portal)
        self._batch = batch

    async def _fill(self) -> None:
        if item := await anext(self._batch, None):
            self._ready.append(item)

    @property
    def usage(self) -> Usage:
        """What the items that have ended spent."""
        return self._portal.read(lambda: self._batch.usage)


class EngineFacade:
    """The parts of an engine that never wait.

    Attributes:
        bridge: Runs other trio code on the engine's thread, such as the methods of `store` and `fleet`.
    """

    def __init__(self, bridge: Bridge, engine: Engine) -> None:
        self.bridge = bridge
        self._engine = engine

    @property
    def store(self) -> Store:
        return self._engine.store

    @property
    def fleet(self) -> Fleet:
        return self._engine.fleet


class TaskFacade:
    """Each member is that of `terzetto.TaskHandle`, and can be used from any thread."""

    def __init__(self, run: RunFacade[Any], task: TaskHandle) -> None:
        self._portal = run._portal
        self._read = run._read
        self._task = task

    @property
    def info(self) -> TaskInfo:
        return self._read(lambda: self._task.info)

    @property
    def entries(self) -> list[Json]:
        return self._read(lambda: self._task.entries)

    def status(self) -> JsonObject:
        return self._read(self._task.status)

    def logs(self, tail: int = 20) -> JsonObject:
        return self._read(lambda: self._task.logs(tail))

    def transcript(self) -> JsonObject:
        return self._read(self._task.transcript)

    def result(self) -> JsonObject:
        return self._read(self._task.result)


class RunFacade(Generic[OutputT]):
    """Each member is that of `terzetto.Run`, and can be used from any thread."""

    def __init__(self, portal: Portal, run: on_trio.Run[OutputT]) -> None:
        self._portal = portal
        self._run = run

    def __repr__(self) -> str:
        return repr(self._run)

    @property
    def id(self) -> str:
        return self._run.id

    @property
    def done(self) -> bool:
        return self._run.done

    @property
    def conversation(self) -> Conversation:
        return self._read(lambda: self._run.conversation)

    @property
    def pending(self) -> list[Pending]:
        return self._read(lambda: self._run.pending)

    def tasks(self) -> list[TaskInfo]:
        return self._read(self._run.tasks)

    def _read(self, function: Callable[[], T]) -> T:
        # Nothing changes a run that has ended, and it can be read also after its engine has closed.
        return function() if self.done else self._portal.read(function)

    def interrupt(self) -> None:
        if not self.done:
            self._portal.soon(self._run.interrupt)

    def cancel(self) -> None:
        if not self.done:
            self._portal.soon(self._run.cancel)

    def _stream(self, subscribe: Callable[[], View[Any]]) -> Stream[Any]:
        return _ViewStream(self._portal, subscribe)

    def events(self, *, after: int | None = None) -> Stream[ev.Event]:
        return self._stream(lambda: self._run.events(after=after))

    def text(self) -> Stream[str]:
        return self._stream(self._run.text)

    def reasoning(self) -> Stream[str]:
        return self._stream(self._run.reasoning)

    def tool_stream(self) -> Stream[ev.ArgumentsStarted | ev.ArgumentsDelta | ev.CallProgress]:
        return self._stream(self._run.tool_stream)

    def calls(self) -> Stream[Call]:
        return self._stream(self._run.calls)

    def items(self) -> Stream[ItemUpdate]:
        return self._stream(self._run.items)

    def messages(self) -> Stream[Item]:
        return self._stream(self._run.messages)

    def state(self) -> Stream[ev.StateUpdated]:
        return self._stream(self._run.state)
