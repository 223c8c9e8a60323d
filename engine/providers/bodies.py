"""Reads a response's body, whoever's transport it came from."""

from __future__ import annotations

import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from math import inf
from typing import Protocol, Self

import httpx
import trio

from ..http import DirectBody

# How long, and for how many reads, to wait for the end of a response in order to keep its connection.
_LINGER = 0.25
_LINGER_READS = 64
_MOST_UNPACKED = 2**20
_GZIP = 16 + zlib.MAX_WBITS


class Body(Protocol):
    def __aiter__(self) -> AsyncIterator[bytes]: ...

    async def __anext__(self) -> bytes: ...

    def expect_end(self) -> None:
        """The reader has all that it needs, so closing may keep the connection."""

    async def aclose(self) -> None: ...


def open_body(response: httpx.Response, stall_timeout: float | None) -> Body:
    if response.is_stream_consumed:  # By a mock, or by a hook of the user's client.
        return _StockBody(response, response.aiter_bytes(), inf)
    body: Body
    if type(response.stream) is DirectBody:
        body = response.stream
    else:
        body = _StockBody(response, response.aiter_raw(), stall_timeout or inf)
    for name, value in response.headers.raw:
        if name.lower() == b"content-encoding" and value.lower() == b"gzip":
            return _GzipBody(body)
    return body


class _StockBody:
    """A body that comes through httpx's stack of async generators."""

    def __init__(self, response: httpx.Response, pieces: AsyncIterator[bytes], stall_timeout: float) -> None:
        self._response = response
        self._pieces = pieces
        self._stall_timeout = stall_timeout
        self._is_started = False
        self._linger = 0.0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        self._is_started = True
        with trio.move_on_after(self._stall_timeout):
            # A mock transport may never yield.
            await trio.lowlevel.checkpoint()
            return await anext(self._pieces)
        raise httpx.ReadTimeout("no more of the response")

    def expect_end(self) -> None:
        self._linger = _LINGER

    async def aclose(self) -> None:
        try:
            # Closing httpx's outer generator abandons the inner ones. Only an end or an error from
            # within, such as this cancellation, unwinds them all.
            with trio.move_on_after(self._linger), suppress(httpx.HTTPError, StopAsyncIteration):
                for _ in range(_LINGER_READS if self._is_started else 0):
                    await anext(self._pieces)
        finally:
            with trio.move_on_after(_LINGER, shield=True):
                await self._response.aclose()


class _GzipBody:
    """Unpacks the one encoding that requests ask for. httpx would do it with no limit on the size."""

    def __init__(self, packed: Body) -> None:
        self._packed = packed
        self._zlib = zlib.decompressobj(_GZIP)
        self.expect_end = packed.expect_end
        self.aclose = packed.aclose

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        await trio.lowlevel.checkpoint()
        packed = self._zlib.unconsumed_tail or await anext(self._packed)
        try:
            return self._zlib.decompress(packed, _MOST_UNPACKED)
        except zlib.error as error:
            raise httpx.DecodingError(f"the response cannot be unpacked: {error}") from None
