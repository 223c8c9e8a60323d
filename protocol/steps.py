"""Finished rounds, as stop conditions and results show them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, overload

from attrs import frozen

from . import jsontext
from .items import Call, ServerItem, text_of
from .jsontext import Json
from .model import FinishReason, Response
from .usage import Tally, Usage

if TYPE_CHECKING:
    from .entries import CallStatus, Finished


@frozen
class CallResult:
    """One call and its outcome, which is None for a task that was still working when its round ended."""

    call: Call
    outcome: Finished | None

    @property
    def status(self) -> CallStatus | None:
        return self.outcome.status if self.outcome else None

    @property
    def value(self) -> Json:
        """The whole result, as JSON data or a string."""
        return self.outcome and value_of(self.outcome)


def value_of(outcome: Finished) -> Json:
    text = text_of(outcome.content) if outcome.whole is None else outcome.whole
    return jsontext.decode(text, max_depth=None) if outcome.is_json else text


@frozen
class Step:
    """A response with calls, and what became of them."""

    response: Response
    results: tuple[CallResult, ...]

    @property
    def server_items(self) -> list[ServerItem]:
        """The records of the tools that the server ran."""
        return [item for item in self.response.items if type(item) is ServerItem]


class Steps(Sequence[Step]):
    """The steps of a run, with totals kept as it goes, so that a condition need not read them all.

    Get one from `result.steps` or `turn.steps`.
    """

    __slots__ = ("_steps", "_tally", "called", "finish_reasons")

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._tally = Tally()
        self.called: set[str] = set()
        self.finish_reasons: set[FinishReason] = set()

    @property
    def usage(self) -> Usage:
        """What this agent's own responses in these steps used."""
        return self._tally.usage()

    def add(self, step: Step) -> None:
        self._steps.append(step)
        self.called.update([result.call.name for result in step.results])
        self.finish_reasons.add(step.response.finish_reason)
        if step.response.usage:
            self._tally.add(step.response.usage)

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        return self._steps[index]

    def __repr__(self) -> str:
        return f"<{len(self)} steps>"
