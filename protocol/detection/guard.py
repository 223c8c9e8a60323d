"""A guard scores single calls and their results against budgets and repetition. It only advises."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from attrs import define, evolve, field

from ..errors import UsageError
from ..fingerprint import fingerprint
from ..jsontext import JsonObject
from ..options import Validator, must_be, number, whole
from .decisions import Decision, Guarded, GuardSummary, GuardWarning, Snapshot
from .keys import logger
from .likeness import Likeness

_function = must_be("a function", callable, optional=True)
_budgets = must_be(
    "a mapping from tool names to integers from 1 up",
    lambda it: isinstance(it, Mapping) and all(type(n) is int and n >= 1 for n in it.values()),
)


def _off_or_up_to(most: int) -> Validator:
    return must_be(
        f"0 or an integer from 2 to {most}", lambda n: type(n) is int and n != 1 and 0 <= n <= most
    )


@define(kw_only=True, eq=False)
class Guard:
    """The logic of `terzetto.LoopGuard`, which documents the options. This one must be given its clock."""

    max_calls: int = field(default=50, validator=whole(1))
    max_calls_per_tool: Mapping[str, int] = field(factory=dict, validator=_budgets)
    max_duration: float = field(default=0, validator=number())
    repeat_threshold: int = field(default=3, validator=whole(2))
    stagnation_threshold: int = field(default=2, validator=whole(2))
    window_size: int = field(default=0, validator=_off_or_up_to(10_000))
    max_repeats_in_window: int = field(default=3, validator=whole(2))
    max_cycle_length: int = field(default=0, validator=_off_or_up_to(1000))
    cycle_threshold: int = field(default=2, validator=whole(2))
    warn: bool = field(default=True, validator=must_be("a bool", lambda it: type(it) is bool))
    budget_warn_at: int = field(default=5, validator=whole(0))
    signature: Callable[[str, Any], str] | None = field(default=None, validator=_function)
    result_signature: Callable[[Any], str] | None = field(default=None, validator=_function)
    error_signature: Callable[[BaseException], str] | None = field(default=None, validator=_function)
    on_decision: Callable[[Decision], object] | None = field(default=None, validator=_function)
    now: Callable[[], float] = field(validator=must_be("a function", callable))

    _past: Snapshot = field(init=False, repr=False)
    _unique: set[str] = field(init=False, repr=False)
    _likeness: Likeness = field(init=False, repr=False)
    _since: float | None = field(init=False, repr=False)
    _is_telling: bool = field(init=False, repr=False, default=False)

    def __attrs_post_init__(self) -> None:
        if 0 < self.window_size < self.max_repeats_in_window:
            raise UsageError(f"{type(self).__name__}: max_repeats_in_window must be at most window_size")
        self.reset()

    def before_call(self, name: str, arguments: Any) -> Decision:
        """Whether the call should be made. It is not counted: for calls that overlap, use `run`."""
        return self._decide(self._judge_call(name, self._sign(name, arguments)))

    def after_call(self, name: str, arguments: Any, result: Any) -> Decision:
        """Count a call that was made, and say whether it led anywhere."""
        return self._record(name, self._sign(name, arguments), self._sign_result(result))

    def after_error(self, name: str, arguments: Any, error: BaseException) -> Decision:
        """As `after_call`, with the error as the result."""
        return self._record(name, self._sign(name, arguments), self._sign_error(error))

    async def run(self, name: str, arguments: Any, executor: Callable[[Any], Any]) -> Guarded:
        """Call `executor(arguments)`, sync or async, unless that is refused.

        The call counts from when it starts, so limits are exact however many run at once. An
        exception is recorded, and raised again with the decision as its `guard_decision`.
        """
        call = self._sign(name, arguments)
        before = self._decide(self._judge_call(name, call))
        if not before.allowed:
            return Guarded(before)
        self._count(name, call)
        try:
            result = executor(arguments)
            if inspect.isawaitable(result):
                result = await result
        except Exception as error:
            decision = self._decide(self._judge_outcome(name, call, self._sign_error(error)))
            with contextlib.suppress(AttributeError):
                error.guard_decision = decision  # type: ignore[attr-defined]
            raise
        return Guarded(
            before, self._decide(self._judge_outcome(name, call, self._sign_result(result))), result
        )

    @property
    def elapsed(self) -> float:
        """Seconds since the first use, less any spent as a snapshot."""
        return self._past.elapsed + (0 if self._since is None else self.now() - self._since)

    def summary(self) -> GuardSummary:
        """What has been used, and what is left."""
        past = self._past
        return GuardSummary(
            past.total_calls,
            len(self._unique),
            max(self.max_calls - past.total_calls, 0),
            past.blocked_calls,
            self.elapsed,
            dict(past.calls_by_tool),
            dict(past.decisions_by_code),
        )

    def report(self) -> str:
        """The summary, as text for a model."""
        it = self.summary()
        lines = [
            f"Tool calls: {it.total_calls} of {self.max_calls} used, {it.budget_remaining} left.",
            f"Distinct calls: {it.unique_call_signatures}. Blocked: {it.blocked_calls}.",
        ]
        if busiest := sorted(it.calls_by_tool.items(), key=lambda pair: -pair[1]):
            lines.append(f"By tool: {', '.join(f'{name} {count}' for name, count in busiest)}.")
        if self.max_duration:
            lines.append(f"Time: {it.elapsed:.1f} of {self.max_duration:g} s used.")
        return "\n".join(lines)

    def reset(self) -> None:
        """Forget everything, the clock too."""
        self._refuse_reentry()
        self._remember(Snapshot())

    def snapshot(self) -> JsonObject:
        """The guard's memory as JSON data, without its options."""
        return evolve(self._past, unique_signatures=sorted(self._unique), elapsed=self.elapsed).to_data()

    @classmethod
    def restore(cls, snapshot: JsonObject, **options: Any) -> Self:
        """Go on from a snapshot. Raises `UsageError` if that is damaged or of another version."""
        guard = cls(**options)
        guard._remember(Snapshot.from_data(snapshot))
        return guard

    def _remember(self, past: Snapshot) -> None:
        self._past, self._unique, self._since = past, set(past.unique_signatures), None
        self._likeness = Likeness(past.total_calls)
        _keep_last(past.recent_signatures, self.window_size)

    # Signatures.

    def _sign(self, name: str, arguments: Any) -> str:
        self._refuse_reentry()
        if not (isinstance(name, str) and name.strip()):
            raise UsageError(f"a tool's name must be a string that is not empty, not {name!r}")
        if self._since is None:
            self._since = self.now()
        if self.signature:
            return fingerprint(_string(self.signature(name, arguments), "signature"))
        return fingerprint(self._likeness.of(arguments), name)

    def _sign_result(self, result: Any) -> str:
        spell = self.result_signature or self._likeness.of
        return fingerprint(_string(spell(result), "result_signature"), "result")

    def _sign_error(self, error: BaseException) -> str:
        spell = self.error_signature or self._likeness.of_error
        return fingerprint(_string(spell(error), "error_signature"), "error")

    # Decisions.

    def _judge_call(self, name: str, call: str) -> Decision:
        past = self._past
        in_a_row = past.consecutive_repeat_count + 1 if call == past.last_signature else 1
        in_window = past.recent_signatures.count(call) + 1
        if past.total_calls >= self.max_calls:
            return self._exhausted()
        if 0 < self.max_duration <= self.elapsed:
            return Decision("TIME_BUDGET_EXHAUSTED", f"The {self.max_duration:g} s for tool calls are up.")
        if (budget := self.max_calls_per_tool.get(name)) and past.calls_by_tool.get(name, 0) >= budget:
            return Decision("TOOL_BUDGET_EXHAUSTED", f"All {budget} calls allowed for {name} are used.")
        if in_a_row >= self.repeat_threshold:
            return Decision("REPEATED_CALL", f"That makes {in_a_row} identical calls to {name} in a row.")
        if in_window >= self.max_repeats_in_window:
            return Decision(
                "REPEATED_CALL_IN_WINDOW", f"That makes {in_window} such calls to {name} of late."
            )
        warnings = list(self._budget_warnings(name))
        if 2 <= in_a_row == self.repeat_threshold - 1:
            warnings.append(GuardWarning("APPROACHING_REPEAT_LIMIT", f"{name} will not run like this again."))
        return Decision(warnings=tuple(warnings) if self.warn else ())

    def _record(self, name: str, call: str, outcome: str) -> Decision:
        if self._past.total_calls >= self.max_calls:
            return self._decide(self._exhausted())
        self._count(name, call)
        return self._decide(self._judge_outcome(name, call, outcome))

    def _count(self, name: str, call: str) -> None:
        past = self._past
        past.total_calls += 1
        past.calls_by_tool[name] = past.calls_by_tool.get(name, 0) + 1
        past.consecutive_repeat_count = (
            past.consecutive_repeat_count + 1 if call == past.last_signature else 1
        )
        past.last_signature = call
        past.recent_signatures.append(call)
        _keep_last(past.recent_signatures, self.window_size)
        self._unique.add(call)

    def _judge_outcome(self, name: str, call: str, outcome: str) -> Decision:
        past = self._past
        is_same = (call, outcome) == (past.last_result_call_signature, past.last_result_signature)
        times = past.consecutive_result_count = past.consecutive_result_count + 1 if is_same else 1
        past.last_result_call_signature, past.last_result_signature = call, outcome
        past.call_history.append([call, outcome])
        _keep_last(past.call_history, self.max_cycle_length * self.cycle_threshold)
        if times >= self.stagnation_threshold:
            return Decision("STAGNANT_RESULT", f"The same call to {name} had the same outcome {times} times.")
        if length := self._cycle_length():
            return Decision("CYCLE_DETECTED", f"The last {length} calls go round with the same outcomes.")
        warnings = list(self._budget_warnings(name))
        if 2 <= times == self.stagnation_threshold - 1:
            warnings.append(GuardWarning("APPROACHING_STAGNATION", f"{name} keeps giving the same outcome."))
        return Decision(warnings=tuple(warnings) if self.warn else ())

    def _cycle_length(self) -> int | None:
        history, times = self._past.call_history, self.cycle_threshold
        for length in range(2, min(self.max_cycle_length, len(history) // times) + 1):
            if history[-1] == history[-1 - length]:
                cycle = history[-length:]
                if history[-length * times :] == cycle * times and cycle.count(cycle[0]) < length:
                    return length
        return None

    def _exhausted(self) -> Decision:
        return Decision("BUDGET_EXHAUSTED", f"All {self.max_calls} tool calls are used.")

    def _budget_warnings(self, name: str) -> Iterator[GuardWarning]:
        if 1 <= (left := self.max_calls - self._past.total_calls) <= self.budget_warn_at:
            yield GuardWarning("APPROACHING_BUDGET", f"Tool calls left: {left}.")
        left = self.max_calls_per_tool.get(name, 0) - self._past.calls_by_tool.get(name, 0)
        if 1 <= left <= self.budget_warn_at:
            yield GuardWarning("APPROACHING_TOOL_BUDGET", f"Calls left for {name}: {left}.")

    def _decide(self, decision: Decision) -> Decision:
        past = self._past
        past.decisions_by_code[decision.code] = past.decisions_by_code.get(decision.code, 0) + 1
        past.blocked_calls += not decision.allowed
        if self.on_decision:
            self._is_telling = True
            try:
                self.on_decision(decision)
            except Exception:
                logger.exception("a guard's on_decision raised")
            finally:
                self._is_telling = False
        return decision

    def _refuse_reentry(self) -> None:
        if self._is_telling:
            raise UsageError("on_decision may read its guard, but not check or reset it")


def _string(signature: object, option: str) -> str:
    if not isinstance(signature, str):
        raise UsageError(f"{option} must return a string, not {type(signature).__name__}")
    return signature


def _keep_last(values: list[Any], count: int) -> None:
    del values[: max(len(values) - count, 0)]
