import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import httpx
import pytest

from benchmarks.contenders import CONTENDERS
from benchmarks.results import Results
from benchmarks.rows import ROWS, Load
from benchmarks.script import Script
from benchmarks.server import open_server
from benchmarks.tables import markdown
from benchmarks.trials import TrialFailed, run_trial

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")


def test_the_command_measures_every_row_and_draws_a_chart(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "--smoke", "--engines", "terzetto", "--out", tmp_path]
    rows = [name for name in ROWS if not name.startswith("stored")]
    command += ["--rows", ",".join(rows)]
    finished = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert finished.returncode == 0, finished.stderr
    assert json.loads((tmp_path / "results.json").read_text()).keys() == set(rows)
    assert "cut to 1/200" in (tmp_path / "results.md").read_text()
    assert "terzetto" in ElementTree.parse(tmp_path / "results.svg").getroot().itertext()


def test_the_throttling_command_has_every_subagent_served():
    options = ["--subagents", "8", "--rounds", "0", "--admits", "4", "--wait-ms", "100"]
    command = [sys.executable, "-m", "benchmarks.throttling", *options]
    finished = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert not finished.stderr
    assert finished.stdout.count("\n| 4, then 2 |") == finished.stdout.count("\n| 4 |") == 2


def test_a_trial_that_does_other_work_than_asked_fails(tmp_path):
    class AsksForLess(Script):
        @property
        def prompt(self):
            return Script(deltas=3).prompt

    with open_server() as server, pytest.raises(TrialFailed, match="the script asks for"):
        run_trial(CONTENDERS["floor"], Load(AsksForLess(deltas=4)), server, tmp_path)


def test_the_server_refuses_a_wrong_tool_result():
    history = [
        {"role": "user", "content": Script(rounds=1, calls=1).prompt},
        {"type": "function_call_output", "call_id": "call_0", "output": "41"},
    ]
    with open_server() as server:
        reply = httpx.post(server.url, json={"input": history, "tools": [], "stream": True}, trust_env=False)

    assert reply.status_code == 400
    assert "the tools returned ['41']" in reply.text


def test_a_target_is_judged_on_medians_against_the_best_peer():
    results = Results([ROWS["burst"]], "")
    seconds = {"terzetto": [1, 9, 0.5], "agno": [14], "langgraph": [40], "openrouter-agent": [3]}
    for engine, repeats in seconds.items():
        for cpu in repeats:
            results.add("burst", engine, {"cpu": cpu, "version": "1"})

    assert "**14.0x** (target 15x: missed) | **3.0x** (target 2x: met)" in markdown(results)
