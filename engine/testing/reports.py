"""What a check tells its user: what it exercised, and how to repeat a failure."""

from __future__ import annotations

import ast
import inspect
import linecache
import textwrap
from collections import Counter
from types import FrameType

from attrs import Factory, define

from .scenario import source_of
from .trace import RunRecord, Trace


@define
class Report:
    """What a check exercised. Get one from `check`.

    Attributes:
        tools: How often each body started, or for a manual tool was answered.
        real: How often a tool's own function ran, and `raised` what came out of it.
        seen: How often there was each fault, act, answer and end of a run.
    """

    agent: str
    examples: int = 0
    requests: int = 0
    seconds: float = 0
    tools: Counter[str] = Factory(Counter)
    real: Counter[str] = Factory(Counter)
    raised: Counter[str] = Factory(Counter)
    seen: Counter[str] = Factory(Counter)

    def add(self, trace: Trace) -> None:
        self.examples += 1
        self.requests += len(trace.requests)
        for body in trace.bodies:
            self.tools[body.tool] += 1
            if body.is_real:
                self.real[body.tool] += 1
            if body.error and body.is_real:
                self.raised[f"{body.tool}: {type(body.error).__name__}"] += 1
            elif body.error:
                self.seen["tool failure"] += 1
        for delivery in trace.deliveries:
            self.seen[delivery.answer.verb if delivery.answer else "message"] += 1
            if delivery.pending and delivery.pending.kind == "manual":
                self.tools[delivery.pending.tool] += 1
        self.seen.update("provider fault" for request in trace.requests if request.error)
        self.seen.update(map(_ending, trace.runs))

    def __str__(self) -> str:
        lines = [
            f"{self.agent}: {self.examples} examples and {self.requests} requests in {self.seconds:.1f} s"
        ]
        parts = {"ran": self.tools, "for real": self.real, "raised": self.raised, "saw": self.seen}
        for title, counts in parts.items():
            if counts:
                lines.append(f"  {title}: {', '.join(f'{name} {counts[name]}' for name in sorted(counts))}")
        return "\n".join(lines)


def _ending(run: RunRecord) -> str:
    if run.crashed:
        return "store outage" if run.lost_its_store else "crash"
    return f"run {run.result.status if run.result else 'failed'}"


@define
class Session:
    """Between the pytest plugin and `check`: the command line's options, and the reports for the summary."""

    examples: int | None = None
    seed: int | None = None
    test: str = ""
    reports: list[tuple[str, Report]] | None = None

    def note(self, report: Report) -> None:
        if self.reports is not None:
            self.reports.append((self.test, report))


session = Session()


class CheckFailed(AssertionError):
    """A check found a failure, or could not exercise what it was told to.

    Attributes:
        trace: Of the smallest failure, and `test` the source of a test that repeats it.
    """

    trace: Trace | None = None
    test = ""

    @classmethod
    def of(cls, trace: Trace, error: BaseException, arguments: list[str]) -> CheckFailed:
        lines = [*arguments, f"scenario={source_of(trace.scenario)}"]
        names = [name for name in ("Act", "Invoke", "Respond", "Scenario") if f"{name}(" in lines[-1]]
        body = textwrap.indent(",\n".join(lines), " " * 8)
        test = (
            "def test_the_failure_found():\n"
            f"    from terzetto.testing import {', '.join(names)}, check\n\n"
            f"    check(\n{body},\n    )\n"
        )
        timeline = trace.timeline()
        failed = cls(f"{type(error).__name__}: {error}\n\n{timeline}\n\nThis test repeats it:\n\n{test}")
        failed.trace, failed.test = trace, test
        return failed


def calling_code(frame: FrameType) -> list[str]:
    """The arguments of the call that a frame is making, as they are written, but for those of the search."""
    where = inspect.getframeinfo(frame, 0).positions
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except SyntaxError:
        tree = ast.Module([], [])
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Call)
            and where
            and (node.end_lineno, node.end_col_offset) == (where[1], where[3])
        ):
            kept = [each for each in node.keywords if each.arg not in ("examples", "seed", "scenario")]
            return [ast.unparse(each) for each in (*node.args, *kept)]
    return ["agent", "*invariants", "**options"]
