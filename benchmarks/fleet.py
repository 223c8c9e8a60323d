"""What a run, a turn and a second of life cost on a fleet: `python -m benchmarks.fleet`. Linux only.

It starts PostgreSQL, Temporal's development server and one worker, and reads counters and CPU times
before and after each workload. The cost of a turn is the slope between short runs and long ones.
"""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import click
import httpx
import psycopg
import trio

from benchmarks import fleet_agents
from terzetto import open_engine
from terzetto.fleet import Temporal
from terzetto.stores import PostgresStore
from tests.postgres import running_server
from tests.temporal import free_port, running_temporal

SHORT, LONG = 1, 101
TOOL_SECONDS = 0.05
METRICS_LAG = 1.5  # Temporal's are up to a second behind.
_STORE_COUNTERS = """
SELECT (SELECT coalesce(sum(length), 0) FROM terzetto_conversations),
       pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
       (pg_current_wal_insert_lsn() - '0/0') / 1000
"""


def cpu_ms(pid):
    """Of a process and all its descendants, living or ended."""
    try:
        times = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except FileNotFoundError:
        return 0
    return sum(map(int, times)) * 1000 / os.sysconf("SC_CLK_TCK") + sum(map(cpu_ms, children))


def resident_kb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1000


class Meters:
    def __init__(self, database, metrics_port, temporal_pid, worker_pid):
        self._database = database
        self._metrics = f"http://127.0.0.1:{metrics_port}/metrics"
        backend = Path(f"/proc/{database.info.backend_pid}/stat").read_text()
        postmaster = int(backend.rpartition(")")[2].split()[1])
        self._pids = {"worker": worker_pid, "PostgreSQL": postmaster, "Temporal": temporal_pid}
        self.worker = worker_pid

    def read(self):
        records, transactions, wal = map(float, self._database.execute(_STORE_COUNTERS).fetchone())
        metrics = httpx.get(self._metrics, trust_env=False).text

        def total(pattern):
            return sum(map(float, re.findall(rf"^{pattern} (\S+)$", metrics, re.MULTILINE)))

        own = os.times()
        return Counter(
            {
                "Journal records": records,
                "Write transactions": transactions,
                "WAL, kB": wal,
                "Temporal actions": total(r'action\{.*namespace="default".*\}'),
                "Temporal requests": total(
                    r'service_requests\{.*namespace="default".*service_name="frontend".*\}'
                ),
                "CPU of the sender or parent, ms": (own.user + own.system) * 1000,
                **{f"CPU of {name}, ms": cpu_ms(pid) for name, pid in self._pids.items()},
            }
        )


def between(before, after, count):
    return {name: (after[name] - before[name]) / count for name in after}


async def as_runs(engine, count, prompt):
    async def one():
        assert (await engine.fleet.run(fleet_agents.clerk, prompt)).text == "Done."

    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(one)


async def as_subagents(engine, count, prompt):
    result = await engine.run(fleet_agents.foreman, f"{count} {prompt}")
    assert result.usage.requests == 2 + count * int(prompt.split()[0])


async def cost_of(workload, engine, meters, count, turns):
    await trio.sleep(METRICS_LAG)
    before = meters.read()
    await workload(engine, count, f"{turns} {TOOL_SECONDS}")
    await trio.sleep(METRICS_LAG)
    return between(before, meters.read(), count)


async def cost_of_waiting(workload, engine, meters, count, seconds):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(workload, engine, count, "2 86400")
        await trio.sleep(5)
        while True:
            live = [each for each in await engine.store.list(status="running") if "fleet.000" in each.labels]
            if len(live) == count and not any(each.unread for each in live):
                break
            await trio.sleep(1)
        await trio.sleep(5)
        began, before = trio.current_time(), meters.read()
        await trio.sleep(seconds)
        cost = between(before, meters.read(), count * (trio.current_time() - began))
        memory = resident_kb(meters.worker)
        nursery.cancel_scope.cancel()
    async with trio.open_nursery() as nursery:
        for each in live:
            nursery.start_soon(engine.fleet.cancel, each.id)
    return cost, memory


async def measure(dsn, address, meters, count, seconds):
    columns = {}
    async with open_engine(store=PostgresStore(dsn), fleet=Temporal(address)) as engine:
        await as_subagents(engine, 10, "2 0")  # Imports and connections are paid for once.
        at_rest = resident_kb(meters.worker)
        for name, workload in (("run", as_runs), ("subagent", as_subagents)):
            waiting, memory = await cost_of_waiting(workload, engine, meters, count, seconds)
            if workload is as_runs:  # Later workloads reuse the memory that this one freed.
                click.echo(
                    f"Worker memory: {at_rest / 1000:.0f} MB, and {(memory - at_rest) / count:.0f} kB a run\n"
                )
            short = await cost_of(workload, engine, meters, count, SHORT)
            # Fewer and longer, so that the noise in what a run costs is spread over many turns.
            long = await cost_of(workload, engine, meters, count // 4, LONG)
            click.echo(f"Measured {name}s.", err=True)
            columns[f"One-turn {name}"] = short
            columns[f"Further turn of a {name}"] = between(short, long, LONG - SHORT)
            columns[f"Second of a live {name}"] = waiting
    click.echo(f"| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in short:
        click.echo(f"| {row} | {' | '.join(f'{column[row]:.2f}' for column in columns.values())} |")


@click.command()
@click.option("--agents", default=100, show_default=True, help="At once, in each workload.")
@click.option("--seconds", default=20.0, show_default=True, help="For which waiting agents are watched.")
def main(agents, seconds):
    metrics_port = free_port()
    with (
        running_server() as postgres,
        running_temporal("--metrics-port", str(metrics_port)) as (address, server),
    ):
        dsn = postgres.new_dsn()
        command = [
            "worker",
            fleet_agents.__name__,
            "--temporal",
            address,
            "--store",
            dsn,
            "--runs",
            str(2 * agents),
        ]
        with (
            subprocess.Popen([sys.executable, "-m", "terzetto", *command]) as worker,
            psycopg.connect(dsn, autocommit=True) as database,
        ):
            try:
                trio.run(
                    measure,
                    dsn,
                    address,
                    Meters(database, metrics_port, server.pid, worker.pid),
                    agents,
                    seconds,
                )
            finally:
                worker.terminate()


if __name__ == "__main__":
    main()
