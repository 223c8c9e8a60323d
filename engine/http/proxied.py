"""A connection through the proxy that the environment names, which is left to httpx."""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterator
from urllib.request import getproxies, proxy_bypass

import httpx
import trio

from .connection import Condition, Release


def proxy_for(url: httpx.URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.host) or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class ProxiedConnection:
    """A stock transport with room for one connection, so that its pool has nothing to scan."""

    def __init__(self, proxy: str, tls: ssl.SSLContext) -> None:
        try:
            self._stock = httpx.AsyncHTTPTransport(
                verify=tls, proxy=proxy, limits=httpx.Limits(max_connections=1, keepalive_expiry=None)
            )
        except ImportError:
            raise httpx.UnsupportedProtocol("a SOCKS proxy needs `pip install 'httpx[socks]'`") from None
        except (ValueError, httpx.InvalidURL):
            # Their messages quote the URL, which may hold a password.
            raise httpx.UnsupportedProtocol(
                "HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is not an http, https or socks5 URL"
            ) from None

    async def exchange(self, request: httpx.Request, release: Release) -> httpx.Response:
        response = await self._stock.handle_async_request(request)
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _Body(response.stream, release)
        return response

    def check(self) -> Condition:
        # The stock transport replaces a dead socket by itself.
        return "ready"

    def enforce_deadline(self, now: float) -> None:
        """The stock transport keeps its own."""

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            await self._stock.aclose()


class _Body(httpx.AsyncByteStream):
    def __init__(self, stock: httpx.AsyncByteStream, release: Release) -> None:
        self._stock = stock
        self._release: Release | None = release

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._stock)

    async def aclose(self) -> None:
        if release := self._release:
            self._release = None
            condition: Condition = "spent"
            try:
                await self._stock.aclose()
                condition = "ready"
            finally:
                await release(condition)
