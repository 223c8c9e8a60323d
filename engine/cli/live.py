"""The screen for a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from .drawing import draw
from .outline import Node
from .screens import Screen
from .text import inert

_FRAME_SECONDS = 0.1
_MOST_ROWS = 30


class LiveScreen(Screen):
    """The tree, with the end of the root's text under it as that streams in."""

    def __init__(self, name: str, console: Console) -> None:
        super().__init__(name)
        self._console = console
        self._live: Live | None = None

    def frame(self) -> Group:
        width, height = self._console.size
        width = max(width - 3, 1)  # An echoed ^C that wrapped would leave a stale line behind.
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
