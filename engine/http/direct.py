"""A connection straight to the server."""

from __future__ import annotations

from math import inf
from typing import Self

import httpx

from .connection import Condition, Release
from .dialer import Dialer
from .link import Link
from .messages import Reply, encode_head


class DirectConnection:
    __slots__ = ("_dialer", "_link", "_reply")

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._link = Link()
        self._reply: Reply | None = None

    async def exchange(self, request: httpx.Request, release: Release) -> httpx.Response:
        link, timeouts = self._link, request.extensions.get("timeout", {})
        head = encode_head(request)
        if self._reply:
            self._reply.discard()
        else:
            link.patience = timeouts.get("connect") or inf
            try:
                await self._dialer.dial(link)
            except OSError as error:
                raise _as_httpx_error(httpx.ConnectTimeout, httpx.ConnectError, error) from error
        reply = self._reply = Reply(has_body=request.method != "HEAD")
        link.patience = timeouts.get("write") or inf
        try:
            await self._send(head, request)
        except TimeoutError as error:
            raise httpx.WriteTimeout(str(error)) from error
        except OSError:
            # A server that refuses a body hangs up on it, and has often said why.
            pass
        link.patience = timeouts.get("read") or inf
        body = DirectBody(link, reply, release)
        while not reply.status:
            await body.read_more()
        return httpx.Response(reply.status, headers=reply.headers, stream=body)

    async def _send(self, head: bytes, request: httpx.Request) -> None:
        if type(request.stream) is httpx.ByteStream:
            return await self._link.send(b"".join((head, *request.stream)))
        assert isinstance(request.stream, httpx.AsyncByteStream)
        is_chunked = "content-length" not in request.headers
        await self._link.send(head)
        async for piece in request.stream:
            if piece:
                await self._link.send(b"%x\r\n%b\r\n" % (len(piece), piece) if is_chunked else piece)
        if is_chunked:
            await self._link.send(b"0\r\n\r\n")

    def check(self) -> Condition:
        reply = self._reply
        assert reply
        try:
            data = self._link.receive_nowait()
        except OSError:
            return "spent"
        if data is not None:
            if reply.is_complete:
                # Its goodbye, or a 408 that the next request would take for its own answer.
                return "spent"
            reply.feed(data)
            reply.pieces.clear()
            if reply.is_complete and reply.keeps_alive:
                return self.check()
        return _condition(reply)

    def enforce_deadline(self, now: float) -> None:
        self._link.enforce_deadline(now)

    async def aclose(self) -> None:
        self._link.close()


class DirectBody(httpx.AsyncByteStream):
    """A response's body: one piece for each read of the socket, however many chunks that held."""

    def __init__(self, link: Link, reply: Reply, release: Release) -> None:
        self._link = link
        self._reply = reply
        self._release: Release | None = release
        self._is_ending = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        reply = self._reply
        while not reply.pieces:
            if reply.is_complete:
                raise StopAsyncIteration
            await self.read_more()
        data = b"".join(reply.pieces)
        reply.pieces.clear()
        return data

    async def read_more(self) -> None:
        if self._reply.fault:
            raise httpx.RemoteProtocolError(self._reply.fault)
        if self._release is None:
            raise httpx.StreamClosed()
        try:
            self._reply.feed(await self._link.receive())
        except OSError as error:
            raise _as_httpx_error(httpx.ReadTimeout, httpx.ReadError, error) from error

    def expect_end(self) -> None:
        """The reader has all that it needs, and the server is about to end the response.

        Closing then keeps the connection. Otherwise it hangs up, which is how a server learns to stop.
        """
        self._is_ending = True

    async def aclose(self) -> None:
        if release := self._release:
            self._release = None
            condition = _condition(self._reply)
            await release("spent" if condition == "finishing" and not self._is_ending else condition)


def _condition(reply: Reply) -> Condition:
    if reply.fault or (reply.is_complete and not reply.keeps_alive):
        return "spent"
    return "ready" if reply.is_complete else "finishing"


def _as_httpx_error(
    timeout: type[httpx.TransportError], other: type[httpx.TransportError], error: OSError
) -> httpx.TransportError:
    return (timeout if isinstance(error, TimeoutError) else other)(str(error))
