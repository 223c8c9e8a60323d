"""The figures of one run of the benchmarks."""

import statistics

from attrs import Factory, define

from .rows import Row
from .trials import Figures

# The two sides of a `Scaling` row stand where a race has its engines.
LOAD, BASELINE = "terzetto", "baseline"


@define
class Results:
    """`trials` holds each repeat's figures, by row and then by engine."""

    rows: list[Row]
    machine: str
    trials: dict[str, dict[str, list[Figures]]] = Factory(dict)
    failures: list[str] = Factory(list)

    def add(self, row: str, engine: str, figures: Figures) -> None:
        self.trials.setdefault(row, {}).setdefault(engine, []).append(figures)

    def medians(self, row: str, figure: str) -> dict[str, float]:
        return {
            engine: statistics.median(trial[figure] for trial in trials)
            for engine, trials in self.trials.get(row, {}).items()
            if all(figure in trial for trial in trials)
        }
