"""`open_engine`, and the four ways to start a run."""

from __future__ import annotations

import functools
import math
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any, Unpack

import trio
from typing_extensions import TypeVar

from .actors.event_log import Replay
from .actors.opening import Opening
from .actors.tree import logger
from .agent import Agent
from .batch import Batch, InputT, MapOptions, Prompt, check_inputs, input_for, progress_bar
from .conversation import Conversation
from .execution import Execution, prepare
from .host import Host, check_provider
from .inputs import Input, to_items
from .item_keys import ItemKeys
from .posting import Postbox, load
from .protocol.errors import Busy, UsageError
from .protocol.pending import Answer
from .protocol.signatures import Signer
from .protocol.spec import AgentSpec
from .protocol.store import Store
from .protocol.usage import Budget
from .providers import Provider
from .providers.resources import Resources
from .result import Result
from .run import Run
from .run_options import LiveOptions, RunOptions, check_options, checked_answers
from .scopes import open_background
from .stores.keeper import Keeper, open_keeper
from .stores.names import check_labels, check_name

if TYPE_CHECKING:
    from .fleet import Fleet, Temporal
    from .telemetry import Integration
    from .telemetry.hub import Hub

OutputT = TypeVar("OutputT", default=str)

_KEEP_ALL = Replay()
_STARTS_PER_TICK = 4
_CLOCK_SLACK = 0.05
_POSTBOXES = 16


@asynccontextmanager
async def open_engine(
    provider: Provider | None = None,
    *,
    store: Store | None = None,
    secret: bytes | str | None = None,
    threads: int = 40,
    fleet: Temporal | None = None,
    telemetry: Iterable[Integration] = (),
    intercept: Callable[[AgentSpec], AgentSpec] | None = None,
) -> AsyncIterator[Engine]:
    """Open an engine, which owns connections, rate gates, the store and spawned runs.

    Leaving the block cancels the spawned runs, resumably. What the block raises comes out as it is.

    Args:
        provider: For agents and runs that name none. By default OpenRouter, with `OPENROUTER_API_KEY`.
        store: Keeps every conversation, so that it survives a crash and any process can continue it.
        secret: Signs approvals and conversations. An approval without its signature is then refused.
        threads: How many sync tools may run at once.
        fleet: The workers for `engine.fleet` and for remote subagents. It takes a store that they share.
        telemetry: Integrations that are told what every run does, such as `OpenTelemetry()`.
        intercept: Rewrites every agent of every tree as it is compiled. Test harnesses build on it.
    """
    if not trio.lowlevel.in_trio_task():
        raise UsageError("this engine needs trio: on asyncio, use terzetto.aio.open_engine")
    if provider is not None:
        check_provider(provider)
    if type(threads) is not int or threads < 1:
        raise UsageError(f"threads must be an integer from 1 up, not {threads!r}")
    if store is not None and not hasattr(store, "commit"):
        raise UsageError(f"a {type(store).__name__} is not a store: pass one such as SQLiteStore(path)")
    if fleet is not None and not hasattr(fleet, "queue"):
        raise UsageError(f"{fleet!r} is not a fleet: pass terzetto.fleet.Temporal(address)")
    signer = None if secret is None else Signer(secret)
    async with open_background() as services, open_keeper(store) as keeper:
        resources = Resources(services)
        hub = _start_hub(telemetry, services) if telemetry else None
        host = Host(provider, resources, threads, signer, intercept, hub)
        services.start_soon(host.broadcaster.run, name="terzetto broadcaster")
        try:
            linked = fleet._open(host, keeper) if fleet else nullcontext()
            async with linked as host.fleet, open_background() as spawned:
                engine = Engine(host, keeper, spawned)
                try:
                    yield engine
                finally:
                    engine._is_open = False
        finally:
            if hub:
                hub.close()
            await resources.aclose()


def _start_hub(integrations: Iterable[Integration], nursery: trio.Nursery) -> Hub:
    from .telemetry.hub import Hub

    return Hub(integrations, nursery)


