"""The handle on one server."""

from __future__ import annotations

import contextlib
import inspect
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

import trio
from attrs import evolve

from ..extras import preload
from ..protocol.errors import TerzettoError, UsageError
from ..protocol.items import Message
from ..protocol.jsontext import JsonObject
from ..scopes import open_background
from ..tools import Tool
from . import elicitation
from .connection import Connection, logger
from .content import as_json, content_of, for_model
from .endpoints import Endpoint, Http, TransportName
from .errors import CacheWriteError, McpError, StaleSnapshot, Unauthorized
from .offer import Catalogue, Offer
from .snapshots import Cache, CacheSlot, Snapshot

Listener = Callable[[tuple[Tool, ...]], object]


@contextlib.asynccontextmanager
async def open_mcp(
    endpoint: str | Endpoint,
    offer: Offer | None = None,
    *,
    on_elicitation: elicitation.Handler | None = None,
    cache: Cache | None = None,
    snapshot: JsonObject | None = None,
    max_age: float | None = None,
) -> AsyncIterator[Server]:
    """Connect to an MCP server, for `Agent(tools=[server])`.

    Leaving the block, or being cancelled, ends the calls in flight and the server's process, if it has one.

    Args:
        endpoint: A URL, `Http(...)` or `Stdio(...)`.
        on_elicitation: Is given a server's question and its answer's schema. Without it, all are declined.
        cache: Spares the listing if it has this server's tools for the same credentials.
        snapshot: What `Server.snapshot()` gave. It spares the listing too.
        max_age: Seconds after which a snapshot, cached or given, is not trusted.

    Raises:
        ConnectionFailed: With what each attempt met.
        CacheError: The snapshot is of no use.
        McpError: The tools could not be listed.
    """
    if not trio.lowlevel.in_trio_task():
        raise UsageError("open_mcp needs trio: on asyncio, use engine.bridge.aenter(open_mcp(...))")
    endpoint = Http(endpoint) if isinstance(endpoint, str) else endpoint
    offer = offer or Offer()
    known = None if snapshot is None else Snapshot.from_json(snapshot, endpoint)
    if known and known.auth and isinstance(endpoint, Http) and endpoint.auth is None:
        endpoint = evolve(endpoint, auth=known.auth)
    slot = None if cache is None else CacheSlot(cache, endpoint)
    if slot and not known:
        known = await slot.read(max_age)

    async with open_background() as nursery:
        server = Server(endpoint, offer, slot)
        options = elicitation.client_options(on_elicitation)
        await nursery.start(server._own, options, known and known.transport, name="terzetto mcp")
        await server._begin(known, max_age)
        yield server


async def keep_open(
    opening: AbstractAsyncContextManager[Server],
    *,
    task_status: trio.TaskStatus[Server] = trio.TASK_STATUS_IGNORED,
) -> None:
    """For a server whose life fits no block: `await nursery.start(keep_open, open_mcp(...))`.

    It stays open until `aclose()`, or until the nursery is cancelled.
    """
    async with opening as server:
        task_status.started(server)
        await server._closed.wait()


