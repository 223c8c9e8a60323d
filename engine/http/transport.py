"""The pool."""

from __future__ import annotations

import errno
import ssl
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import httpx
import trio

from .connection import Condition, Connection
from .dialer import Dialer
from .direct import DirectConnection
from .proxied import ProxiedConnection, proxy_for

KEEP_IDLE = 30.0
KEEP_FINISHING = 1.0
_OUT_OF_FILES = (errno.EMFILE, errno.ENFILE)
_PORTS = {"http": 80, "https": 443}


def sockets_allowed() -> int:
    """Three quarters of the process's file limit. The rest is for the application."""
    if sys.platform == "win32":
        return 16_384
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return 2**20 if limit == resource.RLIM_INFINITY else max(1, min(limit * 3 // 4, limit - 32))


def _load_certificates() -> ssl.SSLContext:
    try:
        context = httpx.create_ssl_context()
    except OSError as error:
        raise httpx.LocalProtocolError(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be loaded: {error}") from None
    context.set_alpn_protocols(["http/1.1"])
    return context


class _Idle(NamedTuple):
    connection: Connection
    expiry: float
    is_finishing: bool = False


class _Origin:
    """One scheme, host and port. Of its idle connections, the best to use next is on the right."""

    def __init__(self, new_connection: Callable[[], Connection]) -> None:
        self.new_connection = new_connection
        self.idle: deque[_Idle] = deque()


class Transport(httpx.AsyncBaseTransport):
    """Taking a connection and giving it back take constant time, and no checkpoint unless the pool is full.

    A request is never sent twice: whether to repeat one is for the caller, who may be counting them.
    One task in `nursery`, which runs while there are connections, enforces all timeouts. They can
    therefore be late, by a quarter of their length or by a second, whichever is less.
    """

    def __init__(
        self,
        nursery: trio.Nursery,
        *,
        max_connections: int | None = None,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        self.max_connections = min(max_connections or sys.maxsize, sockets_allowed())
        self._nursery = nursery
        self._slots = trio.CapacityLimiter(self.max_connections)
        self._origins: dict[tuple[str, bytes, int | None], _Origin] = {}
        self._open: dict[Connection, _Origin] = {}
        self._with_idle: dict[_Origin, None] = {}
        self._sweeper: trio.CancelScope | None = None
        self._sweep_interval = 1.0
        self._is_closed = False
        self._tls = ssl_context
        self._loading_tls = trio.Semaphore(1)

    @property
    def connections(self) -> int:
        return len(self._open)

    @property
    def requests_in_flight(self) -> int:
        return self._slots.borrowed_tokens

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        await trio.lowlevel.checkpoint_if_cancelled()
        while True:
            # Those that held the files may all have closed by the time that the error arrives.
            had_company = bool(self._open)
            try:
                return await self._exchange(request)
            except httpx.ConnectError as error:
                is_alone = not (had_company or self._open)
                if is_alone or getattr(error.__cause__, "errno", None) not in _OUT_OF_FILES:
                    raise
                # Others have taken more than the quarter that we left, so leave a quarter of what we got.
                self._slots.total_tokens = min(self._slots.total_tokens, len(self._open) * 3 // 4 or 1)

    async def _exchange(self, request: httpx.Request) -> httpx.Response:
        slot = object()
        try:
            self._slots.acquire_on_behalf_of_nowait(slot)
        except trio.WouldBlock:
            await self._wait_for(slot, request.extensions.get("timeout", {}).get("pool"))
        connection = None
        try:
            origin = await self._origin_of(request.url)
            if self._is_closed:
                raise RuntimeError("the transport is closed")
            connection = await self._take_idle(origin) or await self._add_connection(origin)
            self._sweep_often_enough_for(request)
            return await connection.exchange(request, partial(self._release, slot, connection))
        except BaseException as error:
            try:
                if connection:
                    await self._close(connection)
                    if isinstance(error, httpx.ReadError | httpx.RemoteProtocolError):
                        # A router that forgot this connection has forgotten the older ones too.
                        while origin.idle:
                            await self._close(origin.idle.pop().connection)
            finally:
                self._slots.release_on_behalf_of(slot)
            raise

    async def _wait_for(self, slot: object, seconds: float | None) -> None:
        with trio.CancelScope() as scope:
            if seconds is not None:
                scope.relative_deadline = seconds
            await self._slots.acquire_on_behalf_of(slot)
        if scope.cancelled_caught:
            raise httpx.PoolTimeout(f"no connection was free within {seconds:g} s")

    async def _origin_of(self, url: httpx.URL) -> _Origin:
        key = (url.scheme, url.raw_host, url.port)
        return self._origins.get(key) or self._origins.setdefault(key, await self._new_origin(url))

    async def _new_origin(self, url: httpx.URL) -> _Origin:
        if url.scheme not in _PORTS:
            raise httpx.UnsupportedProtocol("the URL must start with http:// or https://")
        if proxy := proxy_for(url):
            return _Origin(partial(ProxiedConnection, proxy, await self._tls_context()))
        tls = await self._tls_context() if url.scheme == "https" else None
        dialer = Dialer(url.raw_host.decode(), url.port or _PORTS[url.scheme], tls)
        return _Origin(partial(DirectConnection, dialer))

    async def _tls_context(self) -> ssl.SSLContext:
        """Loading the certificates takes as long as a hundred requests, so a thread does it, once."""
        if self._tls is None:
            async with self._loading_tls:
                self._tls = self._tls or await trio.to_thread.run_sync(
                    _load_certificates, limiter=trio.CapacityLimiter(1)
                )
        return self._tls

    async def _take_idle(self, origin: _Origin) -> Connection | None:
        while origin.idle:
            condition = origin.idle[-1].connection.check()
            if condition == "finishing":
                break
            connection = origin.idle.pop().connection
            if condition == "ready":
                return connection
            await self._close(connection)
        return None

    async def _add_connection(self, origin: _Origin) -> Connection:
        while len(self._open) >= self._slots.total_tokens and await self._close_one_idle():
            pass
        connection = origin.new_connection()
        self._open[connection] = origin
        return connection

    async def _release(self, slot: object, connection: Connection, condition: Condition) -> None:
        try:
            origin = self._open.get(connection)
            if origin is None or condition == "spent" or len(self._open) > self._slots.total_tokens:
                return await self._close(connection)
            self._with_idle[origin] = None
            if condition == "ready":
                origin.idle.append(_Idle(connection, trio.current_time() + KEEP_IDLE))
            else:
                origin.idle.appendleft(_Idle(connection, trio.current_time() + KEEP_FINISHING, True))
        finally:
            self._slots.release_on_behalf_of(slot)

    async def _close_one_idle(self) -> bool:
        while self._with_idle:
            origin = next(iter(self._with_idle))
            if origin.idle:
                await self._close(origin.idle.popleft().connection)
                return True
            del self._with_idle[origin]
        return False

    async def _close(self, connection: Connection) -> None:
        self._open.pop(connection, None)
        await connection.aclose()

    def _sweep_often_enough_for(self, request: httpx.Request) -> None:
        interval = min(filter(None, request.extensions.get("timeout", {}).values()), default=4) / 4
        if self._sweeper is None or interval < self._sweep_interval:
            if self._sweeper:
                self._sweeper.cancel()
            self._sweep_interval = min(interval, self._sweep_interval)
            self._sweeper = trio.CancelScope()
            self._nursery.start_soon(self._sweep, self._sweeper, name="terzetto: connection sweeper")

    @trio.lowlevel.enable_ki_protection
    async def _sweep(self, scope: trio.CancelScope) -> None:
        with scope:
            while self._open:
                await trio.sleep(self._sweep_interval)
                now = trio.current_time()
                for connection in self._open:
                    connection.enforce_deadline(now)
                for connection in self._take_expired(now):
                    await self._close(connection)
                # If files ran out, see whether some have come free.
                self._slots.total_tokens = min(self.max_connections, self._slots.total_tokens + 1)
        if self._sweeper is scope:
            self._sweeper = None

    def _take_expired(self, now: float) -> list[Connection]:
        expired = []
        for origin in self._with_idle:
            for _ in range(len(origin.idle)):
                idle = origin.idle.popleft()
                if now < idle.expiry:
                    origin.idle.append(idle)
                elif idle.is_finishing and idle.connection.check() == "ready":
                    origin.idle.append(_Idle(idle.connection, now + KEEP_IDLE))
                else:
                    expired.append(idle.connection)
        in_use = set(self._open.values())
        self._origins = {key: origin for key, origin in self._origins.items() if origin in in_use}
        self._with_idle = {origin: None for origin in self._with_idle if origin.idle}
        return expired

    async def aclose(self) -> None:
        self._is_closed = True
        if self._sweeper:
            self._sweeper.cancel()
        while self._open:
            await self._close(next(iter(self._open)))
