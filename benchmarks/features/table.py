"""Runs the features' trials, and gives their table."""

import contextlib
import gc
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import certifi
import click
import pytest

from tests.postgres import running_server

from ..server import open_server
from ..tables import number, table
from . import interfaces, keeping, model, options, starting, wire
from .meter import Feature, Rig, allow_bytecode

FEATURES = [feature for part in (wire, interfaces, options, keeping, starting) for feature in part.FEATURES]
_HEAD = ["Feature", "1x", "CPU per unit, µs", "at 10x", "ratio", "longest step, ms", "at 10x"]


@contextlib.contextmanager
def open_rig(out: Path) -> Iterator[Rig]:
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(open_server())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=out)))
        # With the usual authorities too, since loading them is part of a first request.
        certificates = folder / "certificates.pem"
        certificates.write_bytes(Path(certifi.where()).read_bytes() + server.authority_file.read_bytes())
        command, pipe = [sys.executable, "-m", model.__name__], subprocess.PIPE
        process = stack.enter_context(
            subprocess.Popen(command, cwd=Path(__file__).parents[2], stdin=pipe, stdout=pipe, text=True)
        )
        try:
            postgres = stack.enter_context(running_server()).new_dsn()
        except pytest.skip.Exception as missing:
            click.echo(missing, err=True)
            postgres = None
        yield Rig(process.stdout.readline().strip(), server.tls_url, certificates, folder, postgres)


def _measure(feature: Feature, rig: Rig, size: int) -> tuple[float, float, str]:
    if not feature.is_cold:
        return feature.measure(rig, size)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), allow_bytecode) as process:
        return process.submit(feature.measure, rig, size).result()


def _row(feature: Feature, rig: Rig, repeats: int, divisor: int) -> list[str]:
    size = max(feature.size // divisor, 1)
    if not feature.is_cold:
        feature.measure(rig, 1)
        gc.collect()
        gc.freeze()  # Or each trial would pay for walking the modules that those before it imported.
    trials = [[_measure(feature, rig, size * scale) for scale in (1, 10)] for _ in range(repeats)]
    usual, large = ([*zip(*each, strict=True)] for each in zip(*trials, strict=True))
    cpu = statistics.median(usual[0]) / size, statistics.median(large[0]) / size / 10
    steps = statistics.median(usual[1]), statistics.median(large[1])
    click.echo(f"{feature.name:42} {large[0][0]:6.3f} s of CPU, longest step in {large[2][0]}", err=True)
    return [
        feature.name,
        f"{size:,} x {feature.unit}",
        *(number(seconds * 1e6) for seconds in cpu),
        f"{cpu[1] / cpu[0]:.2f}",
        *(f"{seconds * 1000:.1f}" if seconds else "" for seconds in steps),
    ]


def features_table(out: Path, repeats: int, divisor: int, word: str) -> str:
    allow_bytecode()
    with open_rig(out) as rig:
        chosen = [it for it in FEATURES if word in it.name and (rig.postgres or "PostgreSQL" not in it.name)]
        return table(_HEAD, [_row(feature, rig, repeats, divisor) for feature in chosen])
