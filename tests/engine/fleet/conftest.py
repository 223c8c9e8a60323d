import contextlib
import secrets
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import trio

from terzetto import open_engine
from terzetto.fleet import Temporal
from terzetto.scopes import open_background
from terzetto.stores import PostgresStore
from tests.engine.fleet import depot
from tests.engine.stores.office import Effects

REPOSITORY = Path(__file__).parents[3]


class Site:
    """A task queue, a store and a file of effects that no other test shares."""

    def __init__(self, address, dsn, folder):
        self.address, self.dsn, self.folder = address, dsn, folder
        self.queue = secrets.token_hex(4)
        self.effects = Effects(folder / "effects")
        self.labels = {"effects": str(self.effects.path)}
        self.lease = 15
        self.processes = []

    def engine(self, **options):
        options.setdefault("store", PostgresStore(self.dsn, lease=self.lease))
        return open_engine(fleet=Temporal(self.address, queue=self.queue), **options)

    @contextlib.asynccontextmanager
    async def worker(self, *agents, store=None, **options):
        """One in this process, with an engine of its own. Leaving the block hands its runs over."""
        agents = agents or (depot.boss, depot.loader, depot.packer)
        options = {"context": depot.context, "heartbeat": 0.2} | options
        async with self.engine(**{"store": store} if store else {}) as engine, open_background() as nursery:
            await nursery.start(partial(engine.fleet.serve, agents, **options))
            yield

    def command(self, *arguments):
        shared = ["--temporal", self.address, "--queue", self.queue, "--store", self.dsn]
        return [sys.executable, "-m", "terzetto", *arguments, *shared]

    async def start_workers(self, count, *options):
        module = depot.__name__
        command = self.command("worker", module, "--context", f"{module}:context", "--lease", str(self.lease))
        started = []
        for _ in range(count):
            log = self.folder / f"worker{len(self.processes)}.log"
            with log.open("w") as file:
                process = await trio.lowlevel.open_process([*command, *options], stderr=file, cwd=REPOSITORY)
            self.processes.append(process)
            started.append((process, log))
        for process, log in started:
            await self.until(
                lambda process=process, log=log: process.poll() is not None or "Serving" in log.read_text()
            )
            assert process.returncode is None, log.read_text()
        return [process for process, _ in started]

    async def run_command(self, *arguments):
        return await trio.run_process(
            self.command(*arguments), stdout=subprocess.DEVNULL, capture_stderr=True
        )

    def done(self, verb):
        """The first word after the verb, in each effect that has it."""
        return [line.split()[1] for line in self.effects.lines() if line.startswith(f"{verb} ")]

    def open_door(self):
        depot.door(self.effects).touch()

    async def until(self, condition):
        with trio.fail_after(90):
            while not condition():  # noqa: ASYNC110
                await trio.sleep(0.05)


@pytest.fixture
async def site(temporal_address, postgres_dsn, tmp_path):
    site = Site(temporal_address, postgres_dsn, tmp_path)
    try:
        yield site
    finally:
        with trio.CancelScope(shield=True):
            for process in site.processes:
                process.kill()
                await process.wait()
