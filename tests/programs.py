"""Runs a program as a user with no API key would."""

import os
import subprocess
import sys


def run_program(path, folder, *arguments):
    """What it printed. It must succeed, and write nothing to standard error."""
    keyless = {variable: value for variable, value in os.environ.items() if not variable.endswith("_API_KEY")}
    command = [sys.executable, "-X", "utf8", path, *arguments]
    finished = subprocess.run(
        command, cwd=folder, env=keyless, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
    )
    assert (finished.returncode, finished.stderr) == (0, "")
    return finished.stdout.strip()
