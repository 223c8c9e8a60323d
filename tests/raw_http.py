"""A loopback server that sends exactly the bytes a test gives it, however wrong."""

import re
import socket
import ssl
from contextlib import asynccontextmanager, suppress
from functools import cache, partial

import trio
import trustme

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
LAST_CHUNK = b"0\r\n\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def reply(status, body=b"", *headers):
    return b"\r\n".join([b"HTTP/1.1 %d X" % status, *headers, b"Content-Length: %d" % len(body), b"", body])


@cache
def authority():
    return trustme.CA()


def trusting():
    context = ssl.create_default_context()
    authority().configure_trust(context)
    return context


@cache
def certified(name="127.0.0.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority().issue_cert(name).configure_cert(context)
    return context


class Server:
    def __init__(self):
        self.url = ""
        self.requests = []
        self.accepted = self.open = 0


class Peer:
    def __init__(self, stream, server):
        self.stream = stream
        self.send = stream.send_all
        self._server = server
        self._buffer = bytearray()

    async def request(self):
        """The bytes of the next request. Raises `EOFError` if the client hangs up."""
        head = await self.until(b"\r\n\r\n")
        if b"chunked" in head:
            body = await self.until(b"\r\n" + LAST_CHUNK)
        else:
            length = re.search(rb"content-length: (\d+)", head.lower())
            body = await self._take(int(length[1]) if length else 0)
        self._server.requests.append(head + body)
        return head + body

    async def until(self, end):
        while end not in self._buffer:
            await self._fill()
        return await self._take(self._buffer.index(end) + len(end))

    async def _take(self, size):
        while len(self._buffer) < size:
            await self._fill()
        taken, self._buffer = self._buffer[:size], self._buffer[size:]
        return bytes(taken)

    async def _fill(self):
        if not (data := await self.stream.receive_some()):
            raise EOFError
        self._buffer += data


def answering(*pieces, then_close=False):
    """Send each request these pieces, in separate packets."""

    async def handle(peer):
        while True:
            await peer.request()
            for index, piece in enumerate(pieces):
                await trio.sleep(0.001 if index else 0)
                await peer.send(piece)
            if then_close:
                return

    return handle


async def tunnelling(peer):
    """A proxy for CONNECT, to loopback only."""
    port = int(re.match(rb"CONNECT 127\.0\.0\.1:(\d+) ", await peer.request())[1])

    async def pump(source, sink):
        with suppress(trio.BrokenResourceError):
            async for data in source:
                await sink.send_all(data)
        nursery.cancel_scope.cancel()

    async with await trio.open_tcp_stream("127.0.0.1", port) as target, trio.open_nursery() as nursery:
        await peer.send(b"HTTP/1.1 200 OK\r\n\r\n")
        nursery.start_soon(pump, peer.stream, target)
        nursery.start_soon(pump, target, peer.stream)


@asynccontextmanager
async def serve(handle, *, tls=None):
    server = Server()

    async def connection(stream):
        server.accepted += 1
        server.open += 1
        try:
            with suppress(EOFError, trio.BrokenResourceError):
                async with trio.SSLStream(stream, tls, server_side=True) if tls else stream as outer:
                    await handle(Peer(outer, server))
        finally:
            server.open -= 1

    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(partial(trio.serve_tcp, connection, 0, host="127.0.0.1"))
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{listener.socket.getsockname()[1]}"
        yield server
        nursery.cancel_scope.cancel()


async def eventually(condition):
    with trio.fail_after(10):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.005)


def closed_port_url():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{unused.getsockname()[1]}"
