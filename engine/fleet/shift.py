"""One worker's turn at one conversation: from where the journal stands until it rests or changes hands."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import trio
from attrs import frozen

from ..actors.seat import Seat
from ..actors.tree import Graft
from ..agent import Agent
from ..execution import Execution, prepare
from ..protocol import routes
from ..protocol.errors import Busy, FleetError
from ..protocol.spec import AgentSpec
from ..protocol.store import Summary
from ..protocol.usage import Budget
from ..scopes import open_background
from ..stores.labels import without_ours
from ..user_code import settled
from .lending import Borrower, Lender
from .terms import Ancestors, Terms
from .ties import Ties

if TYPE_CHECKING:
    from .fleet import Fleet

_BUSY_POLL = 0.05
_LEASE_POLL = 0.5


@frozen
class RunInfo:
    """What a worker's `context` factory is told.

    Attributes:
        agent: The name of the one about to run.
        conversation: The id of the root of its tree, and `labels` that conversation's.
    """

    agent: str
    conversation: str
    labels: Mapping[str, str]


@frozen
class Service:
    """What a worker offers."""

    fleet: Fleet
    agents: Mapping[str, Agent[Any]]
    context: Callable[[RunInfo], Any] | None
    grace: float


class Shift:
    """`free_slots` adds to the number of runs that the worker may take."""

    def __init__(self, service: Service, id: str, free_slots: Callable[[int], None]) -> None:
        self._service = service
        self._fleet = service.fleet
        self._id = id
        self._free_slots = free_slots
        self._waits = 0
        self._is_handing_over = False
        self._scope = trio.CancelScope()
        self._leaving = trio.Event()
        self._execution: Execution | None = None

    def cancel(self) -> None:
        self._scope.cancel()

    def hand_over(self) -> None:
        self._leaving.set()

    async def run(self) -> bool:
        """Says whether the conversation was left with work to do."""
        with self._scope:
            async with open_background() as nursery:
                nursery.start_soon(self._leave_when_asked)
                if execution := await self._take_over():
                    await execution.run()
                    execution.outcome()
        return self._scope.cancel_called

    async def _take_over(self) -> Execution | None:
        fleet = self._fleet
        while True:
            summary, terms = await fleet._look_up(self._id)
            if not (summary and terms):
                raise FleetError(
                    f"the workers on {fleet.queue!r} use {fleet._store!r}, which lacks {self._id!r}: "
                    "it was deleted, or they do not share the store of its sender"
                )
            if summary.status == "complete" and not summary.unread:
                return None
            if not summary.is_live:
                with contextlib.suppress(Busy):
                    return await self._prepare(summary, terms)
            await trio.sleep(_LEASE_POLL)

    async def _prepare(self, summary: Summary, terms: Terms) -> Execution:
        fleet, agents, above = self._fleet, self._service.agents, terms.above
        agent = agents.get(terms.agent)
        if agent is None:
            raise FleetError(
                f"the workers on {fleet.queue!r} serve no agent named {terms.agent!r}, "
                f"only {', '.join(sorted(agents))}"
            )
        ancestors = [(name, agents.get(name)) for name in above.agents] if above else []
        terms.check_guards(ancestors, agent)
        spend = (Borrower if above else Lender)(terms.budget)
        spend.gate = self._hold_while_leaving
        execution = self._execution = await prepare(
            fleet._host,
            fleet._keeper,
            agent,
            None,
            {"conversation": self._id, "context": await self._context(summary, terms)},
            spend=spend,
            above=self._compile(ancestors, agent),
            graft=above and Graft(above.conversation, above.route, (*above.agents[1:], agent.name)),
        )
        self._ties.ancestors, self._ties.waiting = ancestors, self._without_slot
        self._ties.is_handing_over = lambda: self._is_handing_over
        if isinstance(spend, Borrower):
            spend.tree, spend.waiting = execution.tree, self._without_slot
        return execution

    @property
    def _ties(self) -> Ties:
        assert self._execution
        assert isinstance(self._execution.tree.ties, Ties)
        return self._execution.tree.ties

    def _compile(self, ancestors: Ancestors, agent: Agent[Any]) -> AgentSpec | None:
        """The parent's spec, which hands down guards and a provider just as it does in one process."""
        spec = None
        for _, ancestor in ancestors:
            if ancestor:
                spec = self._fleet._host.compile(ancestor, Budget(), agent.provider, spec)
        return spec

    async def _context(self, summary: Summary, terms: Terms) -> Any:
        if self._service.context is None:
            return None
        id = terms.above.conversation if terms.above else summary.id
        root = (await self._fleet._look_up(id))[0] if terms.above else summary
        if root is None:
            raise FleetError(f"{id!r}, the root of {self._id!r}, was deleted")
        return await settled(self._service.context(RunInfo(terms.agent, id, without_ours(root.labels))))

    @contextlib.contextmanager
    def _without_slot(self) -> Iterator[None]:
        """A run that waits for another must not keep that one from finding a worker."""
        self._waits += 1
        if self._waits == 1:
            self._free_slots(1)
        try:
            yield
        finally:
            self._waits -= 1
            if not self._waits:
                self._free_slots(-1)

    # Handing over. Nothing new starts, and what has started may finish, so the next worker repeats nothing.

    async def _leave_when_asked(self) -> None:
        await self._leaving.wait()
        with trio.move_on_after(self._service.grace):
            while self._execution and self._is_busy(self._execution):  # noqa: ASYNC110
                await trio.sleep(_BUSY_POLL)
        self._is_handing_over = not self._scope.cancel_called
        self._scope.cancel()

    def _is_busy(self, execution: Execution) -> bool:
        tree = execution.tree
        return (
            self._ties.spend.has_requests_in_flight
            or not tree.is_journaled
            or any(map(_has_body_running, tree.seats.values()))
        )

    async def _hold_while_leaving(self) -> None:
        assert self._execution
        # A body that is in `ctx.run` can finish only if its child does.
        if self._leaving.is_set() and not any(map(routes.is_nested, self._execution.tree.seats)):
            await trio.sleep_forever()


def _has_body_running(seat: Seat) -> bool:
    """Subagents and `retry_safe` tools are taken up again by the next worker."""
    tools = {**seat.spec.tools, **(seat.plan.tools if seat.plan else {})}
    for state in seat.ledger.open.values():
        tool = tools.get(state.call.name)
        if state.started and not state.waits and not (tool and (tool.is_subagent or tool.retry_safe)):
            return True
    return False
