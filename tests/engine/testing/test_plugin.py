"""The plugin as a user meets it: in a folder with no configuration."""

import subprocess
import sys

CHECKS = """
from terzetto import Agent, open_engine, tool
from terzetto.testing import ScriptedModel, check

@tool
async def ping() -> str: ...

async def test_a_run(autojump_clock):
    async with open_engine(ScriptedModel("Hello.")) as engine:
        assert (await engine.run(Agent("m"), "Hi.")).text == "Hello."

def test_a_check():
    check(Agent("m", name="pinger", tools=[ping]))
"""

UNRELATED = """
generated = eval("lambda: None", {})  # It belongs to no module.

async def test_on_some_other_loop(): ...
"""

RECORDED = """
import httpx
from terzetto import Agent, open_engine
from terzetto.providers import Compatible
from terzetto.testing import open_server

async def test_greeting(cassette, request):
    async with open_server(["Hei."] if request.config.option.terzetto_record else []) as server:
        async with httpx.AsyncClient(transport=cassette) as client:
            async with open_engine(Compatible(server.url, api="chat", client=client)) as engine:
                assert (await engine.run(Agent("m"), "Hi.")).text == "Hei."
"""


def pytest_in(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8").stdout


def test_async_tests_run_on_trio_and_checks_are_summed_up(tmp_path):
    (tmp_path / "test_mine.py").write_text(CHECKS)
    (tmp_path / "test_unrelated.py").write_text(UNRELATED)
    printed = pytest_in(tmp_path, "--terzetto-examples=7", "--terzetto-seed=1")

    assert "1 failed, 2 passed" in printed
    assert "FAILED test_unrelated.py" in printed
    assert "test_mine.py::test_a_check\n  pinger: 7 examples" in printed


def test_a_cassette_is_recorded_once_and_then_replayed(tmp_path):
    (tmp_path / "test_mine.py").write_text(RECORDED)

    assert "run this test once with --terzetto-record" in pytest_in(tmp_path)
    assert "1 passed" in pytest_in(tmp_path, "--terzetto-record")
    assert (tmp_path / "cassettes/test_mine/test_greeting.jsonl").exists()
    assert "1 passed" in pytest_in(tmp_path)
