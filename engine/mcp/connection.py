"""A connection is a succession of links, each an SDK client inside a task of its own.

The SDK's client must be left by the task that entered it, and takes that task down when its
transport fails. With an owner, links close in any order and a failure reaches only the requests
that were using it. A link that has failed is retired: it takes no new requests, and closes after
the last. The next request opens another.
"""

from __future__ import annotations

import contextlib
import contextvars
import logging
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import httpx2
import trio
from mcp import Client
from mcp.client import InputRequiredRoundsExceededError
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp_types import ToolListChangedNotification
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from ..protocol.errors import UsageError
from .dial import describe, dial, first_error
from .endpoints import Endpoint, TransportName
from .errors import ConnectionFailed, McpError

T = TypeVar("T")

logger = logging.getLogger("terzetto")

MAX_PAGES = 1000
_LONGEST_PAUSE = 30.0
_LOST = "The connection to the MCP server was lost. The request may or may not have taken effect."


class Connection:
    """`on_change`, if given, is told whenever the server's tools may have changed."""

    def __init__(
        self,
        nursery: trio.Nursery,
        endpoint: Endpoint,
        options: Mapping[str, Any],
        on_change: Callable[[], None] | None,
        transport: TransportName | None,
    ) -> None:
        self.endpoint = endpoint
        self.transport = transport
        self.on_change = on_change
        self.options = {
            **options,
            **endpoint.client_options,
            "cache": None,
            # The SDK would list the tools to find their schemas, which a snapshot is there to spare.
            "validate_tool_results": False,
            "message_handler": self._on_message,
        }
        self.is_closed = False
        self._nursery = nursery
        self._thread = threading.current_thread()
        # A link serves everyone, so it must not inherit the context of the call that happens to open it.
        self._context = contextvars.copy_context()
        self._link: _Link | None = None

    @property
    def is_live(self) -> bool:
        return self._link is not None and not self._link.is_retired

    def check_thread(self) -> None:
        if threading.current_thread() is not self._thread:
            raise UsageError(
                "an MCP server works only on the trio thread that opened it: open one for each engine, "
                "and call its methods through engine.bridge"
            )

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Connect if need be, and send. Raises `McpError`. What may have arrived is never sent again."""
        self.check_thread()
        try:
            try:
                return await self._current_link().request(send)
            except SessionNotFoundError:
                return await self._current_link().request(send)
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, httpx2.ConnectError) and "HTTP request" in error.message:
                raise McpError(f"The MCP server could not be reached: {describe(error)}") from None
            raise McpError(_LOST) from None
        except (MCPError, OAuthError, InputRequiredRoundsExceededError) as error:
            raise McpError(f"The MCP request failed: {error}") from error
        except ValidationError as error:
            raise McpError("The MCP server's reply does not follow the protocol.") from error

    async def list_all(self, method: str, field: str) -> list[Any]:
        """The `field` of every page that one of the client's `list_` methods gives."""

        async def walk(client: Client) -> list[Any]:
            found: list[Any] = []
            cursor = None
            with trio.move_on_after(self.endpoint.timeout):
                for _ in range(MAX_PAGES):
                    page = await getattr(client, method)(cursor=cursor)
                    found += getattr(page, field)
                    if not page.next_cursor or page.next_cursor == cursor:
                        return found
                    cursor = page.next_cursor
                raise McpError(f"The MCP server's list of {field} goes on for more than {MAX_PAGES} pages.")
            raise McpError(f"The MCP server did not list its {field} within {self.endpoint.timeout:g} s.")

        return await self.request(walk)

    def _current_link(self) -> _Link:
        if self.is_closed:
            raise McpError(f"The connection to the MCP server {self.endpoint.name} has been closed.")
        if self._link is None or self._link.is_retired:
            self._link = _Link(self, is_replacement=self._link is not None)
            self._context.run(self._nursery.start_soon, self._link.own)
        return self._link

    async def _on_message(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification) and self.on_change:
            self.on_change()


class _Link:
    def __init__(self, connection: Connection, *, is_replacement: bool) -> None:
        self._connection = connection
        self._is_replacement = is_replacement
        self._client: Client | None = None
        self._failure: McpError = McpError("The connection to the MCP server was closed while it opened.")
        self._settled = trio.Event()
        self._unwanted = trio.Event()
        self._requests: set[trio.CancelScope] = set()
        self.is_retired = False

    async def own(self) -> None:
        connection = self._connection
        try:
            await dial(
                connection.endpoint, connection.transport, connection.options, self._serve, self._retire
            )
        except ConnectionFailed as failure:
            self._failure = failure
        except Exception as error:
            name = type(first_error(error)).__name__
            logger.warning("the link to the MCP server %s failed with %s", connection.endpoint.name, name)
        finally:
            self.is_retired = True
            self._settled.set()
            for request in self._requests if self._client else ():
                request.cancel()

    async def _serve(self, client: Client, transport: TransportName) -> None:
        connection, tools = self._connection, client.server_capabilities.tools
        connection.transport = transport
        async with trio.open_nursery() as nursery:
            on_change = connection.on_change
            # Earlier revisions send changes without being asked.
            if (
                on_change
                and tools
                and tools.list_changed
                and client.protocol_version in MODERN_PROTOCOL_VERSIONS
            ):
                subscribed = trio.Event()
                nursery.start_soon(_subscribe, client, on_change, subscribed)
                with trio.move_on_after(connection.endpoint.timeout):
                    await subscribed.wait()
            self._client = client
            self._settled.set()
            if on_change and self._is_replacement:
                on_change()
            await self._unwanted.wait()
            nursery.cancel_scope.cancel()

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        with trio.CancelScope() as scope:
            self._requests.add(scope)
            try:
                await self._settled.wait()
                if self._client is None:
                    raise self._failure
                return await send(self._client)
            except (ConnectionClosedError, SessionNotFoundError):
                self.is_retired = True
                raise
            finally:
                self._requests.remove(scope)
                if self.is_retired:
                    self._retire()
        raise McpError(_LOST)

    def _retire(self) -> None:
        self.is_retired = True
        if not self._requests:
            self._unwanted.set()


async def _subscribe(client: Client, on_change: Callable[[], None], first_tried: trio.Event) -> None:
    """Keep a subscription open. Proxies cut idle streams, and what changed meanwhile was not announced."""
    pause = 1.0
    while True:
        with contextlib.suppress(Exception):
            async with client.listen(tools_list_changed=True) as changes:
                if first_tried.is_set():
                    on_change()
                first_tried.set()
                async for _ in changes:
                    pause = 1.0
                    on_change()
        first_tried.set()
        await trio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)
