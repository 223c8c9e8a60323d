"""Where the user's coroutines are awaited: in place, or on the asyncio loop that started the run."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

import trio

from .actors.cancellation import without_failures
from .protocol.errors import CallbackError

if TYPE_CHECKING:
    from .bridge import Portal

T = TypeVar("T")


class _Placement(threading.local):
    away: Callable[[Awaitable[Any]], Awaitable[Any]] | None = None


# The asyncio facade sets these: the first on its trio thread, the second for code that it has sent away.
placement = _Placement()
way_back: ContextVar[Portal | None] = ContextVar("way_back", default=None)


def placed(awaitable: Awaitable[T], *, driving: object = None) -> Awaitable[T]:
    """What to await in place of something that the user's code returned.

    Args:
        driving: The user's async generator, if the awaitable is only our loop over it.
    """
    away = placement.away
    return awaitable if away is None or _is_ours(driving or awaitable) else away(awaitable)


async def settled(value: Any) -> Any:
    """The answer of a function that may be sync or async."""
    try:
        return await placed(value) if inspect.isawaitable(value) else value
    except ExceptionGroup:
        raise
    except BaseExceptionGroup as group:
        raise without_failures(group, "a callback") from None


@trio.lowlevel.disable_ki_protection
async def consult(what: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that steers a run, and so unlike a tool fails it: with a `CallbackError`."""
    try:
        return await settled(function(*arguments))
    except Exception as error:
        raise CallbackError(f"{what} raised {type(error).__name__}: {error}") from error


async def on_trio(function: Callable[..., Awaitable[T]], *arguments: object) -> T:
    """For our own coroutines that the user's code awaits, from wherever that was placed."""
    if not trio.lowlevel.in_trio_run() and (portal := way_back.get()):
        return await portal.acall(function, *arguments)
    return await function(*arguments)


def _is_ours(code: object) -> bool:
    """MCP tools and subagents come in by the same door as the user's functions, and need trio."""
    frame = getattr(code, "cr_frame", None) or getattr(code, "ag_frame", None)
    return frame is not None and frame.f_globals.get("__name__", "").startswith("terzetto.")
