"""A task's bounded log."""

from collections import deque
from collections.abc import Callable
from typing import Any, Literal

from attrs import frozen

from ..protocol import jsontext
from ..protocol.jsontext import Json, JsonObject
from ..protocol.spec import TaskPolicy

_CUT = " [cut]"


@frozen
class LogEntry:
    seq: int
    at: float
    data: Json
    kind: Literal["text", "event", "system"]
    size: int


class TaskLog:
    """The oldest entries go first, and the newest always stays. `count` includes those that went."""

    __slots__ = ("_chars", "_now", "_policy", "count", "entries")

    def __init__(self, policy: TaskPolicy, now: Callable[[], float]) -> None:
        self._policy = policy
        self._now = now
        self._chars = self.count = 0
        self.entries: deque[LogEntry] = deque()

    def add(self, value: Json, *, system: bool = False) -> None:
        data, size = clip(value, self._policy.entry_chars)
        self.count += 1
        kind: Any = "system" if system else "text" if isinstance(value, str) else "event"
        self.entries.append(LogEntry(self.count, self._now(), data, kind, size))
        self._chars += size
        while len(self.entries) > 1 and (
            len(self.entries) > self._policy.log_entries or self._chars > self._policy.log_chars
        ):
            self._chars -= self.entries.popleft().size

    def tail(self, count: int, chars: int) -> tuple[list[JsonObject], bool]:
        """The last entries that fit, oldest first, and whether any had to be left out for size."""
        wanted = list(self.entries)[-count:]
        shown: list[JsonObject] = []
        for entry in reversed(wanted):
            if shown and entry.size > chars:
                break
            data, size = clip(entry.data, chars)
            shown.append({"seq": entry.seq, "at": entry.at, "data": data, "kind": entry.kind})
            chars -= size
        return shown[::-1], len(shown) < len(wanted)


def as_text(data: Json) -> str:
    return data if isinstance(data, str) else jsontext.dumps(data)


def clip(data: Json, chars: int) -> tuple[Json, int]:
    text = as_text(data)
    if len(text) <= chars:
        return data, len(text)
    preview = text[: chars - len(_CUT)]
    return preview + _CUT if isinstance(data, str) else {"truncated": True, "preview": preview}, chars
