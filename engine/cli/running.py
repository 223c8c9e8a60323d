"""`terzetto run` and `terzetto resume`."""

import os
import secrets
from contextlib import chdir
from typing import Any

import click
import trio
from attrs import evolve

from ..protocol.errors import TerzettoError
from ..protocol.store import Store
from ..stores.labels import CLI_OPTIONS
from .loading import load, load_agent
from .options import (
    budget_from,
    engine_on,
    fleet_from,
    fleet_options,
    in_trio,
    provider_from,
    run_options,
    store_at,
    store_option,
)
from .questions import can_ask, describe
from .screens import screen_for
from .stored import next_command, summary_of
from .watching import EXIT_STATUS, watch

_context_option = click.option(
    "--context", metavar="MODULE:NAME", help="The object that tools get as ctx.context."
)


@click.command()
@click.argument("agent", metavar="MODULE:AGENT")
@click.argument("prompt")
@run_options
@_context_option
@fleet_options
@store_option
@in_trio
async def run(prompt: str, plain: bool, store: str, **choices: Any) -> int:
    """Run an agent on PROMPT, or with - on standard input.

    MODULE is a module's name or the path of a .py file. At a terminal you are asked for approvals.
    Otherwise the run pauses, and exits with status 3.
    """
    choices["folder"] = os.getcwd()
    return await _run(store_at(store), secrets.token_hex(6), _prompt_text(prompt), choices, plain=plain)


@click.command()
@click.argument("id")
@click.argument("prompt", required=False)
@click.option("--agent", metavar="MODULE:AGENT", help="Needed if `terzetto run` did not start it.")
@run_options
@_context_option
@fleet_options
@store_option
@in_trio
async def resume(id: str, prompt: str | None, plain: bool, store: str, **choices: Any) -> int:
    """Take up a paused, cancelled or crashed conversation, or continue one with PROMPT.

    It runs in the folder and with the options that it was started with, unless you give others.
    """
    kept = store_at(store)
    remembered = CLI_OPTIONS.read((await summary_of(kept, id)).labels)
    if choices["provider"] or choices["base_url"]:
        remembered |= dict.fromkeys(("provider", "base_url", "api"))
    if choices["agent"] or "folder" not in remembered:
        remembered["folder"] = os.getcwd()
    choices = remembered | {name: value for name, value in choices.items() if value is not None}
    if not choices.get("agent"):
        raise click.UsageError("`terzetto run` did not start this conversation: name its agent with --agent.")
    if not await trio.Path(choices["folder"]).is_dir():
        raise click.UsageError(f"Its folder {choices['folder']!r} is gone: pass --agent to run it here.")
    # What was approved may name files relative to that folder.
    with chdir(choices["folder"]):
        return await _run(kept, id, prompt and _prompt_text(prompt), choices, plain=plain)


async def _run(store: Store, id: str, prompt: str | None, choices: dict[str, Any], *, plain: bool) -> int:
    agent = load_agent(choices["agent"])
    agent = evolve(agent, model=choices["model"]) if choices.get("model") else agent
    screen = screen_for(agent.name, plain=plain)
    async with engine_on(store, fleet_from(choices)) as engine:
        try:
            result = await watch(
                engine,
                agent,
                prompt,
                screen,
                conversation=id,
                labels=_as_labels(choices),
                provider=provider_from(choices),
                budget=budget_from(choices),
                context=load(choices["context"]) if choices.get("context") else None,
                on_pending="wait" if can_ask() else "pause",
            )
        except TerzettoError as error:
            if error.result:
                click.echo(f"To try again: {next_command('resume', id)}", err=True)
            raise
    for pending in result.pending:
        click.echo(describe(pending), err=True)
    if any(pending.kind == "approval" for pending in result.pending):
        click.echo(f"To approve: {next_command('approve', id)}", err=True)
    more = " PROMPT" if result.status == "complete" else ""
    click.echo(f"To continue: {next_command('resume', id)}{more}", err=True)
    return EXIT_STATUS[result.status]


def _as_labels(choices: dict[str, Any]) -> dict[str, str]:
    """So that a resume asks the same server under the same limits."""
    kept = {name: value for name, value in choices.items() if value is not None}
    if "base_url" in kept:
        kept["base_url"] = kept["base_url"].partition("?")[0]  # A query can hold a key.
    return CLI_OPTIONS.write(kept)


def _prompt_text(prompt: str) -> str:
    try:
        text = click.open_file("-", encoding="utf-8-sig").read() if prompt == "-" else prompt
    except UnicodeDecodeError:
        raise click.UsageError("Standard input is not UTF-8 text.") from None
    if not text.strip():
        raise click.UsageError("The prompt is empty.")
    return text
