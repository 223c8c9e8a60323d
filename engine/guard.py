"""`LoopGuard`, and how one is plugged into an agent."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

import trio
from attrs import define, evolve, field, frozen

from .actors.job import Job
from .protocol.detection import Verdict
from .protocol.detection.decisions import Decision
from .protocol.detection.guard import Guard
from .protocol.entries import Detected
from .protocol.errors import CallbackError, ToolError
from .protocol.events import LoopDetected
from .protocol.fingerprint import fingerprint
from .protocol.options import must_be
from .protocol.spec import Place, ToolSpec

STOP_REASON = "loop_guard"


@define(kw_only=True, eq=False)
class LoopGuard(Guard):
    """Budgets and repetition checks for single calls, in an agent or in any loop of your own.

    A guard counts every call that it is shown, until `reset`.

    Attributes:
        max_calls, max_calls_per_tool: Budgets of calls.
        max_duration: Seconds from the first use, or 0 for no limit.
        repeat_threshold: The identical call in a row that is refused.
        stagnation_threshold: The identical call and outcome in a row that is reported.
        window_size, max_repeats_in_window: Refuse a call that would occur so often among the last
            so many. A size of 0 turns this off.
        max_cycle_length, cycle_threshold: Report a sequence of calls and outcomes that has gone
            round so many times. A length of 0 turns this off.
        warn, budget_warn_at: Whether allowed decisions carry warnings, and from how many calls left.
        signature, result_signature, error_signature: Your own idea of what is the same, as a string.
        on_decision: Is shown every decision. What it raises is logged.
        now: The clock, in seconds.
    """

    now: Callable[[], float] = field(default=time.monotonic, validator=must_be("a function", callable))


class Guarding:
    """Puts a guard around an agent's tool bodies: one for all its runs, or a new one for each."""

    def __init__(self, source: LoopGuard | Callable[[], LoopGuard]) -> None:
        self._source = source

    def guard_at(self, place: Place) -> LoopGuard:
        if self not in place.memo:
            try:
                place.memo[self] = self._source if isinstance(self._source, LoopGuard) else self._source()
            except Exception as error:
                raise CallbackError(f"the function for loop_guard raised {type(error).__name__}") from error
        guard: LoopGuard = place.memo[self]
        return guard

    def stop_reason(self, place: Place) -> str | None:
        guard = self.guard_at(place)
        used = guard.summary()
        # Refusals use no budget, so without a limit of their own they could go on for ever.
        is_spent = max(used.total_calls, used.blocked_calls) >= guard.max_calls
        return STOP_REASON if is_spent or 0 < guard.max_duration <= used.elapsed else None

    def around(self, tool: ToolSpec) -> ToolSpec:
        return tool if tool.source == "builtin" else evolve(tool, body=GuardedBody(self, tool))


@frozen(eq=False)
class GuardedBody:
    """A value, so that a test harness can put another body under the same guard."""

    guarding: Guarding
    tool: ToolSpec

    async def __call__(self, arguments: Any, job: Job) -> Any:
        tool = self.tool
        if job.state.key in job.seat.ledger.children:  # A subagent that goes on after a pause.
            return await tool.body(arguments, job)
        guard = self.guarding.guard_at(job.seat)

        async def within_the_time_left(_: object) -> Any:
            with trio.move_on_after(max((guard.max_duration or math.inf) - guard.elapsed, 0)):
                return await tool.body(arguments, job)
            raise ToolError(f"The call was cancelled: the {guard.max_duration:g} s for tool calls are up.")

        try:
            guarded = await guard.run(tool.definition.name, job.given, within_the_time_left)
        except Exception as error:
            _steer(job, getattr(error, "guard_decision", Decision()))
            raise
        if not guarded.executed:
            raise ToolError(guarded.before.message)
        _steer(job, guarded.decision)
        return guarded.result


def _steer(job: Job, decision: Decision) -> None:
    if not decision.allowed:
        name = job.tool.definition.name
        verdict = Verdict(
            "guard", "steer", 1, fingerprint(job.given, name), decision.message, name, job.given
        )
        job.post(Detected(verdict))
        job.seat.publish(LoopDetected(verdict))
