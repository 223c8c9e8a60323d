"""Loops in what the model says: a response that ends in a stutter, or one that repeats the last."""

from attrs import field, frozen

from ..fingerprint import fingerprint
from ..options import whole
from .ladder import ADVICE, STRONGEST_FIRST, Ladder
from .verdicts import Verdict

_CHARS_PER_TOKEN = 64


@frozen(kw_only=True)
class TextRepetition:
    """When the end of a response counts as repeating itself. A token is a run of non-whitespace.

    Attributes:
        max_window_tokens: How much of the end is examined.
        max_period_tokens: The longest phrase looked for.
        min_repeats, min_covered_tokens: The fewest copies of it, and the fewest tokens in all of them.
    """

    max_window_tokens: int = field(default=400, validator=whole(2))
    max_period_tokens: int = field(default=16, validator=whole(1))
    min_repeats: int = field(default=4, validator=whole(2))
    min_covered_tokens: int = field(default=12, validator=whole(1))

    def find(self, text: str) -> tuple[str, int] | None:
        """The phrase that the text ends by repeating, and how many copies of it there are."""
        tail = text[-self.max_window_tokens * _CHARS_PER_TOKEN :]
        # Most texts are cleared by their last word alone.
        last = tail.rsplit(None, self.max_period_tokens + 1)
        if not last or last.pop() not in last:
            return None
        tokens = tail.rsplit(None, self.max_window_tokens)[-self.max_window_tokens :]
        found, widest = None, self.min_covered_tokens - 1
        for period in range(1, min(self.max_period_tokens, len(tokens)) + 1):
            phrase, copies = tokens[-period:], 1
            while tokens[-(copies + 1) * period : -copies * period] == phrase:
                copies += 1
            if copies >= self.min_repeats and copies * period > widest:
                found, widest = (" ".join(phrase), copies), copies * period
        return found


class TextWatch:
    __slots__ = ("_ladder", "_last", "_repetition", "_streak")

    def __init__(self, repetition: TextRepetition, ladder: Ladder) -> None:
        self._repetition = repetition
        self._ladder = ladder
        self.reset()

    def reset(self) -> None:
        self._last, self._streak = "", 0

    def judge(self, text: str, can_escalate: bool) -> list[Verdict]:
        """At most one verdict: the stronger of the two detectors'."""
        text = text.strip()
        if not text:
            return []
        is_same = text[-1:] == self._last[-1:] and text.split() == self._last.split()
        self._last, self._streak = text, self._streak + 1 if is_same else 1
        verdicts = []
        if found := self._repetition.find(text):
            phrase, copies = found
            if action := self._ladder.action(copies, can_escalate=can_escalate):
                message = f"Your reply ends with the same words {copies} times over. {ADVICE}"
                verdicts.append(Verdict("text-repetition", action, copies, fingerprint(phrase), message))
        if action := self._ladder.action(self._streak, can_escalate=can_escalate):
            message = f"You have said the same thing {self._streak} times in a row. {ADVICE}"
            said = fingerprint(" ".join(text.split()))
            verdicts.append(Verdict("text-streak", action, self._streak, said, message))
        return verdicts and [min(verdicts, key=lambda verdict: STRONGEST_FIRST.index(verdict.action))]
