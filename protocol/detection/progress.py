"""The default detector: a run is stuck while its rounds bring nothing new.

It judges results, not intentions, so it speaks only after a round. It sees every call of every
run, and so reads a call's arguments only once the same tool has given the same outcome twice.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

from .. import jsontext
from ..fingerprint import canonical, digest, fingerprint
from ..items import Call
from .keys import LoopKey, arguments_of, key_of, request_of
from .ladder import ADVICE, Ladder
from .text import TextWatch
from .verdicts import Verdict

if TYPE_CHECKING:
    from ..model import Response
    from ..steps import CallResult, Step

_MAX_NAMES = 5


class ProgressWatch:
    __slots__ = ("_ladder", "_loop_keys", "_seen", "_served", "_streak", "_text")

    remembers_earlier_runs = False

    def __init__(self, ladder: Ladder, text: TextWatch | None, loop_keys: Mapping[str, LoopKey]) -> None:
        self._ladder = ladder
        self._text = text
        self._loop_keys = loop_keys
        # For each outcome of each tool, the one call that had it or the keys of all that did.
        self._seen: dict[Hashable, Call | set[bytes | None]] = {}
        self._served: set[bytes] = set()
        self._streak = 0

    def before(self, response: Response, *, can_escalate: bool) -> Sequence[Verdict]:
        return self._text.judge(text, can_escalate) if self._text and (text := response.text) else ()

    def after(self, step: Step, *, can_escalate: bool) -> Sequence[Verdict]:
        stale = [result.call for result in step.results if not self._is_new(result)]
        if len(stale) < len(step.results) or self._server_found_news(step):
            self._streak = 0
            return ()
        counted = [(call, key) for call in stale if (key := key_of(call, self._loop_keys.get(call.name)))]
        if not counted:
            return ()
        self._streak += 1
        action = self._ladder.action(self._streak, can_escalate=can_escalate)
        if action is None:
            return ()
        names = ", ".join(list(dict.fromkeys(call.name[:64] for call, _ in counted))[:_MAX_NAMES])
        message = (
            f"Your last {self._streak} rounds of tool calls brought nothing new: "
            f"{names} gave only results that you had already seen. {ADVICE}"
        )
        calls = sorted({digest(key, call.name) for call, key in counted})
        identity = calls[0] if len(calls) == 1 else fingerprint(calls)
        first = counted[0][0]
        return (
            Verdict("progress", action, self._streak, identity, message, first.name, arguments_of(first)),
        )

    def news(self, result: CallResult | None = None) -> None:
        if self._text:
            self._text.reset()
        if result is None:
            self._seen.clear()
            self._served.clear()
        if result is None or self._is_new(result):
            self._streak = 0

    def _is_new(self, result: CallResult) -> bool:
        call, outcome = result.call, result.outcome
        if outcome is None:
            what: Hashable = call.name
        else:
            content = outcome.content
            what = (call.name, content if type(content) is str else jsontext.encode(content), outcome.whole)
        earlier = self._seen.get(what)
        if earlier is None:
            self._seen[what] = call
            return True
        if outcome is not None and outcome.status != "completed":
            return False
        loop_key = self._loop_keys.get(call.name)
        if isinstance(earlier, Call):
            earlier = self._seen[what] = {key_of(earlier, loop_key)}
        known = len(earlier)
        earlier.add(key_of(call, loop_key))
        return len(earlier) > known

    def _server_found_news(self, step: Step) -> bool:
        known = len(self._served)
        self._served.update([canonical([item.type, request_of(item)]) for item in step.server_items])
        return len(self._served) > known
