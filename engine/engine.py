"""`open_engine`, and the four ways to start a run."""

from __future__ import annotations

import math
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, Unpack

import trio
from typing_extensions import TypeVar

from .actors.broadcaster import Replay
from .actors.spend import Spend
from .actors.tree import logger
from .agent import Agent
from .batch import Batch, progress_bar
from .execution import Execution, LiveOptions, RunOptions, check_options
from .host import Host
from .inputs import Input
from .protocol.errors import UsageError
from .protocol.signatures import Signer
from .protocol.spec import AgentSpec
from .protocol.usage import Budget
from .providers import Provider, Resources
from .result import Result
from .run import Run
from .scopes import open_background

OutputT = TypeVar("OutputT", default=str)

_KEEP_ALL = Replay()


@asynccontextmanager
async def open_engine(
    provider: Provider | None = None,
    *,
    secret: bytes | str | None = None,
    threads: int = 40,
    intercept: Callable[[AgentSpec], AgentSpec] | None = None,
) -> AsyncIterator[Engine]:
    """Open an engine, which owns connections, rate gates and spawned runs.

    Leaving the block cancels the spawned runs, resumably. What the block raises comes out as it is.

    Args:
        provider: For agents and runs that name none. By default OpenRouter, with `OPENROUTER_API_KEY`.
        secret: Signs approvals and conversations. An approval without its signature is then refused.
        threads: How many sync tools may run at once.
        intercept: Rewrites every agent of every tree as it is compiled. Test harnesses build on it.
    """
    if provider is not None and not hasattr(provider, "connect"):
        raise UsageError(f"{provider!r} is not a provider: pass one from terzetto.providers")
    signer = None if secret is None else Signer(secret)
    async with open_background() as services:
        resources = Resources(services)
        try:
            async with open_background() as spawned:
                engine = Engine(Host(provider, resources, threads, signer, intercept), spawned)
                try:
                    yield engine
                finally:
                    engine._is_open = False
        finally:
            await resources.aclose()


class Engine:
    """Runs agents. Get one from `open_engine`, and share it between tasks."""

    def __init__(self, host: Host, nursery: trio.Nursery) -> None:
        self._host = host
        self._nursery = nursery
        self._is_open = True

    async def _prepare(
        self, agent: Agent[Any], input: Input | None, options: RunOptions, **how: Any
    ) -> Execution:
        await trio.lowlevel.checkpoint_if_cancelled()
        if not self._is_open:
            raise UsageError("the engine is closed: use it inside its `async with open_engine()` block")
        return Execution(self._host, agent, input, options, **how)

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
        inputs: Iterable[Input] | AsyncIterable[Input],
        *,
        concurrency: int = 64,
        budget: Budget | None = None,
        context: Any = None,
        provider: Provider | None = None,
        progress: bool = False,
    ) -> AsyncIterator[Batch[OutputT]]:
        """Run the agent on each input. Iterate over the batch for each result or error as it ends.

        Leaving the block cancels what has not finished. A bad key or an empty account halts the batch.

        Args:
            concurrency: Runs at once.
            budget: For all the runs together. Once it is spent, the remaining items end as `"stopped"`.
            progress: Whether to draw a bar on standard error.
        """
        if isinstance(inputs, str):
            raise UsageError("map takes many inputs; for one, use engine.run")
        if type(concurrency) is not int or concurrency < 1:
            raise UsageError(f"concurrency must be an integer from 1 up, not {concurrency!r}")
        options: RunOptions = {"context": context, "provider": provider, "budget": budget}
        check_options(options, RunOptions)
        spend = Spend(budget or Budget())
        seconds = spend.budget.seconds
        deadline = math.inf if seconds is None else trio.current_time() + seconds
        self._host.compile(agent, spend.budget, provider)  # What would fail every item fails here.

        async def run_one(index: int, input: Input) -> Result[OutputT]:
            execution = await self._prepare(agent, input, options, spend=spend, deadline=deadline)
            await execution.run()
            return execution.outcome()

        with progress_bar(agent.name, inputs, shown=progress) as advance:
            batch = Batch(run_one, concurrency, advance)
            async with open_background() as nursery:
                nursery.start_soon(batch._feed, inputs, name="terzetto batch")
                yield batch


async def _drive_unattended(run: Run[Any]) -> None:
    await run._drive()
    if error := run._execution.error:
        logger.warning("the spawned run of %r failed: %s", run.id, error)
