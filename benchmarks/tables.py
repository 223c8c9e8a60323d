"""Results as Markdown."""

from collections.abc import Iterable, Iterator

from .contenders import CONTENDERS, TERZETTO
from .results import BASELINE, LOAD, Results
from .rows import Race, Scaling, Soak

_IMPORT_TARGET = 0.35
_MEMORY_TARGET = 2
_FIGURES = {"cpu": ("CPU, µs", 1e6), "memory": ("memory, kB", 1024), "written": ("bytes written", 1)}


def markdown(results: Results) -> str:
    versions = {
        engine: trials[0]["version"]
        for row in results.trials.values()
        for engine, trials in row.items()
        if engine in CONTENDERS and CONTENDERS[engine].kind != "floor"
    }
    engines = [name for name in CONTENDERS if any(name in row for row in results.trials.values())]
    against = ["against the best Python peer", "against Node"]
    sections = [
        f"{results.machine} {', '.join(f'{name} {version}' for name, version in versions.items())}.",
        table(["CPU seconds", *engines, *against], _races(results, engines)),
        table(["Other figures", *engines, *against], _other_figures(results, engines)),
        table(["Terzetto at scale", "figure", "measured", "baseline", "ratio"], _scalings(results)),
        table(["Soak", "runs so far", "memory, MB", "objects", "tasks", "sockets"], _soaks(results)),
        *[f"Failed: {failure}" for failure in results.failures],
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(head: list[str], rows: Iterable[list[str]]) -> str:
    body = list(rows)
    lines = [head, ["---"] * len(head), *body] if body else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _verdict(figure: str, target: str, met: bool) -> str:
    return f"**{figure}** (target {target}: {'met' if met else 'missed'})"


def _advantage(medians: dict[str, float], kind: str, target: float | None) -> str:
    peers = [value for name, value in medians.items() if CONTENDERS[name].kind == kind]
    if not peers or not medians.get(TERZETTO.name):
        return ""
    ratio = min(peers) / medians[TERZETTO.name]
    return f"{ratio:.1f}x" if target is None else _verdict(f"{ratio:.1f}x", f"{target}x", ratio >= target)


def _compared(
    label: str, medians: dict[str, float], engines: list[str], python: float | None, node: float | None
) -> list[str]:
    cells = [number(medians[name]) if name in medians else "" for name in engines]
    return [label, *cells, _advantage(medians, "python", python), _advantage(medians, "node", node)]


def _races(results: Results, engines: list[str]) -> Iterator[list[str]]:
    for row in results.rows:
        if isinstance(row, Race) and row.name != "import" and (cpu := results.medians(row.name, "cpu")):
            label = f"{row.name}: {row.description}"
            yield _compared(label, cpu, engines, row.against_python, row.against_node)


def _other_figures(results: Results, engines: list[str]) -> Iterator[list[str]]:
    for label, row, figure, target in [
        ("peak memory added by the fan-out, MB", "fan-out", "memory", _MEMORY_TARGET),
        ("peak memory added by the subagents, MB", "subagents", "memory", None),
        ("wall time of the fan-out, s", "fan-out", "wall", None),
        ("lateness of a 10 ms heartbeat in the fan-out, p50, ms", "fan-out", "late_p50", None),
        ("the same, p99, ms", "fan-out", "late_p99", None),
        (f"CPU from process start until ready to run, s (target {_IMPORT_TARGET})", "import", "ready", None),
        ("CPU from process start until the first answer, s", "import", "first_answer", None),
    ]:
        if medians := results.medians(row, figure):
            yield _compared(label, medians, engines, target, target)


def _scalings(results: Results) -> Iterator[list[str]]:
    for row in results.rows:
        for figure in row.figures if isinstance(row, Scaling) else ():
            medians = results.medians(row.name, figure)
            if LOAD in medians and medians.get(BASELINE):
                label, scale = _FIGURES[figure]
                ours = medians[LOAD] * scale / row.load.units
                baseline = medians[BASELINE] * scale / row.baseline.units
                verdict = _verdict(f"{ours / baseline:.2f}x", f"{row.limit}x", ours <= baseline * row.limit)
                yield [f"{row.name}: {row.description}", label, number(ours), number(baseline), verdict]


def _soaks(results: Results) -> Iterator[list[str]]:
    for row in results.rows:
        if isinstance(row, Soak) and row.name in results.trials:
            [trial] = results.trials[row.name][TERZETTO.name]
            endings = ", ".join(f"{count:,} {ending}" for ending, count in trial["endings"].items())
            for index, sample in enumerate(trial["samples"]):
                yield ["" if index else f"{row.description} ({endings})", *map(number, sample)]
