"""`Temporal`, which names a fleet, and `Fleet`, which is an engine's way to it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import trio
from typing_extensions import TypeVar

from ..actors.cancellation import bare
from ..actors.children import Child
from ..actors.job import Job
from ..actors.opening import Opening
from ..actors.seat import Seat
from ..agent import Agent
from ..inputs import Input, to_items
from ..output import OutputType
from ..posting import Postbox, load
from ..protocol.errors import Busy, UnknownConversation, UsageError
from ..protocol.spec import AgentSpec
from ..protocol.store import Acquire, Summary
from ..protocol.usage import Budget
from ..result import Result, result_of
from ..run_options import check_options
from ..scopes import open_background
from ..starting import new_id
from ..stores import MemoryStore
from ..stores.keeper import Keeper
from ..stores.names import check_labels, check_name
from .lending import Lender
from .link import Link, open_link
from .outcome import ending_of
from .remote import RemoteChild
from .shift import RunInfo, Service
from .tails import Tails
from .terms import Terms, guards_of
from .ties import Ties
from .worker import Worker

if TYPE_CHECKING:
    from ..host import Host

OutputT = TypeVar("OutputT", default=str)


class Temporal:
    """A fleet: the workers that serve one task queue. Give it to `open_engine(fleet=...)`.

    Args:
        address: The Temporal server's host and port.
        options: For `temporalio.client.Client.connect`, such as `namespace`, `tls` and `api_key`.
    """

    def __init__(self, address: str, *, queue: str = "terzetto", **options: Any) -> None:
        check_name(address, "a Temporal server's address")
        check_name(queue, "a task queue")
        self.address = address
        self.queue = queue
        self._options = options

    def __repr__(self) -> str:
        return f"Temporal({self.address!r}, queue={self.queue!r})"

    @contextlib.asynccontextmanager
    async def _open(self, host: Host, keeper: Keeper | None) -> AsyncIterator[Fleet]:
        if keeper is None or isinstance(keeper.store, MemoryStore):
            raise UsageError("a fleet needs a store that its workers can share, such as PostgresStore(dsn)")
        async with open_link(self.address, self._options, keeper.store.lease) as link:
            async with open_background() as nursery:
                # Shielded, since cancelled runs have their children's last entries to read.
                tails, reading = Tails(keeper.store), trio.CancelScope(shield=True)
                nursery.start_soon(tails.serve, reading, name="terzetto tails")
                try:
                    yield Fleet(link, tails, host, keeper, self.queue)
                finally:
                    reading.cancel()


class SubmitOptions(TypedDict, total=False):
    """As for `engine.run`, except that `conversation` is always an id."""

    conversation: str | None
    budget: Budget | None
    key: str | None
    labels: Mapping[str, str] | None


class Fleet:
    """Starts, awaits and serves runs on a fleet. Get one from `engine.fleet`.

    Any method may raise `FleetUnreachable`, after which it is safe to call it again.
    """

    def __init__(self, link: Link, tails: Tails, host: Host, keeper: Keeper, queue: str) -> None:
        self.queue = queue
        self._link = link
        self._tails = tails
        self._host = host
        self._keeper = keeper
        self._store = keeper.store

    async def submit(
        self, agent: Agent[Any] | str, input: Input | None = None, **options: Unpack[SubmitOptions]
    ) -> str:
        """Have a worker start or continue a conversation, and return its id. The run outlives this process.

        Args:
            agent: It goes by name. Given the agent itself, a worker that lacks its guards refuses it.
        """
        check_options(options, SubmitOptions)
        if not isinstance(agent, Agent | str):
            raise UsageError(f"expected an Agent or its name, not {agent!r}")
        opening = Opening(to_items(input)[0], key=options.get("key"))
        if opening.key is not None:
            check_name(opening.key, "a key")
        id, labels = options.get("conversation"), options.get("labels") or {}
        if id is None and not (opening.items or opening.key):
            raise UsageError("a run needs input, or a conversation or key to continue")
        id = new_id(opening.key) if id is None else id
        check_name(id)
        check_labels(labels)
        name, guards = (agent, None) if isinstance(agent, str) else (agent.name, guards_of((), agent))
        terms = Terms(name, self.queue, options.get("budget") or Budget(), guards)
        async with self._enrolled(id, terms, labels, None, create=bool(opening.items)) as is_enrolled:
            if not is_enrolled and (await self._look_up(id))[1] != terms:
                raise Busy(f"{id!r} is running with another agent, budget or queue: use engine.send")
            if opening.items:
                await Postbox(self._store, self._host, id).post(opening)
        await self._link.wake(self.queue, id)
        return id

    async def result(self, id: str, *, output: type[OutputT] = str) -> Result[OutputT]:  # type: ignore[assignment]
        """Wait for a conversation's run to end or pause. Cancelling this wait does not cancel the run.

        Its `usage` is that of the whole run, also before a pause.

        Raises:
            FleetError: The workers cannot run it, and the message says why.
            RunFailed: It failed on a worker. Waking it tries again.
        """
        was_cancelled = await self._link.wait((await self._terms(id)).queue, id)
        conversation = await load(self._store, self._host, id)
        ledger = conversation._ledger
        ended = ending_of(id, ledger, was_cancelled=was_cancelled)
        parse = None if output is str else OutputType(output).parse
        usage = ledger.usage - ledger.spent_before
        return result_of(parse, ledger, ended.status, ended.reason, usage, conversation)

    async def run(
        self, agent: Agent[OutputT] | str, input: Input | None = None, **options: Unpack[SubmitOptions]
    ) -> Result[OutputT]:
        """`submit`, and then `result`."""
        output: Any = agent.output if isinstance(agent, Agent) else str
        return await self.result(await self.submit(agent, input, **options), output=output)

    async def wake(self, id: str) -> None:
        """Have a worker take a conversation up where it stands. `engine.send` does this by itself."""
        terms = await self._terms(id)
        await self._link.wake(terms.queue, terms.above.conversation if terms.above else id)

    async def cancel(self, id: str) -> None:
        """Cancel a run and its remote subagents, resumably. Returns once all of them have stopped."""
        await self._stop((await self._terms(id)).queue, id)

    async def serve(
        self,
        agents: Iterable[Agent[Any]],
        *,
        context: Callable[[RunInfo], Any] | None = None,
        runs: int = 1000,
        grace: float = 25.0,
        heartbeat: float = 2.0,
        task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
    ) -> None:
        """Be a worker until cancelled. Cancellation is raised once every run has been handed over.

        Args:
            context: Makes `ctx.context` each time that a run is taken up. It may be async.
            runs: At once, not counting those that wait for a remote subagent or an allowance.
            grace: The seconds that requests and bodies are given to finish before a handover.
            heartbeat: The seconds between each run's signs of life, with which cancellations arrive.
        """
        if type(runs) is not int or runs < 1:
            raise UsageError(f"runs must be an integer from 1 up, not {runs!r}")
        if not (0 <= grace < math.inf and 0 < heartbeat < math.inf):
            raise UsageError("grace and heartbeat are numbers of seconds, and heartbeat is above 0")
        service = Service(self, _by_name(agents), context, grace)
        await self._store.tails([])  # A worker without its store would only take runs to fail them.
        await Worker(self._link, service, runs, heartbeat).serve(task_status.started)

    # What the engine calls.

    def _spend(self, budget: Budget) -> Lender:
        return Lender(budget)

    def _tie(self, root: Seat) -> Ties:
        return Ties(self, root)

    def _child(self, job: Job, spec: AgentSpec) -> Child:
        return RemoteChild(job, spec)

    async def _wake_if_ours(self, id: str) -> None:
        if terms := (await self._look_up(id))[1]:
            await self._link.wake(terms.queue, id)

    # What the fleet's parts share.

    async def _look_up(self, id: str) -> tuple[Summary | None, Terms | None]:
        found = await self._store.list(id=id)
        return (found[0], Terms.read(found[0].labels)) if found else (None, None)

    async def _terms(self, id: str) -> Terms:
        summary, terms = await self._look_up(id)
        if summary is None:
            raise UnknownConversation(f"the store has no conversation {id!r}")
        if terms is None:
            raise UsageError(f"{id!r} was never submitted to a fleet")
        return terms

    @contextlib.asynccontextmanager
    async def _enrolled(
        self, id: str, terms: Terms, labels: Mapping[str, str], parent: str | None, *, create: bool
    ) -> AsyncIterator[bool]:
        """Store the terms, unless the conversation is live. A new one lasts only if it gets a letter."""
        lease = None
        with contextlib.suppress(Busy):
            lease = await self._keeper.acquire(Acquire(id, {**labels, **terms.as_labels()}, parent, create))
        try:
            yield lease is not None
        finally:
            if lease:
                await lease.release()

    async def _stop(self, queue: str, id: str) -> None:
        await self._link.cancel(queue, id)
        # A live parent has cancelled its children by now. One whose worker had died has not.
        children = await self._store.list(parent=id)
        try:
            async with trio.open_nursery() as nursery:
                for child in children:
                    terms = Terms.read(child.labels)
                    if terms and (child.status not in ("complete", "stopped") or child.unread):
                        nursery.start_soon(self._stop, terms.queue, child.id)
        except BaseExceptionGroup as group:
            raise bare(group) from None


def _by_name(agents: Iterable[Agent[Any]]) -> dict[str, Agent[Any]]:
    named: dict[str, Agent[Any]] = {}
    for agent in agents:
        if not isinstance(agent, Agent):
            raise UsageError(f"expected an Agent, not {agent!r}")
        if named.setdefault(agent.name, agent) is not agent:
            raise UsageError(f"two agents are named {agent.name!r}, and a worker serves them by name")
    if not named:
        raise UsageError("a worker needs at least one agent to serve")
    return named
