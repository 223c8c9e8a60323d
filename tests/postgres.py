"""A PostgreSQL server of the test session's own, on loopback."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.needs import missing

_names = itertools.count()


class Server:
    def __init__(self, programs, directory):
        self._programs, self._directory = programs, directory
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(directory, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync")

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._directory, user=self._user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._run("pg_ctl", "-l", "log", "-w", "-o", f"-h 127.0.0.1 -p {self.port} -k '' -F", "start")

    def stop(self):
        """As a crash would: connections are cut, and the next start recovers."""
        self._run("pg_ctl", "-m", "immediate", "stop")

    def new_dsn(self):
        """An empty schema, which is far quicker to make than a database."""
        import psycopg

        dsn, schema = f"postgresql://postgres@127.0.0.1:{self.port}/postgres", f"test_{next(_names)}"
        with psycopg.connect(dsn) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{dsn}?options=-csearch_path%3D{schema}"


@contextlib.contextmanager
def running_server():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb:
        missing("PostgreSQL's server is not installed (on Debian: apt-get install postgresql)")
    with tempfile.TemporaryDirectory(prefix="terzetto-postgres-") as directory:
        server = Server(Path(initdb).resolve().parent, directory)
        server.start()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgres_server():
    with running_server() as server:
        yield server


@pytest.fixture
def postgres_dsn(postgres_server):
    return postgres_server.new_dsn()
