"""What a server offers, as JSON, so that a later connection need not ask."""

from __future__ import annotations

import copy
import hashlib
import time
from typing import Literal, Protocol

import msgspec
import rfc8785
import trio
from attrs import field, frozen
from mcp_types import Tool as Listed

from ..protocol.jsontext import JsonObject
from ..user_code import settled
from .connection import logger
from .endpoints import Endpoint, TransportName
from .errors import CacheError, CacheWriteError


@frozen(kw_only=True)
class Snapshot:
    """`tools` are as the server sent them, before any filter or prefix. `cached_at` is Unix time."""

    version: Literal[1]
    server: str
    transport: TransportName
    server_info: JsonObject | None
    tools: list[JsonObject]
    cached_at: float
    auth: str | dict[str, str] | None = field(default=None, repr=False)

    @classmethod
    def from_json(cls, data: object, endpoint: Endpoint) -> Snapshot:
        try:
            snapshot = msgspec.convert(data, cls)
            for tool in snapshot.tools:
                Listed.model_validate(tool)
        except ValueError as error:
            raise CacheError(f"the snapshot is malformed: {error}") from None
        if snapshot.server != endpoint.snapshot_name:
            raise CacheError(f"the snapshot is of {snapshot.server}, not of {endpoint.snapshot_name}")
        return snapshot

    def to_json(self) -> JsonObject:
        data: JsonObject = msgspec.to_builtins(self)
        if self.auth is None:
            del data["auth"]
        return data

    def is_older_than(self, max_age: float | None) -> bool:
        return max_age is not None and time.time() - self.cached_at > max_age


class Cache(Protocol):
    """Keeps snapshots between connections. It is never given credentials, and may be shared by users."""

    async def get(self, key: str) -> JsonObject | None:
        """The snapshot under this key, or None."""
        ...

    async def set(self, key: str, snapshot: JsonObject) -> None:
        """Keep a snapshot, in place of any under this key."""
        ...


class MemoryCache:
    """A cache for one process."""

    def __init__(self) -> None:
        self._snapshots: dict[str, JsonObject] = {}

    async def get(self, key: str) -> JsonObject | None:
        await trio.lowlevel.checkpoint()
        return copy.deepcopy(self._snapshots.get(key))

    async def set(self, key: str, snapshot: JsonObject) -> None:
        await trio.lowlevel.checkpoint()
        self._snapshots[key] = snapshot

    async def delete(self, key: str) -> None:
        await trio.lowlevel.checkpoint()
        self._snapshots.pop(key, None)


class CacheSlot:
    """The place in a cache of one server as one set of credentials sees it."""

    def __init__(self, cache: Cache, endpoint: Endpoint) -> None:
        self._cache = cache
        self._endpoint = endpoint
        self._key = "terzetto-mcp-" + hashlib.sha256(rfc8785.dumps(endpoint.cache_identity())).hexdigest()

    async def read(self, max_age: float | None) -> Snapshot | None:
        try:
            with trio.fail_after(self._endpoint.timeout):
                data = await settled(self._cache.get(self._key))
            snapshot = None if data is None else Snapshot.from_json(data, self._endpoint)
        except Exception:
            logger.warning("the cached tools of %s cannot be read", self._endpoint.name, exc_info=True)
            return None
        return None if snapshot is None or snapshot.is_older_than(max_age) else snapshot

    async def write(self, snapshot: Snapshot) -> None:
        try:
            with trio.fail_after(self._endpoint.timeout):
                await settled(self._cache.set(self._key, snapshot.to_json()))
        except Exception as error:
            raise CacheWriteError(f"the tools of {self._endpoint.name} could not be cached") from error
