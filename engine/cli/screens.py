"""Shows a run: as a live tree on a terminal, and otherwise as plain lines on standard error.

Only the final answer goes to standard output, so that it can be piped.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click
import trio
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from ..protocol import events as ev
from .drawing import draw, totals, verdict
from .outline import Node, Outline
from .text import inert, one_line, spent

_FRAME_SECONDS = 0.1
_MOST_ROWS = 30


def screen_for(name: str, *, plain: bool) -> "Screen":
    console = Console(stderr=True)
    is_watched = sys.stdout.isatty() and sys.stderr.isatty() and not console.is_dumb_terminal
    return LiveScreen(name, console) if is_watched and not plain else Screen(name)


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
        self.say(totals(self.outline))
        return "".join(self._pieces)

    def _say_text(self) -> None:
        if text := "".join(self._pieces).strip():
            self.say(text)
        self._pieces.clear()

    def _call_ended(self, node: Node) -> None:
        path = " > ".join([each.name for each in node.ancestors()][::-1])
        self.say(
            "  ".join(filter(None, (f"{path} > {node.label}", verdict(node), spent(node.tally.usage()))))
        )

    def _write(self, text: str) -> None:
        click.echo(text, err=True)


class LiveScreen(Screen):
    """The tree, with the end of the root's text under it as that streams in."""

    def __init__(self, name: str, console: Console) -> None:
        super().__init__(name)
        self._console = console
        self._live: Live | None = None

    def frame(self) -> Group:
        width, height = self._console.size
        # The line that the cursor rests on must not scroll the top away.
        tree = draw(self.outline, min(height // 2 if self._pieces else height - 2, _MOST_ROWS), width)
        room = height - len(tree) - 2
        if not self._pieces or room < 1:
            return Group(*tree)
        self._pieces[:] = ["".join(self._pieces)]
        tail = Text(inert(self._pieces[0][-room * width :])).wrap(self._console, width)
        return Group(*tree, Text(), *list(tail)[-room:])

    @contextmanager
    def hushed(self) -> Iterator[None]:
        self._clear()
        with super().hushed():
            yield

    async def animate(self) -> None:
        try:
            while True:
                if self._held is None:
                    self._live = self._live or Live(console=self._console, auto_refresh=False, transient=True)
                    self._live.start()
                    self._live.update(self.frame(), refresh=True)
                await trio.sleep(_FRAME_SECONDS)
        finally:
            self._clear()

    def finish(self) -> str:
        width, height = self._console.size
        self._console.print(Group(*draw(self.outline, min(height // 2, _MOST_ROWS), width), Text()))
        return "".join(self._pieces)

    def _clear(self) -> None:
        if self._live:
            self._live.stop()
        self._live = None

    def _call_ended(self, node: Node) -> None:
        """The tree shows it."""

    def _write(self, text: str) -> None:
        self._console.print(Text(text), soft_wrap=True)
