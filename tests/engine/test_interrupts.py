"""Ctrl-C as a real signal: in a script on each facade, and in a Jupyter kernel."""

import signal
import subprocess
import sys

import pytest
from jupyter_client import KernelManager

SETUP = """
import asyncio, trio
from terzetto import Agent, aio, blocking, tool
from terzetto.stores import SQLiteStore
from terzetto.testing import Reply, ScriptedModel

def answer(request):
    return Reply("Wait", delay=600) if request.items[-1].text == "slowly" else f"{len(request.items)} items"

agent, model, store = Agent("m"), ScriptedModel(otherwise=answer), SQLiteStore("chat.db")
"""
BLOCKING = """
with blocking.open_engine(model, store=store) as engine:
    with engine.open_run(agent, WORD, conversation="c") as run:
        for delta in run.text():
            print(delta, end="", flush=True)
"""
ON_ASYNCIO = """
async def main():
    async with aio.open_engine(model, store=store) as engine:
        async with engine.open_run(agent, WORD, conversation="c") as run:
            async for delta in run.text():
                print(delta, end="", flush=True)

asyncio.run(main())
"""


@pytest.mark.parametrize("program", [BLOCKING, ON_ASYNCIO], ids=["blocking", "asyncio"])
def test_a_script_ends_on_ctrl_c_with_its_text_stored_and_its_lease_given_up(program, tmp_path):
    def start(word):
        # A test runner that was started in the background ignores the signal, as would its children.
        heeding = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
        command = [sys.executable, "-c", heeding + SETUP + program.replace("WORD", repr(word))]
        return subprocess.Popen(
            command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )

    with start("slowly") as script:
        assert script.stdout.read(4) == "Wait"
        script.send_signal(signal.SIGINT)
        assert script.communicate()[1].endswith("\nKeyboardInterrupt\n")
    with start("again") as script:
        assert script.communicate() == ("3 items", "")


class Notebook:
    def __init__(self, kernel, client):
        self._kernel = kernel
        self._client = client

    def cell(self, code, *, interrupt_on=None):
        """What the cell prints, and the name of what it raises."""
        shown = []

        def show(message):
            shown.append(text := message["content"].get("text") or message["content"].get("ename", ""))
            if text == interrupt_on:
                self._kernel.interrupt_kernel()

        self._client.execute_interactive(code, output_hook=show, timeout=60, stop_on_error=False)
        return "".join(shown).strip()


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    kernel = KernelManager(connection_file=str(tmp_path / "kernel.json"))
    kernel.start_kernel(cwd=tmp_path)
    client = kernel.client()
    client.start_channels()
    client.wait_for_ready(60)
    yield Notebook(kernel, client)
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


def test_in_a_notebook_an_engine_outlives_cells_and_interrupts(notebook):
    slow = """
with engine.open_run(agent, "slowly", conversation="c") as run:
    for delta in run.text():
        print(delta, end="", flush=True)
"""
    awaiting = """
async with aio.open_engine(model, store=store) as other:
    print((await other.run(agent, "more", conversation="c")).text)
"""
    assert notebook.cell(SETUP + "engine = blocking.open_engine(model, store=store)") == ""
    assert notebook.cell("print(asyncio.get_running_loop().is_running())") == "True"
    assert notebook.cell(slow, interrupt_on="Wait") == "WaitKeyboardInterrupt"
    assert (
        notebook.cell("print(run.done, engine.run(agent, 'again', conversation='c').text)") == "True 3 items"
    )
    assert notebook.cell("engine.close()" + awaiting) == "5 items"
