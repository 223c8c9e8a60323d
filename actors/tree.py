"""What all the loops of one run have in common."""

from __future__ import annotations

import logging
import math
from collections.abc import Awaitable, Callable, MutableMapping
from typing import TYPE_CHECKING, Any, Protocol

import trio
from attrs import define, field, frozen

from ..protocol import routes
from ..protocol.entries import Allowed, Entry
from ..protocol.jsontext import Json, JsonObject
from ..protocol.ledger import Ledger
from ..protocol.signatures import Signer
from .event_log import EventLog
from .spend import Spend

if TYPE_CHECKING:
    from .inbox import Inbox
    from .seat import Seat

logger = logging.getLogger("terzetto")


class Writer(Protocol):
    """Takes a tree's entries to its store. They become durable in the order given, across all routes."""

    def write(self, route: str, position: int, entry: Entry) -> None: ...

    async def flush(self) -> None:
        """Wait until all that has been written is durable.

        If the store fails, the writer fails the tree, and this raises the `StoreError`.
        """


@frozen
class Graft:
    """Where a tree belongs, if its root is the subagent of a conversation in another process."""

    conversation: str
    route: str
    path: tuple[str, ...]


class Ties(Protocol):
    """What a tree tells its engine, if that can place parts of it in other processes."""

    def allowed(self, entry: Allowed) -> None: ...

    def call_ended(self, route: str) -> None: ...

    async def close(self) -> None: ...


@define(eq=False, kw_only=True)
class Tree:
    """A root loop and everything under it.

    Attributes:
        journals: The entries of every loop there has been, by route.
        now: Unix time.
        check: Raises `InvalidArguments` if a value does not fit a JSON Schema.
        waits_for_answers: Whether the root stays alive for answers instead of pausing.
        host: What the engine gives its own tools to work with. Actors do not look inside.
        error: What failed the run.
        stale_approval: One that could not be acted on. It is raised once the rest has run its course.
        seats: Of the loops that are running, by route.
        steers_in_hooks: Steering messages that hooks are still screening. The root does not end before them.
        deferred_ids: The ids that tools have given to `ctx.defer`, anywhere in the tree.
    """

    id: str
    journals: MutableMapping[str, list[Entry]]
    spend: Spend
    now: Callable[[], float]
    check: Callable[[Json, JsonObject], None]
    context: Any = None
    writer: Writer | None = None
    inbox: Inbox | None = None
    events: EventLog | None = None
    signer: Signer | None = None
    waits_for_answers: bool = False
    host: Any = None
    graft: Graft | None = None
    ties: Ties | None = None
    on_reply: Callable[[], None] | None = None

    nursery: trio.Nursery | None = None  # Once the run has started. Its scope is the whole tree's.
    is_cancelled: bool = False
    seats: dict[str, Seat] = field(factory=dict)
    error: Exception | None = None
    stale_approval: Exception | None = None
    deadline: float = math.inf
    deferred_ids: set[str] = field(factory=set)
    steers_in_hooks: int = 0
    _is_started: bool = False

    def locate(self, route: str) -> tuple[str, str]:
        """The conversation and the route that a place here has in the whole tree."""
        if self.graft is None:
            return self.id, route
        return self.graft.conversation, routes.join(self.graft.route, route) if route else self.graft.route

    @property
    def is_journaled(self) -> bool:
        """Whether no loop has entries waiting in its mailbox."""
        return all(seat.mailbox.is_empty for seat in self.seats.values())

    def start_budget(self, root: Ledger) -> None:
        """Hold the run to its budget, less what it had spent before a pause or a crash."""
        self.deferred_ids.update(root.deferred)
        if self._is_started:
            return
        self._is_started = True
        self.spend.carry(root.usage - root.spent_before)
        if (seconds := self.spend.budget.seconds) is not None:
            self.deadline = min(self.deadline, trio.current_time() + seconds - root.seconds)
        assert self.nursery
        self.nursery.cancel_scope.deadline = self.deadline

    def enter(self, nursery: trio.Nursery) -> None:
        self.nursery = nursery
        if self.is_cancelled:
            self.cancel()

    def cancel(self) -> None:
        self.is_cancelled = True
        if self.nursery:
            self.nursery.cancel_scope.cancel()

    def fail(self, error: Exception) -> None:
        """End the whole run, for a fault that no one call is to blame for."""
        self.error = self.error or error
        self.cancel()

    def detach(self, work: Callable[[], Awaitable[object]], timeout: float) -> None:
        assert self.nursery
        self.nursery.start_soon(run_detached, work, timeout)


async def run_detached(work: Callable[[], Awaitable[object]], timeout: float) -> None:
    with trio.move_on_after(timeout) as scope:
        try:
            await work()
        except Exception:
            logger.exception("detached work failed")
    if scope.cancelled_caught:
        logger.warning("detached work was cancelled after %g s", timeout)
