"""An integration, and the queue and task that keep it away from the runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import trio

from ..actors.mailbox import Mailbox
from ..actors.tree import logger
from ..user_code import settled
from .records import Invocation, Record
from .redaction import Recording

if TYPE_CHECKING:
    from ..agent import Agent

_MOST_PER_TICK = 256


class Integration:
    """Subclass this, and pass an instance to `open_engine(telemetry=[...])`.

    What its methods raise is logged, and reaches neither a run nor another integration.

    Attributes:
        recording: The content that it is given.
        backlog: How many records may wait for `on_event`. More are dropped, and their number is logged.
        flush_timeout: Seconds that leaving the engine waits for the backlog, also under cancellation.
    """

    recording: Recording = Recording()
    backlog: int = 100_000
    flush_timeout: float = 5.0

    @property
    def name(self) -> str:
        return type(self).__name__

    def covers(self, agent: Agent[Any]) -> bool:
        """Whether to be told of this agent. If not, it is not told of the agent's subagents either."""
        return True

    async def on_event(self, invocation: Invocation, record: Record) -> None:
        """Is given each record in order, in a task of its own. It may be slow, but must not block trio."""

    def in_place(self, invocation: Invocation, record: Record) -> None:
        """Is given each record at once, and must be quick.

        The start and the end of an invocation, a model call or a tool call come in the task that does
        that work, so a context variable that is set between them is seen by the code in between.
        """


class Feed:
    def __init__(self, integration: Integration) -> None:
        self.integration = integration
        self._queue: Mailbox[tuple[Invocation, Record] | None] = Mailbox()
        # The records of a cancellation are among those most wanted.
        self._scope = trio.CancelScope(shield=True)
        self._waiting = self._dropped = self._failures = 0

    def tell(self, invocation: Invocation, record: Record) -> None:
        try:
            self.integration.in_place(invocation, record)
        except Exception:
            self.note_failure()
        if self._waiting < self.integration.backlog and self._queue.is_open:
            self._waiting += 1
            self._queue.post((invocation, record))
            return
        if not self._dropped:
            logger.warning("the integration %s has fallen behind, and misses records", self.integration.name)
        self._dropped += 1

    def note_failure(self) -> None:
        """One that fails once mostly fails every time, so only the first traceback is logged."""
        if not self._failures:
            logger.exception("the integration %s raised", self.integration.name)
        self._failures += 1

    def close(self) -> None:
        self._queue.is_open = False
        self._queue.post(None)
        self._scope.deadline = trio.current_time() + self.integration.flush_timeout

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        with self._scope:
            while self._queue.is_open or self._waiting:
                for told in filter(None, await self._queue.receive()):
                    try:
                        await settled(self.integration.on_event(*told))
                    except Exception:
                        self.note_failure()
                    self._waiting -= 1
                    if self._waiting % _MOST_PER_TICK == 0:
                        await trio.lowlevel.checkpoint()
        if (missed := self._dropped + self._waiting) or self._failures > 1:
            name = self.integration.name
            logger.warning(
                "the integration %s missed %d records and raised %d times", name, missed, self._failures
            )
