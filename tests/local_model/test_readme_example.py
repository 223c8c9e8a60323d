"""The README's first example, on a real model. It is small, so these test the protocol and not its wits."""

import re
import socket
import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
import pytest

import terzetto
from terzetto.providers import Compatible
from tests.needs import CACHE, missing

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def base_url():
    if not (CACHE / "local-model/model.gguf").exists():
        missing("the local model is not installed: run tests/local_model/build")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    with subprocess.Popen([HERE / "serve", str(port)]) as server:
        try:
            while not is_healthy(port):
                assert server.poll() is None, "llama-server exited"
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_healthy(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    return False


@pytest.mark.timeout(300)
@pytest.mark.parametrize("api", ["responses", "chat", "messages"])
def test_the_first_example_calls_its_tool_and_answers(base_url, api, monkeypatch, capsys):
    results = []

    async def run_and_keep(*arguments, run=terzetto.Engine.run, **options):
        results.append(await run(*arguments, **options))
        return results[-1]

    monkeypatch.setattr(terzetto, "open_engine", partial(terzetto.open_engine, Compatible(base_url, api=api)))
    monkeypatch.setattr(terzetto.Engine, "run", run_and_keep)
    example = re.search(r"```python\n(.*?)```", (HERE.parents[1] / "README.md").read_text(), re.DOTALL)[1]
    exec(compile(example, "README.md", "exec"), {"__name__": "__main__"})

    [result] = results
    outputs = [item for item in result.conversation.items if type(item) is terzetto.Output]
    assert result.status == "complete"
    assert outputs
    assert not any(output.is_error for output in outputs)
    assert result.usage.requests >= 2
    assert result.usage.input_tokens > result.usage.output_tokens > 0
    assert result.text
    assert result.text in capsys.readouterr().out
