"""The agents and the engine that Terzetto's workers share."""

import contextlib
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from terzetto import Agent, Engine, open_engine, step_count_is, tool
from terzetto.providers import Compatible

from .meter import MODEL, NO_LIMIT, add, job

leaf = Agent(MODEL, name="delegate", tools=[tool(add)], stop_when=step_count_is(NO_LIMIT))
# The parent waits for its children within the round, as it does in every peer.
root = Agent(MODEL, tools=[leaf.as_tool(lifecycle="sync")]) if job.delegates else leaf


@contextlib.asynccontextmanager
async def open_bench_engine() -> AsyncIterator[Engine]:
    with contextlib.ExitStack() as stack:
        options = {}
        if job.in_process:
            from .in_process import InProcess

            provider = InProcess()
        else:
            provider = Compatible(job.url, api="responses")
        if job.sqlite:
            from terzetto.stores import SQLiteStore

            # Not the system's temporary folder, which may be in memory and make syncing free.
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=job.folder))
            options["store"] = SQLiteStore(Path(folder, "bench.db"))
        async with open_engine(provider, **options) as engine:
            yield engine
