"""The options that start a run, and their checks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

from attrs import evolve

from .actors.event_log import Replay
from .conversation import Conversation
from .protocol import jsontext
from .protocol.errors import AnswerRefused, UsageError
from .protocol.pending import Answer
from .protocol.usage import Budget
from .providers import Provider
from .shapes import to_json


class RunOptions(TypedDict, total=False):
    """What every way of starting a run takes.

    Attributes:
        conversation: What to continue. With a store this may be an id, new or known.
        answers: For what it awaits. If one is refused, none is used.
        context: Any object, for tools and hooks. It is never stored or sent.
        budget: Limits for the whole tree.
        key: Repeating it resumes that run, or returns its result, and adds no input.
        provider: For this run, and for the subagents that name none.
        labels: For listing the stored conversation.
        parent: The id of a stored conversation whose deletion also deletes this new one.
    """

    conversation: Conversation | str | None
    answers: Iterable[Answer]
    context: Any
    budget: Budget | None
    key: str | None
    provider: Provider | None
    labels: Mapping[str, str] | None
    parent: str | None


class LiveOptions(RunOptions, total=False):
    """What `open_run` and `spawn` take as well.

    Attributes:
        on_pending: `"wait"` keeps the run alive for `Run.answer`, instead of pausing.
        replay: What the event log keeps.
    """

    on_pending: Literal["pause", "wait"]
    replay: Replay


def check_options(options: Mapping[str, Any], kind: Any) -> None:
    if unknown := options.keys() - kind.__optional_keys__:
        known = ", ".join(sorted(kind.__optional_keys__))
        raise UsageError(f"unknown option {', '.join(sorted(unknown))}; it takes {known}")
    if options.get("on_pending", "pause") not in ("pause", "wait"):
        raise UsageError(f'on_pending must be "pause" or "wait", not {options.get("on_pending")!r}')
    if "replay" in options and not isinstance(options["replay"], Replay):
        raise UsageError(f'replay must be a Replay, such as Replay(keep="unread"), not {options["replay"]!r}')
    if not isinstance(options.get("budget"), Budget | None):
        raise UsageError(f"budget must be a Budget, such as Budget(cost=2), not {options.get('budget')!r}")


def checked_answers(answers: Iterable[Answer]) -> tuple[Answer, ...]:
    """The answers, with their values as JSON data."""
    given = tuple(answers) if isinstance(answers, Iterable) else (None,)
    if not all(isinstance(answer, Answer) for answer in given):
        raise UsageError("answers must be a list of Answers, such as [pending.approve()]")
    return tuple(answer if answer.value is None else _as_journaled(answer) for answer in given)


def _as_journaled(answer: Answer) -> Answer:
    """So that a repeat equals the stored answer, and a value that cannot be stored fails no run."""
    value = to_json(answer.value)
    try:
        return evolve(answer, value=jsontext.copy(value))
    except ValueError as error:
        raise AnswerRefused(f"the value for {answer.id!r} cannot be kept: {error}", answer.id) from None
