"""`terzetto worker`, and the commands for runs that are on a fleet."""

import logging
import signal
from functools import partial
from typing import TYPE_CHECKING, Any

import click
import trio

from ..scopes import open_background
from ..stores.sql import DEFAULT_LEASE
from .loading import load, load_agents
from .options import (
    engine_on,
    fleet_from,
    fleet_options,
    in_trio,
    provider_from,
    provider_options,
    store_at,
    store_option,
)
from .text import inert, one_line

if TYPE_CHECKING:
    from ..fleet import Temporal

_SECONDS = click.FloatRange(0, min_open=True)


class _InertFormatter(logging.Formatter):
    """A tool's traceback can quote the model, so it too must reach the terminal as text."""

    def format(self, record: logging.LogRecord) -> str:
        return inert(super().format(record))


@click.command()
@click.argument("module")
@click.option("--context", metavar="MODULE:NAME", help="A function of a RunInfo that makes ctx.context.")
@click.option(
    "--runs", type=click.IntRange(1), default=1000, show_default=True, help="The most runs at once."
)
@click.option(
    "--grace",
    type=click.FloatRange(0),
    default=25.0,
    show_default=True,
    help="Seconds for a handover.",
)
@click.option(
    "--heartbeat",
    type=_SECONDS,
    default=2.0,
    show_default=True,
    help="Seconds between a run's signs of life.",
)
@click.option(
    "--lease",
    type=_SECONDS,
    default=DEFAULT_LEASE,
    show_default=True,
    help="Seconds until a dead worker's runs are free.",
)
@provider_options
@fleet_options
@store_option
@in_trio
async def worker(module: str, store: str, lease: float, **choices: Any) -> None:
    """Serve MODULE's agents by name. SIGTERM or Ctrl-C hands the runs over to other workers."""
    agents, fleet = load_agents(module), _required(choices)
    options = {name: choices[name] for name in ("runs", "grace", "heartbeat")}
    context = load(choices["context"]) if choices["context"] else None
    if not (context is None or callable(context)):
        raise click.UsageError(f"--context takes a function, and {choices['context']} is none.")
    log = logging.StreamHandler()
    log.setFormatter(_InertFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[log])
    kept = store_at(store, lease=lease)
    async with engine_on(kept, fleet, provider_from(choices)) as engine, open_background() as nursery:
        await nursery.start(partial(engine.fleet.serve, agents, context=context, **options))
        # Leaving this restores the usual handlers, so a second signal does not wait for the handover.
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            names = ", ".join(dict.fromkeys(agent.name for agent in agents))
            click.echo(inert(f"Serving {names} on {fleet.queue}, with {kept!r}."), err=True)
            await anext(signals)
        click.echo("Handing over.", err=True)


@click.command()
@click.argument("id")
@fleet_options
@store_option
@in_trio
async def wake(id: str, store: str, **choices: Any) -> None:
    """Have a worker take up a fleet's conversation that is paused, cancelled or failed."""
    async with engine_on(store_at(store), _required(choices)) as engine:
        await engine.fleet.wake(id)
    click.echo(f"Woke {one_line(id, 256)}.")


@click.command()
@click.argument("id")
@fleet_options
@store_option
@in_trio
async def cancel(id: str, store: str, **choices: Any) -> None:
    """Stop a run on a fleet, with its remote subagents. It can be woken again."""
    async with engine_on(store_at(store), _required(choices)) as engine:
        await engine.fleet.cancel(id)
    click.echo(f"Stopped {one_line(id, 256)}.")


COMMANDS = [worker, wake, cancel]


def _required(choices: dict[str, Any]) -> "Temporal":
    if fleet := fleet_from(choices):
        return fleet
    raise click.UsageError("Name the Temporal server, with --temporal HOST:PORT or TERZETTO_TEMPORAL.")
