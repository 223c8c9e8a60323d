"""Reads a response's body, whoever's transport it came from."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import suppress
from math import inf
from typing import Self

import httpx
import trio

from ..http import DirectBody

# How long, and for how many reads, to wait for the end of a response in order to keep its connection.
_LINGER = 0.25
_LINGER_READS = 64


def open_body(response: httpx.Response, stall_timeout: float | None) -> DirectBody | DecodedBody:
    encodings = [value for name, value in response.headers.raw if name.lower() == b"content-encoding"]
    if type(response.stream) is DirectBody and not encodings:
        return response.stream
    return DecodedBody(response, stall_timeout or inf, layers=b",".join(encodings).count(b",") + 1)


class DecodedBody:
    """The body as httpx decodes it, through its stack of async generators."""

    def __init__(self, response: httpx.Response, stall_timeout: float, layers: int) -> None:
        self._response = response
        self._pieces: AsyncIterator[bytes] = response.aiter_bytes()
        self._stall_timeout = stall_timeout
        self._layers = layers
        self._is_started = False
        self._linger = 0.0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if self._layers > 1:
            # One read could unpack to a million times its size.
            raise httpx.DecodingError("the response is compressed more than once")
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
