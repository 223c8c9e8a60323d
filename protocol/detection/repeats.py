"""The strict detector: a tool is stuck while round after round calls it in the same way.

It does not look at results, so it can refuse a call before it runs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from attrs import define, field

from ..fingerprint import digest, fingerprint
from ..items import ServerItem
from .keys import LoopKey, arguments_of, key_of, request_of
from .ladder import ADVICE, Ladder
from .text import TextWatch
from .verdicts import Verdict

if TYPE_CHECKING:
    from ..model import Response
    from ..steps import CallResult, Step


@define
class _Streaks:
    """One tool's: of its whole set of calls, and of each call in the set."""

    of_set: int = 0
    of_call: dict[str, int] = field(factory=dict)

    def advance(self, calls: Iterable[str]) -> None:
        of_call = {call: self.of_call.get(call, 0) + 1 for call in calls}
        self.of_set = self.of_set + 1 if of_call.keys() == self.of_call.keys() else 1
        self.of_call = of_call

    def message(self, tool: str, streak: int) -> str:
        # Calls that share their evidence share their text, so that a wide round steers only once.
        if streak > self.of_set:
            return f"You keep calling {tool} with arguments that you used in earlier rounds. {ADVICE}"
        how = "the same arguments" if len(self.of_call) == 1 else f"the same {len(self.of_call)} calls"
        return f"You have used {tool} with {how} for {streak} rounds in a row. {ADVICE}"


class RepeatWatch:
    __slots__ = ("_ladder", "_loop_keys", "_text", "_tools")

    remembers_earlier_runs = True

    def __init__(self, ladder: Ladder, text: TextWatch | None, loop_keys: Mapping[str, LoopKey]) -> None:
        self._ladder = ladder
        self._text = text
        self._loop_keys = loop_keys
        self._tools: dict[str, _Streaks] = {}

    def before(self, response: Response, *, can_escalate: bool) -> Sequence[Verdict]:
        return [
            *(self._text.judge(response.text, can_escalate) if self._text else ()),
            *self._judge_server_tools(response, can_escalate),
            *self._judge_calls(response, can_escalate),
        ]

    def after(self, step: Step, *, can_escalate: bool) -> Sequence[Verdict]:
        return ()

    def news(self, result: CallResult | None = None) -> None:
        if self._text and result:
            self._text.reset()

    def _judge_calls(self, response: Response, can_escalate: bool) -> Iterator[Verdict]:
        calls = response.calls
        batch: dict[str, dict[str, list[int]]] = {}
        for index, call in enumerate(calls):
            if key := key_of(call, self._loop_keys.get(call.name)):
                batch.setdefault(call.name, {}).setdefault(digest(key, call.name), []).append(index)
        for tool, identity, streak, message in self._score(batch):
            if action := self._ladder.action(streak, can_escalate=can_escalate, can_block=True):
                indexes = tuple(batch[tool][identity])
                given = arguments_of(calls[indexes[0]])
                yield Verdict("tool-fingerprint", action, streak, identity, message, tool, given, indexes)

    def _judge_server_tools(self, response: Response, can_escalate: bool) -> Iterator[Verdict]:
        batch: dict[str, list[str]] = {}
        for item in response.items:
            if type(item) is ServerItem and (request := request_of(item)):
                tool = f"server:{item.type}"
                batch.setdefault(tool, []).append(fingerprint(request, tool))
        for tool, identity, streak, message in self._score(batch):
            if action := self._ladder.action(streak, can_escalate=can_escalate):
                yield Verdict("server-tool-fingerprint", action, streak, identity, message, tool)

    def _score(self, batch: Mapping[str, Iterable[str]]) -> Iterator[tuple[str, str, int, str]]:
        for tool, calls in batch.items():
            streaks = self._tools.setdefault(tool, _Streaks())
            streaks.advance(calls)
            for identity, streak in streaks.of_call.items():
                yield tool, identity, streak, streaks.message(tool[:64], streak)
