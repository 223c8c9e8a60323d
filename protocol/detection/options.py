"""Which detector watches an agent, and what is done about the loops it finds."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal

from attrs import field, frozen

from ..errors import UsageError
from ..options import must_be, one_of
from .keys import LoopKey
from .ladder import STRONGEST_FIRST, Ladder
from .progress import ProgressWatch
from .repeats import RepeatWatch
from .text import TextRepetition, TextWatch
from .verdicts import Escalation, Watch

_REPETITION = TextRepetition()
_threshold = must_be(
    "a number from 1 up, False",
    lambda it: it is False or (type(it) in (int, float) and 1 <= it < math.inf),
    optional=True,
)


@frozen(kw_only=True)
class LoopDetection:
    """By default, counts the rounds in a row that brought no new pair of a call and its outcome.

    Each rung is the length of streak from which it applies, or None to leave it out. The strongest
    rung reached is the one taken.

    Attributes:
        observe: Report the loop to hooks and subscribers, as every rung does.
        steer: Tell the model, before its next request.
        escalate: Send the next request as `escalation` says.
        block: Refuse the repeated call. Only `strict()` judges a call before it runs.
        stop: End the run, with the reason `"loop_detected"`.
        text: Whether, or how, to look for loops in what the model says.
    """

    observe: float | None = field(default=2, validator=_threshold)
    steer: float | None = field(default=4, validator=_threshold)
    escalate: float | None = field(default=None, validator=_threshold)
    block: float | None = field(default=None, validator=_threshold)
    stop: float | None = field(default=20, validator=_threshold)
    escalation: Escalation | None = field(
        default=None, validator=must_be("an Escalation", lambda it: isinstance(it, Escalation), optional=True)
    )
    text: bool | TextRepetition = field(
        default=True,
        validator=must_be("a bool or a TextRepetition", lambda it: isinstance(it, bool | TextRepetition)),
    )
    detector: Literal["progress", "repeats"] = field(
        default="progress", validator=one_of("progress", "repeats")
    )
    _ladder: Ladder = field(init=False, repr=False, eq=False)
    _text_ladder: Ladder = field(init=False, repr=False, eq=False)

    def __attrs_post_init__(self) -> None:
        if self.block and not self.is_strict:
            raise UsageError(
                "LoopDetection: progress is judged after a round, which is too late to block a call. "
                "Use steer, or LoopDetection.strict()"
            )
        ladder = Ladder(tuple((rung, int(at)) for rung in STRONGEST_FIRST if (at := getattr(self, rung))))
        for doubt in ladder.doubts(has_escalation=self.escalation is not None):
            warnings.warn(f"LoopDetection: {doubt}", stacklevel=3)
        object.__setattr__(self, "_ladder", ladder)
        object.__setattr__(self, "_text_ladder", ladder if self.is_strict else ladder.only("observe"))

    @classmethod
    def strict(cls, **options: Any) -> LoopDetection:
        """Counts a tool's rounds in a row with the same call, whatever came of it.

        A repeated call runs twice, is refused three times and then stops the run. Text climbs the
        same ladder, and streaks last from one run of a conversation to the next.
        """
        return cls(**{"steer": None, "block": 3, "stop": 6, **options}, detector="repeats")

    @property
    def is_strict(self) -> bool:
        return self.detector == "repeats"

    def watch(self, loop_keys: Mapping[str, LoopKey] = MappingProxyType({})) -> Watch:
        """A detector for one conversation, given the `loop_key` of each tool that has one."""
        repetition = _REPETITION if self.text is True else self.text
        text = TextWatch(repetition, self._text_ladder) if repetition else None
        return (RepeatWatch if self.is_strict else ProgressWatch)(self._ladder, text, loop_keys)
