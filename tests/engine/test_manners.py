"""Long work is kept off the event loop, or done in pieces."""

import sys
import threading

import httpx
import pytest
import trio

from terzetto import Agent, ProviderError, open_engine
from terzetto.providers import Compatible
from terzetto.testing import open_server
from tests.raw_http import closed_port_url, trusting

FIRST_REQUEST = """
import sys, threading, trio
from terzetto import Agent, ProviderError, open_engine
from terzetto.providers import Compatible

def note(event, arguments):
    if event == "import" and arguments[0] == "httpx":
        print(threading.current_thread() is threading.main_thread())

async def main():
    async with open_engine(Compatible(sys.argv[1])) as engine:
        if sys.argv[2] == "run":
            print((await engine.run(Agent("m"), "Hi")).text)
        else:
            async with engine.map(Agent("m"), ["Hi"]) as batch:
                print(*[item.result.text async for item in batch])

sys.addaudithook(note)
trio.run(main)
"""


@pytest.mark.parametrize("way", ["run", "map"])
async def test_the_first_request_imports_httpx_in_a_thread(way):
    async with open_server(["Hello"]) as server:
        command = [sys.executable, "-c", FIRST_REQUEST, server.url, way]
        finished = await trio.run_process(command, capture_stdout=True)
    assert finished.stdout.split() == [b"False", b"Hello"]


async def test_certificates_are_loaded_in_a_thread_and_once(monkeypatch):
    threads = []

    def load():
        threads.append(threading.current_thread())
        return trusting()

    async def ask():
        with pytest.raises(ProviderError, match="could not connect"):
            await engine.run(Agent("m"), "Hi")

    monkeypatch.setattr(httpx, "create_ssl_context", load)
    url = closed_port_url().replace("http:", "https:")
    async with open_engine(Compatible(url, max_retries=0)) as engine, trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(ask)
    [thread] = threads
    assert thread is not threading.current_thread()
