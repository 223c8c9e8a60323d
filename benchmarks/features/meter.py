"""What a feature's row is, and how one trial of it is measured."""

import gc
import inspect
import os
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path
from threading import get_ident

import trio
from attrs import frozen


def allow_bytecode() -> None:
    """Where the environment forbids it, each new process would be timed compiling its modules."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False


@frozen
class Rig:
    """The servers and the folder that trials share."""

    url: str
    tls_url: str
    certificates: Path
    folder: Path
    postgres: str | None


class Meter(trio.abc.Instrument):
    """Measures its `with` block: the CPU of all threads, and the longest step of any trio task.

    A step is timed in its thread's CPU, less the garbage collector's, so a busy machine adds little.
    """

    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.cpu = self.longest = self._step_began = self._collection_began = 0.0
        self.culprit = ""
        self._thread: int | None = None
        self._is_on = False

    async def attach(self) -> None:
        """Call this on the trio thread whose steps count."""
        self._thread = get_ident()
        trio.lowlevel.add_instrument(self)

    def __enter__(self) -> None:
        gc.collect()
        gc.callbacks.append(self._on_collection)
        if self._thread == get_ident():
            self._step_began = time.thread_time()
        self._is_on, self.cpu = True, -time.process_time()

    def __exit__(self, *raised: object) -> None:
        self.cpu += time.process_time()
        if self._thread == get_ident():
            self.after_task_step(trio.lowlevel.current_task())
        self._is_on = False
        gc.callbacks.remove(self._on_collection)

    async def together(self, count: int, function: Callable[[], Awaitable[None]]) -> None:
        """Measure so many tasks. Starting them is the caller's work, and is left out."""
        with ExitStack() as stack:
            async with trio.open_nursery() as nursery:
                for _ in range(count):
                    nursery.start_soon(function)
                stack.enter_context(self)

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self._step_began = time.thread_time()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if self._is_on and (seconds := time.thread_time() - self._step_began) > self.longest:
            self.longest, self.culprit = seconds, task.name

    def _on_collection(self, phase: str, info: object) -> None:
        if self._thread != get_ident():
            return
        if phase == "start":
            self._collection_began = time.thread_time()
        else:
            self._step_began += time.thread_time() - self._collection_began


@frozen
class Feature:
    """`trial(meter, size)` does `size` units of work inside `with meter`, and checks that they were done.

    Attributes:
        is_cold: Each trial gets a new process and no warm-up.
    """

    name: str
    unit: str
    size: int
    trial: Callable[..., object]
    is_cold: bool = False

    def measure(self, rig: Rig, size: int) -> tuple[float, float, str]:
        meter = Meter(rig)

        async def on_trio() -> None:
            await meter.attach()
            await self.trial(meter, size)

        if inspect.iscoroutinefunction(self.trial):
            trio.run(on_trio)
        else:
            self.trial(meter, size)
        return meter.cpu, meter.longest, meter.culprit
