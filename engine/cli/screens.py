"""Shows a run: as a live tree on a terminal, and otherwise as plain lines on standard error.

Only the final answer goes to standard output, so that it can be piped.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from ..protocol import events as ev
from .outline import Node, Outline
from .text import inert, one_line, spent


def screen_for(name: str, *, plain: bool) -> "Screen":
    if plain or not (sys.stdout.isatty() and sys.stderr.isatty()):
        return Screen(name)
    # Importing rich takes a tenth of the command's start.
    from rich.console import Console

    from .live import LiveScreen

    console = Console(stderr=True)
    return Screen(name) if console.is_dumb_terminal else LiveScreen(name, console)


class Screen:
    """A line for each call that ends."""

    def __init__(self, name: str) -> None:
        self.outline = Outline(name)
        self._pieces: list[str] = []  # The root's latest text, which may turn out to be the answer.
        self._failure = ""  # Told only if it is retried. Otherwise it is the run's error.
        self._held: list[str] | None = None

    def take(self, event: ev.Event) -> None:
        if type(event) is ev.TextDelta:
            if not event.route:
                self._pieces.append(event.text)
            return
        if ended := self.outline.take(event):
            self._call_ended(ended)
        if self._failure and isinstance(event, ev.Throttled | ev.RequestStarted) and not event.route:
            self.say(f"Trying again after: {one_line(self._failure)}")
            self._failure = ""
        match event:
            case ev.RequestStarted() if not event.route:
                self._say_text()
            case ev.RequestEnded() if not event.route and event.response and event.response.calls:
                self._say_text()
            case ev.RequestRetracted() if not event.route:
                self._pieces.clear()
                self._failure = event.error

    def say(self, text: str) -> None:
        if self._held is None:
            self._write(inert(text))
        else:
            self._held.append(text)

    @contextmanager
    def hushed(self) -> Iterator[None]:
        """Keep off the terminal while the user is asked something."""
        held: list[str] = []
        self._held = held
        try:
            yield
        finally:
            self._held = None
            for text in held:
                self.say(text)

    async def animate(self) -> None:
        """Keep the screen up to date until cancelled."""

    def finish(self) -> str:
        """Draw the end of the run. Returns the text that has not been shown for good."""
        self.say(self.outline.totals)
        return "".join(self._pieces)

    def _say_text(self) -> None:
        if text := "".join(self._pieces).strip():
            self.say(text)
        self._pieces.clear()

    def _call_ended(self, node: Node) -> None:
        path = " > ".join([each.name for each in node.ancestors()][::-1])
        self.say("  ".join(filter(None, (f"{path} > {node.label}", node.verdict, spent(node.tally.usage())))))

    def _write(self, text: str) -> None:
        click.echo(text, err=True)
