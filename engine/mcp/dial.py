"""Finds a transport and a protocol revision that a server takes."""

from __future__ import annotations

import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

import httpx2
import trio
from mcp import Client
from mcp.client.oauth import OAuthError
from mcp_types import DiscoverResult
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from .endpoints import Endpoint, Streams, TransportName
from .errors import ConnectionFailed, McpError, Unauthorized


async def dial(
    endpoint: Endpoint,
    first: TransportName | None,
    options: Mapping[str, Any],
    serve: Callable[[Client, TransportName], Awaitable[None]],
    on_hangup: Callable[[], None],
) -> None:
    """Connect, trying the transport `first` first, and stay connected until `serve` returns.

    Raises `ConnectionFailed` if it never got as far as `serve`.
    """
    transports = sorted(endpoint.transports, key=lambda transport: transport != first)
    failures: list[str] = []
    for protocol in [endpoint.protocol] if endpoint.protocol else ["auto", "legacy"]:
        for transport in transports:
            attempt = _Attempt(endpoint, transport, protocol, on_hangup)
            try:
                return await attempt.make(options, serve)
            except Exception as raised:
                if attempt.has_connected:
                    raise
                error = first_error(raised)
            status = f"HTTP {attempt.status}" if attempt.status >= 400 else None
            is_oauth = isinstance(error, OAuthError)
            failures.append(f"{transport} ({protocol}): {status or describe(error)}")
            if is_oauth or attempt.status == 401:
                raise Unauthorized(endpoint.name, failures) from (error if is_oauth else None)
    raise ConnectionFailed(endpoint.name, failures)


def first_error(error: BaseException) -> BaseException:
    """The SDK's task groups wrap an error in several groups."""
    return first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def describe(error: BaseException) -> str:
    if isinstance(error.__cause__, httpx2.RequestError):
        error = error.__cause__
    return str(error) or type(error).__name__


class _Attempt:
    def __init__(
        self, endpoint: Endpoint, transport: TransportName, protocol: str, on_hangup: Callable[[], None]
    ) -> None:
        self._endpoint = endpoint
        self._transport = transport
        self._protocol = protocol
        self._on_hangup = on_hangup
        self.has_connected = False
        self.status = 0  # Of the last HTTP response. The SDK's errors do not say.

    async def make(
        self, options: Mapping[str, Any], serve: Callable[[Client, TransportName], Awaitable[None]]
    ) -> None:
        mode = "legacy" if self._protocol in HANDSHAKE_PROTOCOL_VERSIONS else self._protocol
        with trio.move_on_after(self._endpoint.timeout) as scope:
            async with Client(self._streams(), mode=mode, **options) as client:
                await self._hold_to_revision(client)
                await trio.lowlevel.checkpoint()
                scope.deadline, self.has_connected = math.inf, True
                await serve(client, self._transport)
        if not self.has_connected:
            raise McpError(f"no answer within {self._endpoint.timeout:g} s")

    async def _hold_to_revision(self, client: Client) -> None:
        if self._protocol in MODERN_PROTOCOL_VERSIONS:
            # Given a revision, the SDK asks the server nothing, and so would not know what it offers.
            session = client.session
            session.adopt(DiscoverResult.model_validate(await session.send_discover(self._protocol)))
        if self._protocol not in ("auto", "legacy", client.protocol_version):
            raise McpError(f"the server speaks {client.protocol_version}")

    @contextlib.asynccontextmanager
    async def _streams(self) -> AsyncIterator[Streams]:
        async with self._endpoint.open(self._transport, self._note_status) as (incoming, outgoing):
            yield _Watched(incoming, self._note_hangup), outgoing

    def _note_status(self, status: int) -> None:
        self.status = status

    def _note_hangup(self) -> None:
        if self.has_connected:
            self._on_hangup()


class _Watched:
    """A transport's incoming stream that reports its end, which the SDK tells only to calls in flight."""

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream = stream
        self._on_end = on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Any:
        return aiter(self._stream)

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        self._on_end()
        await self._stream.aclose()
