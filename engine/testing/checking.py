"""`check`: looks for a scenario that breaks an invariant, and shrinks it."""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, Unpack

import hypothesis
import trio
from hypothesis import strategies as st

from ..agent import Agent
from ..protocol.errors import CallbackError, UsageError
from .guarantees import verify
from .reports import CheckFailed, Report, calling_code, session
from .scenario import Scenario
from .simulation import Options, Simulation
from .trace import Trace

Invariant: TypeAlias = Callable[[Trace], object]

DEFAULT_EXAMPLES = 500


def check(
    agent: Agent[Any],
    *invariants: Invariant,
    examples: int | None = None,
    seed: int | None = None,
    scenario: Scenario | None = None,
    **options: Unpack[Options],
) -> Report:
    """Try to break the invariants and the engine's guarantees, whatever the model and the world do.

    It all happens on a virtual clock. No provider is asked, and only the bodies of `real` tools run.

    Args:
        invariants: Functions of a `Trace` that assert, or return False if they do not hold.
        examples: How many to try, by default 500.
        seed: Makes the search repeatable. Without it, Hypothesis's current profile decides.
        scenario: Play just this one, as a failure's report does.

    Raises:
        CheckFailed: With the smallest failure that was found, or if a tool named in the options never ran.
    """
    __tracebackhide__ = True
    for invariant in invariants:
        if not callable(invariant) or inspect.iscoroutinefunction(invariant):
            raise UsageError(f"an invariant is a sync function of the trace, not {invariant!r}")
    if examples is not None and (type(examples) is not int or examples < 1):
        raise UsageError(f"examples must be an integer from 1 up, not {examples!r}")
    search = _Search(Simulation(agent, **options), invariants, Report(agent.name))
    began = time.perf_counter()
    if scenario:
        _outside_trio(lambda: search.replay(scenario))
    else:
        examples = examples or session.examples or DEFAULT_EXAMPLES
        _outside_trio(lambda: search.run(examples, session.seed if seed is None else seed))
    search.report.seconds = time.perf_counter() - began
    session.note(search.report)
    if search.failure:
        trace, error = search.failure
        raise CheckFailed.of(trace, error, calling_code(sys._getframe(1))) from error
    if not scenario and (idle := sorted(search.simulation.named - search.report.tools.keys())):
        raise CheckFailed(
            f"{', '.join(idle)} never ran, so this check says nothing about it. Is it a tool of this tree, "
            "and can generated arguments pass its guards? If not, give it some in arguments=.\n"
            f"{search.report}"
        )
    return search.report


def _outside_trio(work: Callable[[], None]) -> None:
    """Each example is a `trio.run` of its own, and those do not nest."""
    if not trio.lowlevel.in_trio_run():
        return work()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(work).result()


class _Found(Exception):
    pass


class _Search:
    def __init__(self, simulation: Simulation, invariants: tuple[Invariant, ...], report: Report) -> None:
        self.simulation = simulation
        self.report = report
        self.failure: tuple[Trace, BaseException] | None = None
        self._invariants = invariants

    def run(self, examples: int, seed: int | None) -> None:
        @hypothesis.settings(
            max_examples=examples,
            deadline=None,
            database=None,
            phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.given(st.data())
        def search(data: st.DataObject) -> None:
            if not self._holds(self.simulation.explore(data)):
                raise _Found

        try:
            (search if seed is None else hypothesis.seed(seed)(search))()
        except (_Found, hypothesis.errors.Flaky):
            # With threads or outside state a failure may not repeat. It is a failure all the same.
            if not self.failure:
                raise

    def replay(self, scenario: Scenario) -> None:
        self._holds(self.simulation.play(scenario))

    def _holds(self, trace: Trace) -> bool:
        if not self.failure:
            self.report.add(trace)
        try:
            raise_what_user_code_did(trace)
            verify(trace)
            for invariant in self._invariants:
                if invariant(trace) is False:
                    raise AssertionError(f"{getattr(invariant, '__name__', invariant)} returned False")
        except hypothesis.errors.HypothesisException:
            raise
        except Exception as error:
            self.failure = trace, error
            return False
        return True


def raise_what_user_code_did(trace: Trace) -> None:
    """The engine would only tell the model of a failed assertion, and carry on."""
    errors = [*[body.error for body in trace.bodies], *trace.errors, *[run.error for run in trace.runs]]
    for error in filter(None, errors):
        for cause in error.exceptions if isinstance(error, BaseExceptionGroup) else [error]:
            if isinstance(cause, AssertionError | CallbackError):
                raise cause
    for run in trace.runs:
        if isinstance(run.error, UsageError):
            raise run.error
