"""Terzetto for asyncio programs.

Each method is that of `terzetto.Engine` or `terzetto.Run`. The engine runs on a trio thread of its
own; your coroutine tools, hooks and callbacks run on the loop that opened it. Cancelling a caller
cancels what it waits for, and is raised once that has stopped.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Iterable
from functools import partial
from typing import Any, Unpack

from typing_extensions import TypeVar

from . import engine as on_trio
from .agent import Agent
from .batch import InputT, MapOptions, Prompt
from .bridge import Bridge, Portal, run_on_asyncio
from .conversation import Conversation
from .facade import BatchStream, EngineFacade, RunFacade, Stream, TaskFacade
from .inputs import Input
from .protocol.events import Event
from .protocol.jsontext import Json
from .protocol.pending import Answer
from .providers import Provider
from .result import Result
from .run_options import LiveOptions, RunOptions
from .scopes import open_background
from .user_code import placement, way_back

__all__ = ["Engine", "Run", "Task", "open_engine"]

T = TypeVar("T")
OutputT = TypeVar("OutputT", default=str)


@contextlib.asynccontextmanager
async def open_engine(provider: Provider | None = None, **options: Any) -> AsyncIterator[Engine]:
    """Open an engine, with the options of `terzetto.open_engine`."""
    on_this_loop = partial(_on_loop, asyncio.get_running_loop())
    async with Bridge() as bridge:
        bridge.soon(lambda: setattr(placement, "away", on_this_loop))
        async with bridge.aenter(on_trio.open_engine(provider, **options)) as engine:
            yield Engine(bridge, engine)


async def _on_loop(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[T]) -> T:
    # What the code asks of its `ctx` comes back to this nursery, and so stays within its call.
    async with open_background() as nursery:
        token = way_back.set(Portal(nursery))
        try:
            return await run_on_asyncio(loop, awaitable)
        finally:
            way_back.reset(token)


class Engine(EngineFacade):
    """A `terzetto.Engine` for asyncio. Get one from `open_engine`, and share it between tasks."""

    async def run(
        self, agent: Agent[OutputT], input: Input | None = None, **options: Unpack[RunOptions]
    ) -> Result[OutputT]:
        return await self.bridge.acall(partial(self._engine.run, agent, input, **options))

    @contextlib.asynccontextmanager
    async def open_run(
        self, agent: Agent[OutputT], input: Input | None = None, **options: Unpack[LiveOptions]
    ) -> AsyncIterator[Run[OutputT]]:
        async with self.bridge.aenter(self._engine.open_run(agent, input, **options)) as run:
            yield Run(self.bridge, run)

    async def spawn(
        self, agent: Agent[OutputT], input: Input | None = None, **options: Unpack[LiveOptions]
    ) -> Run[OutputT]:
        return Run(self.bridge, await self.bridge.acall(partial(self._engine.spawn, agent, input, **options)))

    @contextlib.asynccontextmanager
    async def map(
        self,
        agent: Agent[OutputT],
        inputs: Iterable[InputT] | AsyncIterable[InputT],
        *,
        prompt: Prompt[InputT] | None = None,
        **options: Unpack[MapOptions],
    ) -> AsyncIterator[BatchStream[OutputT, InputT]]:
        """Async `inputs` are read on your loop, and others on the engine's thread."""
        async with self.bridge.aenter(self._engine.map(agent, inputs, prompt=prompt, **options)) as batch:
            yield BatchStream(self.bridge, batch)

    async def send(
        self, id: str, *, input: Input | None = None, answers: Iterable[Answer] = (), key: str | None = None
    ) -> None:
        await self.bridge.acall(partial(self._engine.send, id, input=input, answers=answers, key=key))

    async def load(self, id: str) -> Conversation:
        return await self.bridge.acall(self._engine.load, id)


class Run(RunFacade[OutputT]):
    """A `terzetto.Run` for asyncio. Get one from `engine.open_run` or `engine.spawn`."""

    async def result(self) -> Result[OutputT]:
        return self._run._outcome() if self.done else await self._portal.acall(self._run.result)

    async def reply(self) -> Result[OutputT]:
        return await self._portal.acall(self._run.reply)

    async def steer(self, input: Input, *, key: str | None = None) -> None:
        await self._portal.acall(partial(self._run.steer, input, key=key))

    async def answer(self, *answers: Answer) -> None:
        await self._portal.acall(self._run.answer, *answers)

    @contextlib.asynccontextmanager
    async def backpressure(self, lag: int = 1000) -> AsyncIterator[Stream[Event]]:
        async with self._portal.aenter(self._run.backpressure(lag)) as view:
            yield self._stream(lambda: view)

    def task(self, task_id: str) -> Task | None:
        task = self._read(lambda: self._run.task(task_id))
        return Task(self, task) if task else None

    async def send_to_task(self, task_id: str, message: object) -> bool:
        return await self._portal.acall(self._run.send_to_task, task_id, message)

    async def cancel_task(self, task_id: str, reason: str = "") -> bool:
        return await self._portal.acall(self._run.cancel_task, task_id, reason)


class Task(TaskFacade):
    """A `terzetto.TaskHandle` for asyncio. Get one from `run.task`."""

    async def send(self, message: Json) -> bool:
        return await self._portal.acall(self._task.send, message)

    async def cancel(self, reason: str = "") -> bool:
        return await self._portal.acall(self._task.cancel, reason)
