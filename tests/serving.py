"""An ASGI app on a real server, and a client's side of its event streams."""

import contextlib
import json
import socket

import httpx
import hypercorn
import hypercorn.trio
import trio


def listening():
    """A Hypercorn config for a free loopback port, and its URL."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    return hypercorn.Config.from_mapping(bind=f"fd://{listener.detach()}", errorlog=None, backlog=1024), url


@contextlib.asynccontextmanager
async def serving(app):
    """Gives a client of the app."""
    config, url = listening()
    stop = trio.Event()
    async with trio.open_nursery() as nursery:
        await nursery.start(
            lambda task_status: hypercorn.trio.serve(
                app, config, shutdown_trigger=stop.wait, task_status=task_status
            )
        )
        async with httpx.AsyncClient(base_url=url, trust_env=False) as client:
            yield client
        stop.set()


def parse_events(text):
    """The id and the data of each whole event in a stream."""
    frames = [
        dict(line.split(": ", 1) for line in frame.split("\n"))
        for frame in text.split("\n\n")[:-1]
        if frame != ":"
    ]
    return [(frame.get("id"), json.loads(frame["data"])) for frame in frames]


class Tap:
    """A response read piece by piece, which unlike httpx's can be dropped at any point."""

    def __init__(self, stream):
        self._stream = stream
        self._received = b""

    @property
    def body(self):
        return self._received.partition(b"\r\n\r\n")[2].decode(errors="ignore")

    async def read_until(self, is_enough):
        while not is_enough(self.body):
            data = await self._stream.receive_some()
            assert data, f"the response ended early: {self._received!r}"
            self._received += data


@contextlib.asynccontextmanager
async def tap(client, path, *, json_body=None, headers=None):
    """HTTP/1.0, so that the body is not chunked."""
    body = b"" if json_body is None else json.dumps(json_body).encode()
    lines = [
        f"{'POST' if body else 'GET'} {path} HTTP/1.0",
        "host: localhost",
        f"content-length: {len(body)}",
    ]
    lines += ["content-type: application/json"] if body else []
    lines += [f"{name}: {value}" for name, value in (headers or {}).items()]
    async with await trio.open_tcp_stream(client.base_url.host, client.base_url.port) as stream:
        await stream.send_all("\r\n".join([*lines, "", ""]).encode() + body)
        yield Tap(stream)
