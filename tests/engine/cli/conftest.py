import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from click.testing import CliRunner

from terzetto.bridge import Bridge
from terzetto.cli import main
from terzetto.testing import open_server


@pytest.fixture
def terzetto(tmp_path, monkeypatch):
    """Runs the command as in a pipeline, in an empty folder and with a store of its own."""
    for name in (
        "OPENROUTER_API_KEY",
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "TERZETTO_API_KEY",
        "TERZETTO_SECRET",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERZETTO_STORE", str(tmp_path / ".store" / "conversations.db"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield lambda *arguments, **options: CliRunner().invoke(main, arguments, catch_exceptions=False, **options)
    sys.modules.pop("shop", None)


@pytest.fixture
def serve():
    """Starts a model server on a thread, since the command runs trio itself."""

    with Bridge() as bridge, ExitStack() as stack:
        yield lambda replies, **options: stack.enter_context(bridge.enter(open_server(replies, **options)))


@pytest.fixture
def bought(terzetto, tmp_path):
    """Puts shop.py in the folder. Gives a function for what its agents have bought there."""
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)
    (receipts := tmp_path / "bought.txt").touch()
    return lambda: sorted(receipts.read_text().split())
