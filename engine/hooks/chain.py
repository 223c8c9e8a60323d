"""Runs a hook's handlers one at a time, and makes one ruling of their answers."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from attrs import evolve, frozen

from ..protocol import jsontext
from ..protocol.errors import CallbackError
from ..protocol.events import Notice
from ..protocol.hooks import (
    PermissionRequest,
    PermissionRequestResult,
    PreToolUse,
    PreToolUseResult,
    Ruling,
    SessionEnd,
    UserPromptSubmit,
    UserPromptSubmitResult,
)
from ..protocol.spec import Place
from .handler import Detached, Handler

TOOL_GUARDS = (PreToolUse, PermissionRequest)
_GUARDS = (*TOOL_GUARDS, UserPromptSubmit)
_BLOCKED = "This call was blocked by a hook."
_REJECTED = "The prompt was rejected by a hook."

logger = logging.getLogger("terzetto")


@frozen
class Link:
    """A handler, on the terms of the `Hooks` that it is registered with.

    Attributes:
        result: The type that it may return, if any.
        may_allow: Whether its "allow" can stand in for a person's approval.
    """

    handler: Handler
    result: type | None
    timeout: float
    raise_errors: bool
    may_allow: bool = True


async def rule(
    links: Sequence[Link],
    payload: Any,
    place: Place | None,
    detach: Callable[[Callable[[], Awaitable[object]], float], None],
) -> Ruling:
    """A guard that fails refuses. Raises `CallbackError` only for a link that says to."""
    results: list[Any] = []
    original, blocked = payload, None
    for link in links:
        try:
            answer = await link.handler.call(payload, place, link.timeout)
            if isinstance(answer, Detached):
                detach(answer.do, answer.timeout)
            elif _counts(answer, link, type(payload)):
                payload, blocked = _applied(answer, payload)
                results.append(answer)
        except Exception as error:
            if place:
                place.publish(Notice("hook", f"{link.handler.name} raised {type(error).__name__}."))
            blocked = _failed(link, type(payload), error)
        if blocked is not None:
            break
    return Ruling(payload, results, blocked, payload is not original)


def _counts(answer: object, link: Link, hook: type) -> bool:
    if answer is None or link.result is None:
        return False
    if not isinstance(answer, link.result):
        wanted = f"a {hook.__name__} handler returns a {link.result.__name__} or None"
        raise TypeError(f"{wanted}, not {type(answer).__name__}")
    return link.may_allow or not (isinstance(answer, PermissionRequestResult) and answer.decision == "allow")


def _applied(answer: object, payload: Any) -> tuple[Any, str | None]:
    """The payload as the answer rewrites it, and the reason if the answer refuses it."""
    match answer, payload:
        case PreToolUseResult(mutated_input=given, block=block), PreToolUse():
            # Through JSON, so that later guards judge exactly what would run.
            rewritten = payload if given is None else evolve(payload, tool_input=jsontext.copy(given))
            return rewritten, _reason(block, _BLOCKED)
        case UserPromptSubmitResult(mutated_prompt=prompt, reject=reject), UserPromptSubmit():
            return payload if prompt is None else UserPromptSubmit(prompt), _reason(reject, _REJECTED)
        case PermissionRequestResult(decision="deny", reason=reason), PermissionRequest():
            return payload, reason or _BLOCKED
    return payload, None


def _reason(refusal: bool | str, stock: str) -> str | None:
    return stock if refusal is True else refusal or None


def _failed(link: Link, hook: type, error: Exception) -> str | None:
    what = f"the {hook.__name__} handler {link.handler.name}"
    if link.raise_errors and hook is not SessionEnd:
        raise CallbackError(f"{what} raised {type(error).__name__}: {error}") from error
    logger.error("%s failed", what, exc_info=error)
    return (
        f"Refused, as a {hook.__name__} hook failed with {type(error).__name__}." if hook in _GUARDS else None
    )
