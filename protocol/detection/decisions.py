"""What a guard says, and what it remembers."""

from __future__ import annotations

from typing import Any, Literal

from attrs import asdict, define, field, fields, frozen

from ..errors import UsageError
from ..jsontext import JsonObject
from ..options import must_be, number, whole

Code = Literal[
    "OK",
    "BUDGET_EXHAUSTED",
    "TIME_BUDGET_EXHAUSTED",
    "TOOL_BUDGET_EXHAUSTED",
    "REPEATED_CALL",
    "REPEATED_CALL_IN_WINDOW",
    "STAGNANT_RESULT",
    "CYCLE_DETECTED",
]
WarningCode = Literal[
    "APPROACHING_BUDGET", "APPROACHING_TOOL_BUDGET", "APPROACHING_REPEAT_LIMIT", "APPROACHING_STAGNATION"
]
SNAPSHOT_VERSION = 1


@frozen
class GuardWarning:
    code: WarningCode
    message: str


@frozen
class Decision:
    """A guard's advice on one call, before or after it."""

    code: Code = "OK"
    reason: str = ""
    warnings: tuple[GuardWarning, ...] = ()

    @property
    def allowed(self) -> bool:
        return self.code == "OK"

    @property
    def stagnant(self) -> bool:
        return self.code == "STAGNANT_RESULT"

    @property
    def suggested_action(self) -> Literal["stop", "change_approach"] | None:
        if self.allowed:
            return None
        return "stop" if self.code in ("BUDGET_EXHAUSTED", "TIME_BUDGET_EXHAUSTED") else "change_approach"

    @property
    def suggestion_detail(self) -> str:
        return {
            None: "",
            "stop": "Make no more calls, and answer with what you have.",
            "change_approach": "Use other arguments or another tool, or answer with what you have.",
        }[self.suggested_action]

    @property
    def message(self) -> str:
        """For the model."""
        return f"{self.reason} {self.suggestion_detail}".strip()


@frozen
class Guarded:
    """What came of a call made through a guard. `after` is None if it was refused beforehand."""

    before: Decision
    after: Decision | None = None
    result: Any = None

    @property
    def decision(self) -> Decision:
        return self.after or self.before

    @property
    def executed(self) -> bool:
        return self.after is not None

    @property
    def blocked(self) -> bool:
        return not self.decision.allowed

    @property
    def phase(self) -> Literal["before", "after"] | None:
        if not self.blocked:
            return None
        return "after" if self.executed else "before"


@frozen
class GuardSummary:
    total_calls: int
    unique_call_signatures: int
    budget_remaining: int
    blocked_calls: int
    elapsed: float
    calls_by_tool: dict[str, int]
    decisions_by_code: dict[str, int]


def _strings(value: object) -> bool:
    return type(value) is list and all(type(each) is str for each in value)


def _pairs(value: object) -> bool:
    return type(value) is list and all(_strings(pair) and len(pair) == 2 for pair in value)


def _tallies(value: object) -> bool:
    return type(value) is dict and all(type(count) is int and count >= 0 for count in value.values())


_signature = must_be("a string", lambda value: type(value) is str, optional=True)
_signatures = must_be("a list of strings", _strings)
_counts = must_be("an object of counts", _tallies)


# Checked when it is restored, and not on each call after that.
@define(on_setattr=[])
class Snapshot:
    """A guard's whole memory. Signatures are hashes, so it holds no arguments and no results."""

    total_calls: int = field(default=0, validator=whole(0))
    unique_signatures: list[str] = field(factory=list, validator=_signatures)
    consecutive_repeat_count: int = field(default=0, validator=whole(0))
    last_signature: str | None = field(default=None, validator=_signature)
    last_result_call_signature: str | None = field(default=None, validator=_signature)
    last_result_signature: str | None = field(default=None, validator=_signature)
    consecutive_result_count: int = field(default=0, validator=whole(0))
    call_history: list[list[str]] = field(factory=list, validator=must_be("a list of pairs", _pairs))
    recent_signatures: list[str] = field(factory=list, validator=_signatures)
    calls_by_tool: dict[str, int] = field(factory=dict, validator=_counts)
    decisions_by_code: dict[str, int] = field(factory=dict, validator=_counts)
    blocked_calls: int = field(default=0, validator=whole(0))
    elapsed: float = field(default=0.0, validator=number())

    def to_data(self) -> JsonObject:
        return {"version": SNAPSHOT_VERSION, **asdict(self)}

    @classmethod
    def from_data(cls, data: object) -> Snapshot:
        if not isinstance(data, dict):
            raise UsageError(f"a guard's snapshot is a dict, not {type(data).__name__}")
        if data.get("version") != SNAPSHOT_VERSION:
            raise UsageError(f"the snapshot has version {data.get('version')!r}, not {SNAPSHOT_VERSION}")
        checked = cls(**{each.name: data[each.name] for each in fields(cls) if each.name in data})
        return cls(**asdict(checked))  # A copy, as the guard goes on to change it.
