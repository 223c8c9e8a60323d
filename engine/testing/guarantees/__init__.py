"""The engine's ten guarantees, each as a function that gives the ways in which a trace breaks it."""

from collections.abc import Callable, Iterator

from ..trace import Trace
from .calls import bounded, contained, gated, once
from .histories import delivered, paired, stable
from .records import accounted, observed, resumable

GUARANTEES: dict[str, Callable[[Trace], Iterator[str]]] = {
    guarantee.__name__.title(): guarantee
    for guarantee in (
        paired,
        gated,
        once,
        contained,
        bounded,
        delivered,
        stable,
        accounted,
        observed,
        resumable,
    )
}


class Violation(AssertionError):
    """The engine broke one of its guarantees."""


def verify(trace: Trace, *names: str) -> None:
    """Raise `Violation` unless these guarantees hold, or with no names all ten."""
    broken = {name: fault for name in names or GUARANTEES if (fault := next(GUARANTEES[name](trace), None))}
    if broken:
        raise Violation("\n".join(f"{name} does not hold: {fault}" for name, fault in broken.items()))
