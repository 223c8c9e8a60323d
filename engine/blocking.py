"""Terzetto for code that is not async: scripts, notebooks, threaded servers.

Each method is that of `terzetto.Engine` or `terzetto.Run`, without the `await`. Ctrl-C in any of
them cancels what it waits for, and is raised once that has stopped.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Self, Unpack

from typing_extensions import TypeVar

from . import engine as on_trio
from .agent import Agent
from .batch import InputT, MapOptions, Prompt
from .bridge import Bridge
from .conversation import Conversation
from .facade import BatchStream, EngineFacade, RunFacade, Stream, TaskFacade
from .inputs import Input
from .protocol.events import Event
from .protocol.jsontext import Json
from .protocol.pending import Answer
from .providers import Provider
from .result import Result
from .run_options import LiveOptions, RunOptions

__all__ = ["Engine", "Run", "Task", "open_engine"]

OutputT = TypeVar("OutputT", default=str)


def open_engine(provider: Provider | None = None, **options: Any) -> Engine:
    """Open an engine on a trio thread of its own, with the options of `terzetto.open_engine`.

    Like a file, it is open at once: use it in a `with` block, or call `close`.
    """
    with contextlib.ExitStack() as stack:
        bridge = stack.enter_context(Bridge())
        engine = stack.enter_context(bridge.enter(on_trio.open_engine(provider, **options)))
        return Engine(bridge, engine, stack.pop_all())


class Engine(EngineFacade):
    """A `terzetto.Engine` that blocks. Get one from `open_engine`, and share it between threads."""

    def __init__(self, bridge: Bridge, engine: on_trio.Engine, closing: contextlib.ExitStack) -> None:
        super().__init__(bridge, engine)
        self._closing = closing

    def close(self) -> None:
        """Cancel the spawned runs, resumably, and end the thread."""
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: Any) -> None:
        self._closing.__exit__(*raised)

    def run(
        self, agent: Agent[OutputT], input: Input | None = None, **options: Unpack[RunOptions]
    ) -> Result[OutputT]:
        return self.bridge.call(partial(self._engine.run, agent, input, **options))

    @contextlib.contextmanager
    def open_run(
        self, agent: Agent[OutputT], input: Input | None = None, **options: Unpack[LiveOptions]
    ) -> Iterator[Run[OutputT]]:
        with self.bridge.enter(self._engine.open_run(agent, input, **options)) as run:
            yield Run(self.bridge, run)

    def spawn(
        self, agent: Agent[OutputT], input: Input | None = None, **options: Unpack[LiveOptions]
    ) -> Run[OutputT]:
        return Run(self.bridge, self.bridge.call(partial(self._engine.spawn, agent, input, **options)))

    @contextlib.contextmanager
    def map(
        self,
        agent: Agent[OutputT],
        inputs: Iterable[InputT],
        *,
        prompt: Prompt[InputT] | None = None,
        **options: Unpack[MapOptions],
    ) -> Iterator[BatchStream[OutputT, InputT]]:
        """`inputs` is read on the engine's thread."""
        with self.bridge.enter(self._engine.map(agent, inputs, prompt=prompt, **options)) as batch:
            yield BatchStream(self.bridge, batch)

    def send(
        self, id: str, *, input: Input | None = None, answers: Iterable[Answer] = (), key: str | None = None
    ) -> None:
        self.bridge.call(partial(self._engine.send, id, input=input, answers=answers, key=key))

    def load(self, id: str) -> Conversation:
        return self.bridge.call(self._engine.load, id)


class Run(RunFacade[OutputT]):
    """A `terzetto.Run` that blocks. Get one from `engine.open_run` or `engine.spawn`."""

    def result(self) -> Result[OutputT]:
        return self._run._outcome() if self.done else self._portal.call(self._run.result)

    def reply(self) -> Result[OutputT]:
        return self._portal.call(self._run.reply)

    def steer(self, input: Input, *, key: str | None = None) -> None:
        self._portal.call(partial(self._run.steer, input, key=key))

    def answer(self, *answers: Answer) -> None:
        self._portal.call(self._run.answer, *answers)

    @contextlib.contextmanager
    def backpressure(self, lag: int = 1000) -> Iterator[Stream[Event]]:
        with self._portal.enter(self._run.backpressure(lag)) as view:
            yield self._stream(lambda: view)

    def task(self, task_id: str) -> Task | None:
        task = self._read(lambda: self._run.task(task_id))
        return Task(self, task) if task else None

    def send_to_task(self, task_id: str, message: object) -> bool:
        return self._portal.call(self._run.send_to_task, task_id, message)

    def cancel_task(self, task_id: str, reason: str = "") -> bool:
        return self._portal.call(self._run.cancel_task, task_id, reason)


class Task(TaskFacade):
    """A `terzetto.TaskHandle` that blocks. Get one from `run.task`."""

    def send(self, message: Json) -> bool:
        return self._portal.call(self._task.send, message)

    def cancel(self, reason: str = "") -> bool:
        return self._portal.call(self._task.cancel, reason)
