"""Each example, run as its docstring says, with no API key."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
ENDINGS = {
    "mcp_tools.py": "The draft is gone.",
    "on_asyncio.py": "The fence is on the list.\nnext job: paint the fence",
    "research.py": "Tromsø: northern lights in winter.\ncomplete: 8 of 20 requests",
    "webhook.py": "webhook: 204\nwebhook: 204\ncomplete: Legal has approved it.",
}


def run_example(name, folder, *arguments):
    keyless = {variable: value for variable, value in os.environ.items() if not variable.endswith("_API_KEY")}
    command = [sys.executable, "-X", "utf8", EXAMPLES / name, *arguments]
    finished = subprocess.run(
        command, cwd=folder, env=keyless, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
    )
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout.strip()


# A script that is added is run too, whether or not its ending is listed.
@pytest.mark.parametrize("name", sorted({path.name for path in EXAMPLES.glob("*.py")} - {"extract.py"}))
def test_an_example_runs_offline(name, tmp_path):
    printed = run_example(name, tmp_path)

    assert printed
    assert printed.endswith(ENDINGS.get(name, ""))


def test_the_extraction_picks_up_where_it_was_stopped(tmp_path):
    assert run_example("extract.py", tmp_path, "--stop-after", "5").startswith("5 invoices")
    *words, requests, _, _ = run_example("extract.py", tmp_path).split()

    assert " ".join(words) == "20 invoices for 5250 euros, with"
    assert int(requests) <= 15
    assert run_example("extract.py", tmp_path).endswith("with 0 new requests")
