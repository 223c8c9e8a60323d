"""Runs one worker on one load, and checks that it did all the work."""

import json
import os
import statistics
import subprocess
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx
from attrs import evolve

from .contenders import Contender
from .rows import Load
from .script import Script, Work
from .server import Server

Figures = dict[str, Any]

_WARM_UP = Script(rounds=2, calls=2, deltas=50)
_TELEMETRY_OFF = {
    "AGNO_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


class TrialFailed(Exception):
    """The worker crashed, or did other work than the script asks for."""


def run_trial(
    contender: Contender, load: Load, server: Server, folder: Path, profile: Path | None = None
) -> Figures:
    warm_up = replace(_WARM_UP, subagents=min(load.script.subagents, 2))
    job = {
        "url": server.tls_url if load.tls else server.url,
        "warm_up": warm_up.prompt,
        "prompt": load.script.prompt,
        "agents": load.agents,
        "delegates": bool(load.script.subagents),
        "heartbeat": load.heartbeat,
        "sqlite": load.sqlite,
        "in_process": load.in_process,
        "folder": str(folder),
        "profile": profile and str(profile),
    }
    command = evolve(contender, worker=load.worker or contender.worker).command
    served = _served(server)
    worker = subprocess.run(
        [*command, json.dumps(job)],
        cwd=Path(__file__).parents[1],
        env=_environment(server),
        capture_output=True,
        text=True,
    )
    if worker.returncode:
        raise TrialFailed(f"{contender.name} exited with {worker.returncode}:\n{worker.stderr[-4000:]}")
    figures = json.loads(worker.stdout.splitlines()[-1])
    done = figures.pop("done")
    if load.worker is None:
        requests = (
            done["requests"] if load.in_process else _served(server) - served - warm_up.work(1).requests
        )
        work = Work(requests, done.get("calls", 0), done.get("characters", 0))
        if work != (expected := load.script.work(load.agents)):
            raise TrialFailed(f"{contender.name} did {work}, and the script asks for {expected}")
    if len(lateness := figures.pop("lateness")) > 1:
        percentiles = statistics.quantiles(lateness, n=100, method="inclusive")
        figures.update(late_p50=percentiles[49] * 1000, late_p99=percentiles[98] * 1000)
    return figures


def _served(server: Server) -> int:
    return httpx.get(server.url, trust_env=False).json()


def _environment(server: Server) -> dict[str, str]:
    """Nothing else is inherited, so no worker sees a real key, a proxy or a tracing endpoint."""
    authority = str(server.authority_file)
    inherited = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    return {**inherited, **_TELEMETRY_OFF, "SSL_CERT_FILE": authority, "NODE_EXTRA_CA_CERTS": authority}
