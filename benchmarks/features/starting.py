"""What a process pays once, and the command line."""

import contextlib
import io
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from terzetto import open_engine
from terzetto.providers import Compatible

from ..script import Script
from .keeping import rounds
from .meter import Feature
from .model import ANSWER, agent, in_process, outputs
from .options import delegator, mcp_open, pendings


async def first_requests(meter, size):
    os.environ["SSL_CERT_FILE"] = str(meter.rig.certificates)
    texts, adder = [], agent()

    async def ask():
        texts.append((await engine.run(adder, Script().prompt)).text)

    async with open_engine(Compatible(meter.rig.tls_url, api="responses")) as engine:
        await meter.together(size, ask)
    assert texts == Script().words * size


def demo(meter, size):
    with tempfile.TemporaryDirectory() as folder:
        for number in range(size):
            Path(folder, f"{number}.txt").write_text("The ferry leaves at nine.\n" * 20)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, "-m", "terzetto", "demo", folder], check=True, capture_output=True)
        meter.cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


async def live_tree(meter, size):
    from rich.console import Console

    from terzetto.cli.live import LiveScreen
    from terzetto.cli.watching import watch

    screen = LiveScreen("root", Console(file=io.StringIO(), force_terminal=True, width=120, height=40))
    async with open_engine(in_process()) as engine:
        with meter, contextlib.redirect_stdout(io.StringIO()):
            result = await watch(engine, delegator(), f"1 rounds of {size} delegate", screen)
    assert outputs(result) == [ANSWER] * size


FEATURES = [
    Feature("new process: requests over TLS", "request", 1, first_requests, is_cold=True),
    Feature("new process: SQLite store", "round", 1, partial(rounds, "SQLite"), is_cold=True),
    Feature("new process: PostgreSQL store", "round", 1, partial(rounds, "PostgreSQL"), is_cold=True),
    Feature("new process: pendings", "pending", 1, pendings, is_cold=True),
    Feature("new process: MCP", "tool", 30, mcp_open, is_cold=True),
    Feature("CLI: demo, from start to exit", "file", 10, demo),
    Feature("CLI: live tree", "subagent", 50, live_tree),
]
