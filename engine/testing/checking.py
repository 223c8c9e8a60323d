"""`check`: looks for a scenario that breaks an invariant, and shrinks it."""

from __future__ import annotations

import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, Unpack

import hypothesis
import trio
from attrs import evolve
from hypothesis import strategies as st

from ..agent import Agent
from ..protocol.errors import CallbackError, UsageError
from .guarantees import verify
from .reports import CheckFailed, Report, calling_code, session
from .scenario import Explore, Scenario
from .simulation import Options, Simulation
from .strategies import BACKEND
from .trace import ContextT, Trace
from .virtual import collection_put_off

Invariant: TypeAlias = Callable[[Trace[ContextT]], object]

DEFAULT_EXAMPLES = 500


def check(
    agent: Agent[Any],
    *invariants: Invariant[ContextT],
    examples: int | None = None,
    seed: int | None = None,
    scenario: Scenario | None = None,
    **options: Unpack[Options[ContextT]],
) -> Report:
    """Try to break the invariants and the engine's guarantees, whatever the model and the world do.

    It all happens on a virtual clock. No provider is asked, and only the bodies of `real` tools run.

    Args:
        invariants: Functions of a `Trace` that assert, or return whether they hold.
        examples: How many to try, by default 500.
        seed: Makes the search repeatable. Without it, Hypothesis's current profile decides.
        scenario: Play just this one, as a failure's report does.

    Raises:
        CheckFailed: With the smallest failure that was found, or if a tool named in the options never ran.
    """
    __tracebackhide__ = True
    for invariant in invariants:
        if not callable(invariant):
            raise UsageError(f"an invariant is a function of the trace, not {invariant!r}")
    if examples is not None and (type(examples) is not int or examples < 1):
        raise UsageError(f"examples must be an integer from 1 up, not {examples!r}")
    if not isinstance(scenario, Scenario | None):
        raise UsageError(f"scenario takes a Scenario, not {scenario!r}")
    search = _Search(Simulation(agent, **options), invariants, Report(agent.name))
    began = time.perf_counter()
    if scenario:
        _outside_trio(lambda: search.replay(scenario))
    else:
        seed = session.seed if seed is None else seed
        _outside_trio(lambda: search.run(examples or session.examples or DEFAULT_EXAMPLES, seed))
        _outside_trio(lambda: _narrow_down(search, agent, options, seed))
    search.report.seconds = time.perf_counter() - began
    if search.failure:
        trace, error = search.failure
        raise CheckFailed.of(trace, error, calling_code(sys._getframe(1))) from error
    simulation, report = search.simulation, search.report
    idle = (simulation.named - report.tools.keys()) | (simulation.real - report.real.keys())
    if idle and not scenario:
        raise CheckFailed(
            f"{', '.join(sorted(idle))} never ran, so this check says nothing about it. Is it a tool of this "
            "tree, and can generated arguments pass its guards? If not, give it some in arguments=.\n"
            f"{report}"
        )
    if not scenario:
        session.note(report)
    return report


def _narrow_down(search: _Search, agent: Agent[Any], options: Options, seed: int | None) -> None:
    """Shrinking cannot merge calls, such as three amounts that two could make up. A narrower search can."""
    while search.failure and (count := len(search.failure[0].bodies)) > 2:
        widths = [len(it.response.calls) for it in search.failure[0].requests if it.response]
        rounds, width = sum(map(bool, widths)), max(widths)
        limits = (rounds - 1, width) if rounds > 1 else (1, width - 1)
        explore = evolve(options.get("explore", Explore()), replies=limits[0], parallel=max(limits[1], 1))
        narrower = _Search(Simulation(agent, **options | {"explore": explore}), search.invariants, Report(""))
        narrower.run(DEFAULT_EXAMPLES, seed)
        if not narrower.failure or len(narrower.failure[0].bodies) >= count:
            return
        search.failure = narrower.failure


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
        self.invariants = invariants

    def run(self, examples: int, seed: int | None) -> None:
        @hypothesis.settings(
            backend=BACKEND,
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
            with collection_put_off():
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
            for invariant in self.invariants:
                _assert(invariant, trace)
        except (hypothesis.errors.HypothesisException, UsageError):
            raise
        except _failures() as error:
            self.failure = trace, error
            return False
        return True


def _assert(invariant: Invariant, trace: Trace) -> None:
    verdict, name = invariant(trace), getattr(invariant, "__name__", invariant)
    if isinstance(verdict, Coroutine | Generator):
        verdict.close()
    if isinstance(verdict, Awaitable | Generator | AsyncGenerator):
        raise UsageError(
            f"{name} gave a {type(verdict).__name__}, and so checked nothing: use a plain function"
        )
    if verdict is not None and not verdict:
        raise AssertionError(f"{name} returned {verdict!r}")


def _failures() -> tuple[type[BaseException], ...]:
    """What `pytest.fail` and `pytest.raises` raise is no `Exception`."""
    pytest = sys.modules.get("pytest")
    return (Exception, pytest.fail.Exception) if pytest else (Exception,)


def raise_what_user_code_did(trace: Trace) -> None:
    """The engine would only tell the model of a failed assertion, and carry on."""
    errors = [*[body.error for body in trace.bodies], *trace.errors, *[run.error for run in trace.runs]]
    for error in filter(None, errors):
        for cause in _leaves(error):
            if isinstance(cause, AssertionError | CallbackError):
                raise cause
    for run in trace.runs:
        if isinstance(run.error, UsageError):
            raise run.error


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in _leaves(each)]
    return [error]
