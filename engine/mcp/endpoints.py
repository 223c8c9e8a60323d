"""Where a server is, and how to open a transport to it."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, TypeAlias

import httpx2
from attrs import field, frozen
from mcp.client.oauth import BearerAuth
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from ..protocol.errors import UsageError
from ..protocol.jsontext import Json
from ..protocol.options import number, one_of

TransportName = Literal["streamable_http", "sse", "stdio"]
Streams: TypeAlias = tuple[Any, Any]
Auth: TypeAlias = str | Mapping[str, str] | httpx2.Auth

# The SDK's own limit of 1 MiB is less than a screenshot.
MAX_MESSAGE_BYTES = 64 * 2**20


@frozen(kw_only=True)
class Negotiation:
    """What every endpoint takes.

    Attributes:
        protocol: `"auto"` asks the server what it speaks, `"legacy"` makes the handshake of 2025-11-25
            and earlier, and a revision accepts no other. None is `"auto"` and, if that fails, `"legacy"`.
        timeout: Seconds for one attempt to connect, and for one listing.
        client_options: For the SDK's `Client`: `client_info`, `sampling_callback`, `list_roots_callback`, ...
    """

    protocol: str | None = field(
        default=None,
        validator=one_of(None, "auto", "legacy", *MODERN_PROTOCOL_VERSIONS, *HANDSHAKE_PROTOCOL_VERSIONS),
    )
    timeout: float = field(default=60.0, validator=number())
    client_options: Mapping[str, Any] = field(factory=dict, repr=False)


def _checked_url(url: str) -> str:
    with contextlib.suppress(httpx2.InvalidURL):
        if (parsed := httpx2.URL(url := url.strip())).scheme in ("http", "https") and parsed.host:
            return url
    raise UsageError("Http: url must start with http:// or https:// and name a host; for a command use Stdio")


def _checked_auth(auth: Auth | None) -> Auth | None:
    """An HTTP library that is given a bad header quotes it in its error, so they are refused here."""
    match auth:
        case None | httpx2.Auth():
            return auth
        case str() if token := auth.strip().removeprefix("Bearer "):
            return _header_value("the token", token)
        case Mapping():
            return {name: _header_value(f"the header {name!r}", value) for name, value in auth.items()}
    raise UsageError("Http: auth must be a token that is not empty, a mapping of headers or an httpx2.Auth")


def _header_value(what: str, value: object) -> str:
    if isinstance(value, str) and (value := value.strip()).isascii() and value.isprintable():
        return value
    raise UsageError(f"Http: {what} must be one line of ASCII text")


def _default_client() -> httpx2.AsyncClient:
    # A call lasts as long as its tool's timeout allows, and a full pool must not hold up a cancellation.
    return httpx2.AsyncClient(
        timeout=httpx2.Timeout(30, read=None), limits=httpx2.Limits(max_keepalive_connections=20)
    )


@frozen
class Http(Negotiation):
    """A server at a URL.

    Attributes:
        auth: A bearer token, headers, or an `httpx2.Auth` such as those of `mcp.client.oauth`.
        transport: None tries Streamable HTTP and then SSE.
        client: Makes the HTTP client of each connection, which closes it.
        identity: Whose credentials an `httpx2.Auth` or a `client` carries. A cache needs to know.
    """

    url: str = field(converter=_checked_url, repr=lambda url: repr(_origin(url)))
    auth: Auth | None = field(default=None, converter=_checked_auth, kw_only=True, repr=False)
    transport: Literal["streamable_http", "sse"] | None = field(
        default=None, validator=one_of(None, "streamable_http", "sse"), kw_only=True
    )
    client: Callable[[], httpx2.AsyncClient] = field(default=_default_client, kw_only=True, repr=False)
    identity: str | None = field(default=None, kw_only=True)

    @property
    def name(self) -> str:
        return _origin(self.url)

    @property
    def snapshot_name(self) -> str:
        """Tells apart the servers of one origin, without showing their paths."""
        return f"{self.name} {hashlib.sha256(httpx2.URL(self.url).path.encode()).hexdigest()[:16]}"

    @property
    def transports(self) -> tuple[TransportName, ...]:
        return (self.transport,) if self.transport else ("streamable_http", "sse")

    @property
    def portable_auth(self) -> str | dict[str, str] | None:
        if isinstance(self.auth, Mapping):
            return dict(self.auth)
        return self.auth if isinstance(self.auth, str) else None

    def cache_identity(self) -> Json:
        """All that could make the server show this client other tools than the next."""
        if not self.identity and (isinstance(self.auth, httpx2.Auth) or self.client is not _default_client):
            raise UsageError(
                "a cache cannot tell whose credentials an httpx2.Auth or a custom client carries: "
                "name the user with Http(..., identity=...)"
            )
        return [self.url, self.portable_auth, self.identity]

    @contextlib.asynccontextmanager
    async def open(
        self, transport: TransportName, on_status: Callable[[int], None]
    ) -> AsyncIterator[Streams]:
        async def inspect(response: httpx2.Response) -> None:
            await _treat_lost_session_as_404(response)
            on_status(response.status_code)

        client = self.client()
        client.event_hooks["response"].append(inspect)
        if isinstance(self.auth, Mapping):
            client.headers.update(self.auth)
        elif self.auth:
            client.auth = BearerAuth(self.auth) if isinstance(self.auth, str) else self.auth
        if transport == "sse":
            async with sse_client(
                self.url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=MAX_MESSAGE_BYTES
            ) as streams:
                yield streams
        else:
            async with (
                client,
                streamable_http_client(
                    self.url,
                    http_client=client,
                    max_sse_event_size=MAX_MESSAGE_BYTES,
                    keep_open_on_network_error=True,
                ) as streams,
            ):
                yield streams


def _origin(url: str) -> str:
    """All of a URL that may be shown. Hosted servers put keys in its path as well as in its query."""
    parsed = httpx2.URL(url)
    return f"{parsed.scheme}://{parsed.netloc.decode()}"


async def _treat_lost_session_as_404(response: httpx2.Response) -> None:
    """Servers made from the TypeScript SDK's examples say 400 for an unknown session, not 404."""
    has_session = MCP_SESSION_ID in response.request.headers
    if has_session and response.status_code == 400 and b"session" in (await response.aread()).lower():
        response.status_code = 404


