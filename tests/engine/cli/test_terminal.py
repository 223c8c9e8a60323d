"""The command in a process of its own, on a real pseudo-terminal."""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

pty = pytest.importorskip("pty")


class Terminal:
    def __init__(self, arguments):
        self._master, slave = pty.openpty()
        command = [sys.executable, "-m", "terzetto", *arguments]
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30", "NO_COLOR": "1"}
        self.process = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env=environment)
        os.close(slave)
        self._unread = b""

    def expect(self, text):
        """Returns what was shown before it."""
        while text.encode() not in self._unread:
            assert select.select([self._master], [], [], 60)[0], self._unread
            self._unread += os.read(self._master, 2**16)
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode()

    def type(self, text):
        os.write(self._master, text.encode())

    def exit_status(self):
        with suppress(OSError):
            while os.read(self._master, 2**16):
                pass
        return self.process.wait()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)


@pytest.fixture
def start(bought):
    terminals = []
    yield lambda *arguments: terminals.append(Terminal(arguments)) or terminals[-1]
    for terminal in terminals:
        terminal.close()


def test_each_call_is_asked_about_and_only_a_plain_yes_approves(start, bought):
    terminal = start("run", "shop:clerk", "tea rum")
    terminal.type("y\ny\n")  # Before any question.
    # The two calls reach their gates in either order.
    second = "rum" if 'item: "tea"' in terminal.expect("Approve?") else "tea"
    terminal.type("yes but not now\n")
    terminal.expect("Approve?")
    terminal.type("No, too early\n")
    assert f'item: "{second}"' in terminal.expect("Approve?")
    terminal.type("y\n")
    terminal.expect(f"Bought {second}.")
    assert (terminal.exit_status(), bought()) == (0, [second])


@pytest.mark.parametrize("leave", ["ctrl-c", "ctrl-d"])
def test_a_question_left_unanswered_waits_in_the_store(start, terzetto, bought, leave):
    terminal = start("run", "shop:boss", "tea")
    terminal.expect("Approve?")
    if leave == "ctrl-c":
        terminal.process.send_signal(signal.SIGINT)
    else:
        terminal.type("\x04")
    assert terminal.exit_status() == 130
    id = terzetto("list").stdout.split()[0]
    assert terzetto("approve", id).exit_code == 0
    assert (terzetto("resume", id).stdout, bought()) == ("Bought tea.\n", ["tea"])


def test_a_terminated_run_gives_the_cursor_back(start, terzetto):
    terminal = start("run", "shop:idler", "tea")
    terminal.expect('item="tea"')
    assert "running" in terzetto("list").stdout
    terminal.process.terminate()
    terminal.expect("\x1b[?25h")
    assert terminal.exit_status() == 130
    assert "cancelled" in terzetto("list").stdout
