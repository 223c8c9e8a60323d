"""The commands that need only a store: no agent, no key and no network."""

import shlex
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, get_args

import click
from click.core import ParameterSource

from ..protocol.entries import Status
from ..protocol.errors import UnknownConversation
from ..protocol.items import Message
from ..protocol.pending import Answer, Pending
from ..protocol.store import Store, StoredStatus, Summary
from ..stores.labels import CLI_OPTIONS, FLEET_TERMS, without_ours
from .options import engine_on, fleet_from, fleet_options, in_trio, store_at, store_option
from .outline import Outline
from .questions import describe, typed_value
from .text import counted, inert, one_line

_TREE_ROWS = 40
_MOST_PENDINGS = 20

_all_option = click.option("--all", "every", is_flag=True, help="Every call that waits for approval.")


@click.command("list")
@click.option("--status", type=click.Choice([*get_args(Status), "running"]))
@click.option("--label", "labels", multiple=True, metavar="NAME=VALUE")
@click.option("--limit", type=click.IntRange(1), default=30, show_default=True)
@store_option
@in_trio
async def list_(status: StoredStatus | None, labels: Sequence[str], limit: int, store: str) -> None:
    """List conversations, the latest first."""
    if not all("=" in label for label in labels):
        raise click.BadParameter("write it as NAME=VALUE", param_hint="--label")
    wanted = dict(label.split("=", 1) for label in labels)
    summaries = await store_at(store).list(status=status, labels=wanted, limit=limit + 1)
    rows = [
        (
            one_line(each.id, 256),
            _status(each),
            f"{datetime.fromtimestamp(each.updated_at):%Y-%m-%d %H:%M}",
            _about(each),
        )
        for each in summaries[:limit]
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
    if not rows or len(summaries) > limit:
        click.echo("There are more: raise --limit." if rows else "No conversations.", err=True)


@click.command()
@click.argument("id")
@click.option("--all", "every", is_flag=True, help="Every call and every pending, however many.")
@store_option
@in_trio
async def show(id: str, every: bool, store: str) -> None:
    """Show a conversation: its tree of calls with their cost, its last words, and what it awaits."""
    kept = store_at(store)
    async with engine_on(kept) as engine:
        conversation = await engine.load(id)
        summary = await summary_of(kept, id)
    outline = Outline.of(conversation)
    messages = [item for item in conversation.items if type(item) is Message and item.text.strip()]
    click.echo(f"{one_line(id, 256)}  {_status(summary)}")
    if messages:
        click.echo(f"{messages[0].role}: {one_line(messages[0].text)}\n")
    from .drawing import print_tree  # Other commands start sooner without rich.

    print_tree(outline, outline.root.size + 2 if every else _TREE_ROWS)
    if said := [message.text for message in messages if message.role == "assistant"]:
        click.echo(f"\n{inert(said[-1]).strip()}")
    pendings = conversation.pending
    for pending in pendings if every else pendings[:_MOST_PENDINGS]:
        click.echo(f"\n{describe(pending)}")
    if len(pendings) > _MOST_PENDINGS and not every:
        click.echo(f"\n{len(pendings) - _MOST_PENDINGS:,} more wait: --all shows them.")


@click.command()
@click.argument("id")
@click.argument("pending_ids", metavar="[PENDING]...", nargs=-1)
@_all_option
@fleet_options
@store_option
@in_trio
async def approve(id: str, pending_ids: Sequence[str], every: bool, **where: Any) -> None:
    """Approve calls. If only one waits, PENDING can be left out."""
    await _answer(where, id, pending_ids, every, "is approved", Pending.approve)


@click.command()
@click.argument("id")
@click.argument("pending_ids", metavar="[PENDING]...", nargs=-1)
@click.option("--reason", default="", help="What the model is told.")
@_all_option
@fleet_options
@store_option
@in_trio
async def reject(id: str, pending_ids: Sequence[str], reason: str, every: bool, **where: Any) -> None:
    """Reject calls. If only one waits, PENDING can be left out."""
    await _answer(where, id, pending_ids, every, "is rejected", lambda pending: pending.reject(reason))


@click.command()
@click.argument("id")
@click.argument("pending_id", metavar="PENDING")
@click.argument("value")
@fleet_options
@store_option
@in_trio
async def resolve(id: str, pending_id: str, value: str, **where: Any) -> None:
    """Give the result of a call that waits for one, as text or JSON."""
    await _answer(
        where, id, [pending_id], False, "has its result", lambda it: it.resolve(typed_value(value, it))
    )


@click.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@store_option
@in_trio
async def delete(ids: Sequence[str], store: str) -> None:
    """Delete conversations, each with all its subagents. One that is running stops."""
    async with store_at(store) as kept:
        for id in ids:  # A mistyped id deletes none of them.
            await kept.read(id, route="")
        for id in ids:
            await kept.delete(id)
            click.echo(f"Deleted {one_line(id, 256)}.")


COMMANDS = [list_, show, approve, reject, resolve, delete]


async def summary_of(store: Store, id: str) -> Summary:
    for summary in await store.list(id=id):
        return summary
    raise UnknownConversation(f"there is no conversation {id!r}; `terzetto list` shows those there are")


def next_command(name: str, id: str) -> str:
    """A command to copy, for the same store. A URL is not repeated, as it can hold a password."""
    context = click.get_current_context()
    store = context.params["store"]
    is_given = context.get_parameter_source("store") is ParameterSource.COMMANDLINE
    return inert(
        shlex.join(["terzetto", name, id, *(["--store", "URL" if "://" in store else store] * is_given)])
    )


async def _answer(
    where: dict[str, Any],
    id: str,
    ids: Sequence[str],
    every: bool,
    verb: str,
    answer: Callable[[Pending], Answer],
) -> None:
    kept, fleet = store_at(where["store"]), fleet_from(where)
    async with engine_on(kept, fleet) as engine:
        chosen = _choose((await engine.load(id)).pending, ids, every)
        await engine.send(id, answers=[answer(pending) for pending in chosen])
        summary = await summary_of(kept, id)
    for pending in chosen:
        click.echo(describe(pending, verb))
    is_on_fleet = bool(FLEET_TERMS.read(summary.labels))
    if summary.is_live or (is_on_fleet and fleet):
        click.echo("Its runner takes it from here.", err=True)
    elif is_on_fleet:
        click.echo(f"To continue: {next_command('wake', id)} --temporal HOST:PORT", err=True)
    else:
        click.echo(f"To continue: {next_command('resume', id)}", err=True)


def _choose(pendings: list[Pending], ids: Sequence[str], every: bool) -> list[Pending]:
    if ids and every:
        raise click.UsageError("Give PENDING or --all, not both.")
    if ids:
        by_id = {name: pending for pending in pendings for name in (pending.task_id, pending.id)}
        if unknown := [each for each in ids if each not in by_id]:
            raise click.ClickException(f"{unknown[0]!r} is not pending; `terzetto show` lists what is.")
        return [by_id[each] for each in dict.fromkeys(ids)]
    approvals = [pending for pending in pendings if pending.kind == "approval"]
    if not approvals:
        raise click.ClickException("No call waits for approval.")
    if len(approvals) > 1 and not every:
        listed = "\n".join(map(describe, approvals[:_MOST_PENDINGS]))
        raise click.ClickException(f"{len(approvals):,} calls wait: name them, or pass --all.\n{listed}")
    return approvals


def _status(summary: Summary) -> str:
    status = "crashed" if summary.status == "running" and not summary.is_live else summary.status
    return f"{status}, {counted(summary.unread, 'message')} to take up" if summary.unread else status


def _about(summary: Summary) -> str:
    labels = [f"{name}={value}" for name, value in without_ours(summary.labels).items()]
    ours = FLEET_TERMS.read(summary.labels) | CLI_OPTIONS.read(summary.labels)
    return one_line(" ".join([ours.get("agent", ""), *labels]))
