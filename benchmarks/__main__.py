"""The command: run the chosen rows on the chosen engines, and write tables and a chart."""

import json
import os
import platform
import pstats
import resource
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import click

from .chart import svg
from .contenders import CONTENDERS, TERZETTO, Contender
from .features.table import features_table
from .results import BASELINE, LOAD, Results
from .rows import ROWS, Load, Race, Row, Scaling, Soak, shrunk
from .server import open_server
from .tables import markdown
from .trials import TrialFailed, run_trial

_SMOKE_DIVISOR = 200
_GROUPS = {
    group: [name for name, row in ROWS.items() if isinstance(row, kind)]
    for group, kind in [("races", Race), ("scaling", Scaling)]
}


def _chosen(known: Mapping[str, object], groups: Mapping[str, list[str]]) -> Callable[..., list[object]]:
    def parse(context: click.Context, option: click.Option, value: str) -> list[object]:
        names = [name for word in value.replace(",", " ").split() for name in groups.get(word, [word])]
        if unknown := [name for name in names if name not in known]:
            raise click.BadParameter(f"{', '.join(unknown)}: choose from {', '.join([*known, *groups])}")
        return [known[name] for name in dict.fromkeys(names)]

    return parse


def _schedule(
    rows: list[Row], engines: list[Contender], repeats: int
) -> Iterator[tuple[Row, str, Contender, Load]]:
    """Engines take turns, so that a slow spell of the machine falls on all of them."""
    for repeat in range(repeats):
        for row in rows:
            if isinstance(row, Race):
                yield from [(row, engine.name, engine, row.load) for engine in engines]
            elif isinstance(row, Scaling) and TERZETTO in engines:
                yield row, BASELINE, TERZETTO, row.baseline
                yield row, LOAD, TERZETTO, row.load
            elif isinstance(row, Soak) and TERZETTO in engines and repeat == repeats - 1:
                yield row, TERZETTO.name, TERZETTO, row.load


def _machine(repeats: int, divisor: int) -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    size = f" Every load is cut to 1/{divisor} of its stated size." if divisor > 1 else ""
    return (
        f"Medians of {repeats} on {len(os.sched_getaffinity(0))} cores of {next(names, platform.machine())}, "
        f"Python {platform.python_version()}.{size}"
    )


def _write(results: Results, out: Path) -> None:
    (out / "results.md").write_text(markdown(results), encoding="utf-8")
    (out / "results.svg").write_text(svg(results), encoding="utf-8")
    (out / "results.json").write_text(json.dumps(results.trials, indent=1), encoding="utf-8")


@click.command(context_settings={"show_default": True})
@click.option(
    "--rows",
    default="races,scaling,soak",
    callback=_chosen(ROWS, _GROUPS),
    help=" ".join(f"{group}: {', '.join(names)}." for group, names in _GROUPS.items()),
)
@click.option(
    "--features",
    is_flag=False,
    flag_value="",
    metavar="[WORD]",
    help="In place of the rows, time each feature at two sizes, or those with this word in their names.",
)
@click.option("--engines", default=", ".join(CONTENDERS), callback=_chosen(CONTENDERS, {}))
@click.option("--repeats", default=3, type=click.IntRange(1))
@click.option("--shrink", default=1, type=click.IntRange(1), help="Divide every size by this.")
@click.option("--smoke", is_flag=True, help="Tiny sizes, once: shows that everything runs, and no more.")
@click.option("--profile", is_flag=True, help="Run Terzetto alone, once, under cProfile.")
@click.option("--update-peers", is_flag=True, help="Upgrade the peers to their newest releases first.")
@click.option(
    "--out", default="build/benchmarks", type=click.Path(file_okay=False, resolve_path=True, path_type=Path)
)
def main(
    rows: list[Row],
    features: str | None,
    engines: list[Contender],
    repeats: int,
    shrink: int,
    smoke: bool,
    profile: bool,
    update_peers: bool,
    out: Path,
) -> None:
    """Measure Terzetto and its peers against a loopback server. Needs Linux."""
    if smoke:
        repeats, shrink = 1, _SMOKE_DIVISOR
    if profile:
        repeats, engines = 1, [TERZETTO]
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    out.mkdir(parents=True, exist_ok=True)
    if features is not None:
        text = f"{_machine(repeats, shrink)}\n\n{features_table(out, repeats, shrink, features)}\n"
        (out / "features.md").write_text(text, encoding="utf-8")
        return click.echo(text)
    for engine in engines:
        engine.install(update=update_peers)

    results = Results([shrunk(row, shrink) for row in rows], _machine(repeats, shrink))
    with open_server() as server:
        for row, side, engine, load in _schedule(results.rows, engines, repeats):
            stats = out / f"{row.name}.prof" if profile and side != BASELINE else None
            try:
                figures = run_trial(engine, load, server, out, stats)
            except TrialFailed as failure:
                click.echo(f"{row.name}: {failure}", err=True)
                results.failures.append(f"{row.name} on {side}")
            else:
                click.echo(f"{row.name:16} {side:17} {figures['cpu']:8.3f} s of CPU", err=True)
                results.add(row.name, side, figures)
                if stats:
                    pstats.Stats(str(stats)).strip_dirs().sort_stats("tottime").print_stats(40)
            if not profile:
                _write(results, out)  # After each trial, so that Ctrl-C loses only the one in hand.
    if not profile:
        click.echo(markdown(results))
    sys.exit(bool(results.failures))


if __name__ == "__main__":
    main()
