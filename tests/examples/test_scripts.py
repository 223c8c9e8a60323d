"""Each example, run as its docstring says, with no API key."""

from pathlib import Path

import pytest

from tests.programs import run_program

EXAMPLES = Path(__file__).parents[2] / "examples"
ENDINGS = {
    "mcp_tools.py": "The draft is gone.",
    "on_asyncio.py": "The fence is on the list.\nnext job: paint the fence",
    "research.py": "Tromsø: northern lights in winter.\ncomplete: 8 of 20 requests",
    "webhook.py": "webhook: 204\nwebhook: 204\ncomplete: Legal has approved it.",
}


def run_example(name, folder, *arguments):
    return run_program(EXAMPLES / name, folder, *arguments)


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