class Engine:
    """Runs agents. Get one from `open_engine`, and share it between tasks."""

    def __init__(self, host: Host, keeper: Keeper | None, nursery: trio.Nursery) -> None:
        self._host = host
        self._keeper = keeper
        self._nursery = nursery
        self._starting = trio.Semaphore(_STARTS_PER_TICK)
        self._postbox = functools.lru_cache(_POSTBOXES)(lambda id: Postbox(self.store, host, id))
        self._is_open = True

    async def _prepare(
        self, agent: Agent[Any], input: Input | None, options: RunOptions, **how: Any
    ) -> Execution:
        # Passing this is a checkpoint. A thousand runs that start at once would otherwise all do each
        # step in the same tick, stalling the host and holding every response in memory together.
        async with self._starting:
            self._check_open()
            await self._host.preload(agent, options.get("provider"))
        execution = await prepare(self._host, self._keeper, agent, input, options, **how)
        self._check_open()  # If it closed in the meantime, the keeper gives the lease up.
        return execution

    def _check_open(self) -> None:
        if not self._is_open:
            raise UsageError("the engine is closed: use it inside its `async with open_engine()` block")

    @property
    def store(self) -> Store:
        """The store. Raises `UsageError` if the engine has none."""
        if self._keeper is None:
            raise UsageError("this needs a store: use open_engine(store=...)")
        return self._keeper.store

    @property
    def fleet(self) -> Fleet:
        """The fleet. Raises `UsageError` if the engine has none."""
        return self._host.require_fleet("this")

    async def _prepare_live(self, agent: Agent[Any], input: Input | None, options: LiveOptions) -> Run[Any]:
        check_options(options, LiveOptions)
        return Run(await self._prepare(agent, input, options, replay=options.get("replay", _KEEP_ALL)))

    async def run(
        self, agent: Agent[OutputT], input: Input | None = None, **options: Unpack[RunOptions]
    ) -> Result[OutputT]:
        """Run to the end or to a pause, inside the caller's cancel scope.

        Raises:
            TerzettoError: One plain error, whose `result` has the conversation so far.
        """
        check_options(options, RunOptions)
        execution = await self._prepare(agent, input, options)
        await execution.run()
        return execution.outcome()

    @asynccontextmanager
    async def open_run(
        self, agent: Agent[OutputT], input: Input | None = None, **options: Unpack[LiveOptions]
    ) -> AsyncIterator[Run[OutputT]]:
        """Start a run that lives as long as the block. Leaving it cancels whatever has not finished.

        If the run fails and the block never learns of it, leaving the block raises the error.
        """
        run = await self._prepare_live(agent, input, options)
        async with open_background() as nursery:
            nursery.start_soon(run._drive, name="terzetto run")
            yield run
        if not run._error_was_seen:
            run._raise_error()

    async def spawn(
        self, agent: Agent[OutputT], input: Input | None = None, **options: Unpack[LiveOptions]
    ) -> Run[OutputT]:
        """Start a run that the engine owns, so that it outlives the caller. Its error stays in the `Run`."""
        run = await self._prepare_live(agent, input, options)
        self._nursery.start_soon(_drive_unattended, run, name="terzetto run")
        return run

    @asynccontextmanager
    async def map(
        self,
        agent: Agent[OutputT],
        inputs: Iterable[InputT] | AsyncIterable[InputT],
        *,
        prompt: Prompt[InputT] | None = None,
        **options: Unpack[MapOptions],
    ) -> AsyncIterator[Batch[OutputT, InputT]]:
        """Run the agent on each input. Iterate over the batch for each result or error as it ends.

        Leaving the block cancels what has not finished. A bad key or an empty account halts the batch.

        Args:
            prompt: Makes the model's input from one of yours, such as a path or a row. It may be async.
                What it raises is that item's error.
        """
        check_inputs(inputs)
        check_options(options, MapOptions)
        concurrency, budget, key = options.get("concurrency", 64), options.get("budget"), options.get("key")
        provider, labels = options.get("provider"), options.get("labels") or {}
        if type(concurrency) is not int or concurrency < 1:
            raise UsageError(f"concurrency must be an integer from 1 up, not {concurrency!r}")
        if prompt is not None and not callable(prompt):
            raise UsageError("prompt must be a function of one input; text for all goes in the instructions")
        if key is not None or labels:
            _ = self.store
            check_labels(labels)
        spend = self._host.spend(budget or Budget())
        await self._host.preload(agent, provider)
        spec = self._host.compile(agent, spend.budget, provider)  # What would fail every item fails here.
        if item_keys := None if key is None else ItemKeys(key, agent, labels):
            labels = item_keys.labels
            await item_keys.check(self.store)
            await item_keys.carry_over(self.store, spend if budget else None, spec.model, self._host.now)
        seconds = spend.budget.seconds
        deadline = math.inf if seconds is None else trio.current_time() + seconds
        shared: RunOptions = {"context": options.get("context"), "provider": provider, "labels": labels}

        async def prepare_one(given: Any) -> Execution:
            input = await input_for(given, prompt)
            keyed: RunOptions = {**shared, "key": item_keys.next(input)} if item_keys else shared
            try:
                return await self._prepare(agent, input, keyed, spend=spend, deadline=deadline)
            except Busy as busy:
                # Most likely this very batch crashed. A runner that is alive will have renewed its lease.
                await trio.sleep(busy.retry_after + _CLOCK_SLACK)
                return await self._prepare(agent, input, keyed, spend=spend, deadline=deadline)

        with progress_bar(agent.name, inputs, shown=options.get("progress", False)) as advance:
            batch = Batch[OutputT, InputT](prepare_one, concurrency, advance)
            async with open_background() as nursery:
                nursery.start_soon(batch._feed, inputs, name="terzetto batch")
                yield batch

    async def send(
        self, id: str, *, input: Input | None = None, answers: Iterable[Answer] = (), key: str | None = None
    ) -> None:
        """Post to a stored conversation, with no agent or API key. Its live run, or the next, takes it up.

        An engine with a fleet also wakes a conversation that was submitted to it.

        Args:
            key: Makes input safe to send again: a repeat adds nothing. Answers always are.

        Raises:
            AnswerRefused: An answer is wrong, and nothing was posted.
            UnknownConversation: The store has no such id.
        """
        check_name(id)
        await self._postbox(id).post(Opening(to_items(input)[0], checked_answers(answers), key))
        if self._host.fleet:
            await self._host.fleet._wake_if_ours(id)

    async def load(self, id: str) -> Conversation:
        """A stored conversation, live or not, as it will be once its inbox has been taken up."""
        return await load(self.store, self._host, id)


async def _drive_unattended(run: Run[Any]) -> None:
    await run._drive()
    if error := run._execution.error:
        logger.warning("the spawned run of %r failed: %s", run.id, error)
