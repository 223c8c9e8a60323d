"""One parent's subagents, on default settings, against a server that answers most of them with 429."""

import sys
import time
from itertools import product

import click
import httpx
import trio

from terzetto import Agent, open_engine, tool
from terzetto.providers import Compatible

from .door import Door
from .script import Script
from .server import open_server

_MOST_OVER_IDEAL = 1.3
_MOST_REFUSED = 0.05


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def _seconds_for(script: Script, url: str) -> float:
    """The server refuses the parent's last request unless every child has given its answer."""
    parent = Agent("bench", tools=[Agent("bench", name="delegate", tools=[add]).as_tool(lifecycle="sync")])
    async with open_engine(Compatible(url, api="responses")) as engine:
        start = time.perf_counter()
        await engine.run(parent, script.prompt)
        return time.perf_counter() - start


@click.command(context_settings={"show_default": True})
@click.option("--subagents", default=2000, type=click.IntRange(1))
@click.option("--rounds", default=1, type=click.IntRange(0), help="Of calls, before a subagent's answer.")
@click.option("--admits", default=20, type=click.IntRange(2), help="Requests at a time.")
@click.option("--wait-ms", default=200, type=click.IntRange(1), help="A reply takes 0.5 to 1.5 times this.")
def main(subagents: int, rounds: int, admits: int, wait_ms: int) -> None:
    """Measure how full the gate keeps a server that limits requests, and how often it is refused."""
    script = Script(rounds=rounds, calls=1, deltas=5, wait_ms=wait_ms, subagents=subagents)
    requests = subagents * (rounds + 1)
    click.echo(
        "| Admitted at a time | Retry-After | Time | Ideal | Ratio | Opening refusals | Later refusals |"
    )
    click.echo("|---" * 7 + "|")
    has_missed = False
    for halves, retry_after in product((False, True), (None, 1)):
        with open_server(Door(admits, requests // 2 if halves else None, retry_after)) as server:
            seconds = trio.run(_seconds_for, script, server.url)
            door = Door(**httpx.get(server.url, trust_env=False).json())
        if door.admitted != requests:
            raise click.ClickException(f"{door.admitted} requests were served, and not {requests}")
        ratio, refused = seconds / door.ideal, door.later_refusals / (door.later_refusals + requests)
        has_missed |= ratio > _MOST_OVER_IDEAL or refused >= _MOST_REFUSED
        cells = [
            f"{admits}, then {door.width}" if halves else str(admits),
            f"{retry_after} s" if retry_after else "none",
            *(f"{seconds:.1f} s", f"{door.ideal:.1f} s", f"{ratio:.2f}"),
            *(f"{door.opening_refusals:,}", f"{door.later_refusals:,} ({refused:.1%})"),
        ]
        click.echo(f"| {' | '.join(cells)} |")
    verdict = "missed" if has_missed else "met"
    click.echo(
        f"\nTargets ({_MOST_OVER_IDEAL} times the ideal, under {_MOST_REFUSED:.0%} refused): {verdict}."
    )
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
