"""Runs an agent in front of the user: screen, questions, signals and the exit status."""

import logging
import math
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Unpack

import click
import trio

from ..agent import Agent
from ..engine import Engine
from ..inputs import Input
from ..protocol.events import PendingOpened
from ..protocol.pending import Pending
from ..result import Result
from ..run import Run
from ..run_options import LiveOptions
from ..scopes import open_background
from .questions import ask_about
from .screens import Screen
from .text import inert

EXIT_STATUS = {"complete": 0, "failed": 1, "paused": 3, "stopped": 4, "cancelled": 130}
_MOST_EVENTS_BEHIND = 20_000


async def watch(
    engine: Engine, agent: Agent[Any], input: Input | None, screen: Screen, **options: Unpack[LiveOptions]
) -> Result[Any]:
    """Show the run, and print its answer. With `on_pending="wait"` the user is asked for answers."""
    async with engine.open_run(agent, input, **options) as run:
        try:
            with _logging_to(screen):
                await _follow(run, screen, asks=options.get("on_pending") == "wait")
        finally:
            unshown = screen.finish()
        result = await run.result()
    if text := unshown or (result.text if result.status == "complete" else ""):
        click.echo(inert(text).rstrip())
    if result.status == "stopped":
        click.echo(inert(f"The run stopped early: {result.reason}."), err=True)
    return result


async def _follow(run: Run[Any], screen: Screen, *, asks: bool) -> None:
    post, pendings = trio.open_memory_channel[Pending](math.inf)
    async with run.backpressure(_MOST_EVENTS_BEHIND) as events, open_background() as nursery:
        nursery.start_soon(screen.animate)
        nursery.start_soon(_cancel_on_signal, run)
        if asks:
            nursery.start_soon(ask_about, pendings, run, screen)
        async for event in events:
            screen.take(event)
            if asks and type(event) is PendingOpened:
                post.send_nowait(event.pending)


async def _cancel_on_signal(run: Run[Any]) -> None:
    """The first signal ends the run in good order. A second one finds the usual handlers back."""
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        await anext(signals)
    run.cancel()


class _ScreenHandler(logging.Handler):
    def __init__(self, screen: Screen) -> None:
        super().__init__(logging.WARNING)
        self._screen = screen

    def emit(self, record: logging.LogRecord) -> None:
        self._screen.say(self.format(record))


@contextmanager
def _logging_to(screen: Screen) -> Iterator[None]:
    """A tool's traceback can quote the model, so it too must reach the terminal as text."""
    usual, logging.lastResort = logging.lastResort, _ScreenHandler(screen)
    try:
        yield
    finally:
        logging.lastResort = usual
