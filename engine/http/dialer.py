"""Opens the connections to one host."""

from __future__ import annotations

import socket
import ssl
from typing import Any

import trio

from .link import Link

ADDRESS_LIFETIME = 30.0


class Dialer:
    """A thousand connections opened at once share one name lookup and one race between its addresses."""

    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        self._host, self._port, self._tls = host, port, tls
        self._address: tuple[int, Any] | None = None
        self._found_at = 0.0
        self._search: trio.Event | None = None

    async def dial(self, link: Link) -> None:
        """Connect `link`, which the caller closes if this raises."""
        if self._search is not None:
            await self._search.wait()
        if not await self._dial_known_address(link):
            await self._find_address(link)
        if self._tls:
            await link.start_tls(self._tls, self._host)

    async def _dial_known_address(self, link: Link) -> bool:
        if self._address is None or trio.current_time() > self._found_at + ADDRESS_LIFETIME:
            return False
        try:
            await link.connect(*self._address)
        except OSError as error:
            self._address = None
            if isinstance(error, TimeoutError):
                raise
            link.close()
            return False
        return True

    async def _find_address(self, link: Link) -> None:
        search = self._search = trio.Event()
        try:
            with trio.move_on_after(link.patience) as scope:
                stream = await trio.open_tcp_stream(self._host, self._port)
            if scope.cancelled_caught:
                raise TimeoutError(f"no connection within {link.patience:g} s")
            link.adopt(connected := socket.socket(fileno=stream.socket.detach()))
            self._address, self._found_at = (connected.family, connected.getpeername()), trio.current_time()
        except OSError as error:
            # trio wraps the reasons, one for each address, in an error that names none.
            cause: BaseException = error.__cause__ or error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            raise (cause if isinstance(cause, OSError) else error) from None
        finally:
            self._search = None
            search.set()
