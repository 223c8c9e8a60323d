"""A Temporal development server of the test session's own, on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import time

import pytest

from tests.needs import CACHE, missing


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running_temporal(*options):
    """Gives the server's address and its process."""
    program = shutil.which(
        "temporal", path=os.pathsep.join([str(CACHE / "temporal/bin"), *os.get_exec_path()])
    )
    if not program:
        missing(
            f"Temporal is not installed: micromamba create -p {CACHE}/temporal -c conda-forge temporalio-cli"
        )
    port = free_port()
    command = [
        program,
        "server",
        "start-dev",
        "--headless",
        "--ip",
        "127.0.0.1",
        "--port",
        str(port),
        *options,
    ]
    health = [program, "operator", "namespace", "describe", "-n", "default", "--address", f"127.0.0.1:{port}"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet) as server:
        try:
            while subprocess.run(health, **quiet).returncode:
                assert server.poll() is None, "the Temporal server did not start"
                time.sleep(0.2)
            yield f"127.0.0.1:{port}", server
        finally:
            server.kill()


@pytest.fixture(scope="session")
def temporal_address():
    with running_temporal() as (address, _):
        yield address