def _words(command: Any) -> tuple[str, ...]:
    if isinstance(command, str | os.PathLike) or not command:
        raise UsageError('Stdio: command must be a list of words, such as ["npx", "-y", "some-server"]')
    return tuple(map(os.fspath, command))


@frozen
class Stdio(Negotiation):
    """A server that runs as a child process, without a shell. It writes to this process's stderr.

    Attributes:
        env: Added to the few variables that the child inherits, such as `PATH` and `HOME`.
    """

    command: tuple[str, ...] = field(converter=_words, repr=lambda words: f"[{words[0]!r}, ...]")
    env: Mapping[str, str] = field(factory=dict, kw_only=True, repr=False)
    cwd: str | os.PathLike[str] | None = field(default=None, kw_only=True)

    @property
    def name(self) -> str:
        return os.path.basename(self.command[0])

    snapshot_name = name

    @property
    def transports(self) -> tuple[TransportName, ...]:
        return ("stdio",)

    def cache_identity(self) -> Json:
        return [list(self.command), dict(self.env), os.path.abspath(self.cwd or ".")]

    def open(
        self, transport: TransportName, on_status: Callable[[int], None]
    ) -> AbstractAsyncContextManager[Streams]:
        program, *args = self.command
        cwd = None if self.cwd is None else os.fspath(self.cwd)
        parameters = StdioServerParameters(command=program, args=args, env=dict(self.env), cwd=cwd)
        # A notebook's `sys.stderr` is no file that a child could write to.
        return stdio_client(parameters, sys.__stderr__ or sys.stderr)


Endpoint: TypeAlias = Http | Stdio
