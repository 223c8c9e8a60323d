"""Asks the user at the terminal for what a run awaits."""

import os
import sys
from collections.abc import AsyncIterable
from contextlib import suppress
from typing import Any

import click
import trio

from ..protocol import jsontext
from ..protocol.errors import AnswerRefused, RunOver
from ..protocol.jsontext import Json
from ..protocol.pending import Answer, Pending
from ..run import Run
from .screens import Screen
from .text import in_full, inert, one_line


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def describe(pending: Pending, state: str = "") -> str:
    awaited = "approval" if pending.kind == "approval" else "a result"
    name = one_line(" > ".join([*pending.path, pending.tool]))
    state = state or f"waits for {awaited}"
    return f"{name} {state} ({inert(pending.id)})\n{in_full(pending.arguments)}".rstrip()


def typed_value(text: str, pending: Pending) -> Json:
    """What was typed as a result: JSON if it is that and the tool does not want a string."""
    if (pending.schema or {}).get("type") != "string":
        with suppress(ValueError):
            return jsontext.decode(text)
    return text


async def ask_about(pendings: AsyncIterable[Pending], run: Run[Any], screen: Screen) -> None:
    """One at a time, while the rest of the tree works on. The end of input leaves the run for later."""
    async for opened in pendings:
        if opened.kind == "deferred":
            screen.say(f"{describe(opened)}\nCtrl-C leaves it for later.")
            continue
        while pending := next((each for each in run.pending if each.id == opened.id), None):
            try:
                with screen.hushed():
                    answer = await _ask(pending)
                await run.answer(answer)
            except AnswerRefused as error:
                screen.say(str(error))
                continue
            except (EOFError, RunOver):
                run.cancel()
                return
            break


async def _ask(pending: Pending) -> Answer:
    _forget_typeahead()
    click.echo(describe(pending), err=True)
    if pending.kind != "approval":
        return pending.resolve(typed_value(await _line("Result: "), pending))
    while True:
        word, _, reason = (await _line("Approve? [y, or n and any reason] ")).partition(" ")
        # "yes but not the second file" is no approval.
        if word.lower() in ("y", "yes") and not reason:
            return pending.approve()
        if word.lower().rstrip(",.:") in ("n", "no"):
            return pending.reject(reason.strip())


async def _line(prompt: str) -> str:
    click.echo(prompt, nl=False, err=True)
    # A thread left waiting in `sys.stdin` would hold its lock while Python exits.
    typed = await trio.to_thread.run_sync(os.read, sys.stdin.fileno(), 2**16, abandon_on_cancel=True)
    if not typed:
        raise EOFError
    return typed.decode(sys.stdin.encoding, "replace").strip()


def _forget_typeahead() -> None:
    """A key pressed before the question was shown is no answer to it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