class Server:
    """An open MCP server. Get one from `open_mcp`. Any number of runs may share it."""

    _connection: Connection
    _catalogue: Catalogue
    _snapshot: Snapshot

    def __init__(self, endpoint: Endpoint, offer: Offer, slot: CacheSlot | None) -> None:
        self._endpoint = endpoint
        self._offer = offer
        self._slot = slot
        self._tools: tuple[Tool, ...] = ()
        self._listeners: dict[object, Listener] = {}
        self._listings_begun = self._listing_in_use = 0
        self._may_have_changed = trio.Event()
        self._scope = trio.CancelScope()
        self._closed = trio.Event()

    def __repr__(self) -> str:
        return f"<MCP server {self._endpoint.name} with {len(self._tools)} tools>"

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The tools on offer now, by name, so that the server's order cannot spoil a prompt cache."""
        return self._tools

    @property
    def server_info(self) -> JsonObject | None:
        """The server's `name`, `version` and so on, if it said."""
        return self._snapshot.server_info

    def on_tools_changed(self, listener: Listener) -> Callable[[], object]:
        """Call a plain function with the new tools after each change. Returns what unsubscribes it."""
        if inspect.iscoroutinefunction(listener):
            raise UsageError("on_tools_changed takes a plain function: have it start a task for async work")
        self._listeners[token := object()] = listener
        return lambda: self._listeners.pop(token, None)

    async def refresh(self) -> tuple[Tool, ...]:
        """List the tools again. If that fails the old ones stay; after a `CacheWriteError` the new do."""
        self._listings_begun = number = self._listings_begun + 1
        listed = await self._connection.list_all("list_tools", "tools")
        info = await self._connection.request(_introduction)
        # A listing that began later has seen more.
        if number > self._listing_in_use:
            assert self._connection.transport
            snapshot = Snapshot(
                version=1,
                server=self._endpoint.snapshot_name,
                transport=self._connection.transport,
                server_info=info,
                tools=[as_json(tool) for tool in listed],
                cached_at=time.time(),
            )
            tools = await self._catalogue.tools_for(snapshot.tools)
            if number > self._listing_in_use:
                self._adopt(snapshot, tools)
                self._listing_in_use = number
                if self._slot:
                    await self._slot.write(snapshot)
        return self._tools

    def snapshot(self, *, credentials: bool = False) -> JsonObject:
        """JSON for `open_mcp(snapshot=...)`. `credentials` adds the token or headers, in the clear."""
        endpoint = self._endpoint
        auth = endpoint.portable_auth if credentials and isinstance(endpoint, Http) else None
        return evolve(self._snapshot, auth=auth).to_json()

    async def prompts(self) -> list[JsonObject]:
        """The server's prompt templates: `name`, `description`, `arguments`."""
        return [as_json(prompt) for prompt in await self._connection.list_all("list_prompts", "prompts")]

    async def prompt(self, name: str, /, **arguments: str) -> list[Message]:
        """A template filled in, as input for a run."""
        filled = await self._connection.request(lambda client: client.get_prompt(name, arguments))
        return [
            Message(message.role, for_model(content_of([message.content]))) for message in filled.messages
        ]

    async def aclose(self) -> None:
        """Close before the end of the block. Calls in flight, and later ones, give error outputs."""
        self._connection.check_thread()
        self._scope.cancel()
        await self._closed.wait()

    @trio.lowlevel.enable_ki_protection
    async def _own(
        self, options: Mapping[str, Any], transport: TransportName | None, task_status: trio.TaskStatus[None]
    ) -> None:
        on_change = (lambda: self._may_have_changed.set()) if self._offer.follow_changes else None
        try:
            with self._scope:
                async with trio.open_nursery() as self._nursery:
                    self._connection = Connection(
                        self._nursery, self._endpoint, options, on_change, transport
                    )
                    task_status.started()
                    try:
                        await trio.sleep_forever()
                    finally:
                        self._connection.is_closed = True
        finally:
            self._closed.set()

    async def _begin(self, known: Snapshot | None, max_age: float | None) -> None:
        await preload("jsonschema")
        has_resources = await self._connection.request(_has_resources)
        self._catalogue = Catalogue(self._connection, self._offer, has_resources)
        if known and not known.is_older_than(max_age):
            self._adopt(known, await self._catalogue.tools_for(known.tools))
        else:
            try:
                await self.refresh()
            except CacheWriteError as error:
                logger.warning("%s", error, exc_info=True)
            except McpError as error:
                if known and not isinstance(error, Unauthorized):
                    raise StaleSnapshot(f"the snapshot is older than {max_age:g} s. {error}") from error
                raise
        self._nursery.start_soon(self._follow_changes)

    async def _follow_changes(self) -> None:
        while True:
            await self._may_have_changed.wait()
            self._may_have_changed = trio.Event()
            # Only a request reconnects, or a server that dies of being listed would be restarted forever.
            if self._connection.is_live:
                try:
                    await self.refresh()
                except Exception as error:
                    is_expected = isinstance(error, TerzettoError)
                    logger.warning("%r was not refreshed: %s", self, error, exc_info=not is_expected)

    def _adopt(self, snapshot: Snapshot, tools: tuple[Tool, ...]) -> None:
        before, self._tools = self._tools, tools
        self._snapshot = snapshot
        if self._tools == before:
            self._tools = before
            return
        for listener in list(self._listeners.values()):
            try:
                listener(self._tools)
            except Exception:
                logger.exception("a listener of %r raised", self)


async def _has_resources(client: Any) -> bool:
    return client.server_capabilities.resources is not None


async def _introduction(client: Any) -> JsonObject | None:
    return as_json(client.server_info) if client.server_info else None
