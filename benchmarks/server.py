"""A loopback Responses server that plays the script in each request's prompt.

It runs in a process of its own, on bare asyncio protocols, so that it keeps ahead of every client.
It refuses a conversation whose tools returned anything but what the script expects.
"""

import asyncio
import contextlib
import functools
import json
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httptools
import msgspec
import trustme
from attrs import asdict, frozen

from .door import Door
from .replies import reply
from .script import Script

_STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_END = b"0\r\n\r\n"
_BACKLOG = 4096


class _Item(msgspec.Struct):
    type: str = "message"
    output: Any = None


class _Tool(msgspec.Struct):
    name: str
    parameters: dict[str, Any]


class _Request(msgspec.Struct):
    input: str | list[_Item]
    tools: list[_Tool]
    stream: bool = False


@functools.lru_cache(maxsize=256)
def _chunks(script: Script, outputs: int, tool: str, parameters: tuple[str, ...]) -> list[bytes]:
    events = reply(script, outputs, tool, parameters)
    return [_STREAM, *[b"%x\r\n%s\r\n" % (len(event), event) for event in events], _END]


def _plain(status: int, body: object, headers: bytes = b"") -> bytes:
    data = msgspec.json.encode(body)
    head = b"HTTP/1.1 %d -\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n"
    return head % (status, len(data), headers) + data


def _error(status: int, message: str, headers: bytes = b"") -> bytes:
    return _plain(status, {"error": {"message": message, "code": status}}, headers)


def _play(body: bytes) -> tuple[Script, list[bytes]]:
    script = Script.found_in(body.decode())
    request = msgspec.json.decode(body, type=_Request)
    if not request.stream:
        raise ValueError("every engine must stream")
    items = [] if isinstance(request.input, str) else request.input
    # Some engines send a string result as JSON.
    outputs = [str(item.output).strip('"') for item in items if item.type == "function_call_output"]
    if not script.calls_after(len(outputs)) and outputs != script.outputs:
        raise ValueError(f"the tools returned {outputs[:3]}, and not {script.outputs[:3]}")
    tool = request.tools[0]
    return script, _chunks(script, len(outputs), tool.name, tuple(tool.parameters["properties"]))


class _Connection(asyncio.Protocol):
    served = 0
    door: Door | None = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._parser = httptools.HttpRequestParser(self)
        self._body: list[bytes] = []

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, data: bytes) -> None:
        self._body.append(data)

    def on_message_complete(self) -> None:
        body, self._body = b"".join(self._body), []
        if self._parser.get_method() == b"GET":
            self._transport.write(_plain(200, asdict(self.door) if self.door else _Connection.served))
            return
        _Connection.served += 1
        try:
            script, chunks = _play(body)
        except ValueError as error:
            self._transport.write(_error(400, str(error)))
            return
        if script.fault_every and _Connection.served % script.fault_every == 0:
            self._fail(_Connection.served // script.fault_every, chunks)
        elif self.door and not script.subagents:
            self._knock(self.door, script, chunks)
        else:
            loop = asyncio.get_running_loop()
            loop.call_later(script.wait_ms / 1000, self._send, chunks, script.pace_ms / 1000, 0)

    def _knock(self, door: Door, script: Script, chunks: list[bytes]) -> None:
        if (seconds := door.enter(script.wait_ms / 1000)) is None:
            wait = b"" if door.retry_after is None else b"retry-after: %d\r\n" % door.retry_after
            self._transport.write(_error(429, "too many requests at a time", wait))
            return

        def answer() -> None:
            door.leave()
            self._send(chunks, 0, 0)

        asyncio.get_running_loop().call_later(seconds, answer)

    def _send(self, chunks: list[bytes], pace: float, start: int) -> None:
        if self._transport.is_closing():
            return
        end = len(chunks)
        if pace:
            end = next((at + 1 for at in range(start, end) if b"output_text.delta" in chunks[at]), end)
        self._transport.write(b"".join(chunks[start:end]))
        if end < len(chunks):
            asyncio.get_running_loop().call_later(pace, self._send, chunks, pace, end)

    def _fail(self, number: int, chunks: list[bytes]) -> None:
        match number % 3:
            case 0:
                self._transport.write(_error(500, "a passing fault"))
            case 1:
                self._transport.write(_error(400, "a lasting fault"))
            case 2:
                self._transport.write(b"".join(chunks[: len(chunks) // 2]))
                self._transport.close()


async def _serve(authority_file: str) -> None:
    authority = trustme.CA()
    authority.cert_pem.write_to_path(authority_file)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    loop = asyncio.get_running_loop()
    servers = [
        await loop.create_server(_Connection, "127.0.0.1", 0, backlog=_BACKLOG, ssl=context)
        for context in (None, tls)
    ]
    print(json.dumps([server.sockets[0].getsockname()[1] for server in servers]), flush=True)
    await asyncio.to_thread(sys.stdin.read)  # The pipe closes when the parent ends, however it ends.


@frozen
class Server:
    """A GET of either URL gives the number of requests served so far, or its `Door` if it has one."""

    url: str
    tls_url: str
    authority_file: Path


@contextlib.contextmanager
def open_server(door: Door | None = None) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        authority_file = Path(folder, "authority.pem")
        with subprocess.Popen(
            [sys.executable, "-m", __name__, authority_file, json.dumps(door and asdict(door))],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as process:
            plain, tls = json.loads(process.stdout.readline())
            yield Server(f"http://127.0.0.1:{plain}/v1", f"https://127.0.0.1:{tls}/v1", authority_file)


if __name__ == "__main__":
    if fields := json.loads(sys.argv[2]):
        _Connection.door = Door(**fields)
    asyncio.run(_serve(sys.argv[1]))
