"""Bytes on a socket, plain or encrypted.

trio's streams take two to six checkpoints for a read, and a timeout costs a cancel scope on top. A
link waits once per read, and only notes its deadline, for the pool's sweeper to enforce.
"""

from __future__ import annotations

import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from math import inf

import trio
from trio.lowlevel import notify_closing, wait_readable, wait_writable

READ_SIZE = 64 * 1024
_TLS_RECORD = 16 * 1024


class Link:
    """Methods raise `OSError`, which is a `TimeoutError` after `patience` seconds without progress."""

    __slots__ = ("_deadline", "_incoming", "_outgoing", "_socket", "_tls", "patience")

    def __init__(self) -> None:
        self.patience = inf
        self._deadline = inf
        self._socket: socket.socket
        self._tls: ssl.SSLObject | None = None

    def adopt(self, connected: socket.socket) -> None:
        self._socket = connected
        connected.setblocking(False)

    async def connect(self, family: int, address: tuple[object, ...]) -> None:
        self.adopt(socket.socket(family))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        try:
            self._socket.connect(address)
        except BlockingIOError:
            await self._wait(wait_writable)
            if code := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, "could not connect") from None

    async def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        while True:
            with suppress(ssl.SSLWantReadError):
                # Its last message leaves with the request.
                return self._tls.do_handshake()
            await self._send_raw(self._outgoing.read())
            await self._wait(wait_readable)
            with suppress(BlockingIOError):
                if not (data := self._socket.recv(READ_SIZE)):
                    raise ConnectionResetError("the server closed the connection during the TLS handshake")
                self._incoming.write(data)

    async def send(self, data: bytes) -> None:
        if self._tls is None:
            return await self._send_raw(data)
        # In slices, since the buffer never shrinks.
        view = memoryview(data)
        for start in range(0, len(data), READ_SIZE):
            self._tls.write(view[start : start + READ_SIZE])
            await self._send_raw(self._outgoing.read())

    async def _send_raw(self, data: bytes | memoryview) -> None:
        while data:
            try:
                sent = self._socket.send(data)
            except BlockingIOError:
                await self._wait(wait_writable)
            else:
                data = memoryview(data)[sent:]

    async def receive(self) -> bytes:
        """The next bytes, or `b""` at the end. Always a checkpoint."""
        while True:
            await self._wait(wait_readable)
            if (data := self.receive_nowait()) is not None:
                return data

    def receive_nowait(self) -> bytes | None:
        try:
            data = self._socket.recv(READ_SIZE)
        except BlockingIOError:
            return None
        if self._tls is None or not data:
            return data
        self._incoming.write(data)
        records: list[bytes] = []
        try:
            while self._incoming.pending:
                if not (record := self._tls.read(_TLS_RECORD)):
                    # The server said goodbye, and may wait for ours: let the next read see the end.
                    with suppress(OSError):
                        self._socket.shutdown(socket.SHUT_RDWR)
                    return b"".join(records)
                records.append(record)
        except ssl.SSLWantReadError:
            pass
        return b"".join(records) or None

    async def _wait(self, until_ready: Callable[[socket.socket], Awaitable[None]]) -> None:
        self._deadline = trio.current_time() + self.patience
        try:
            await until_ready(self._socket)
        except trio.ClosedResourceError:
            raise TimeoutError(f"the server was silent for {self.patience:g} s") from None
        finally:
            self._deadline = inf

    def enforce_deadline(self, now: float) -> None:
        # This only wakes the waiter. If data woke it first, it goes on unharmed.
        if now >= self._deadline:
            notify_closing(self._socket)

    def close(self) -> None:
        if hasattr(self, "_socket") and self._socket.fileno() >= 0:
            notify_closing(self._socket)
            self._socket.close()
