"""The ASGI side of a streamed response: its head, keep-alives, and noticing that the client has gone."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

import trio

from ..bridge import Portal, run_on_asyncio
from ..protocol import jsontext
from ..protocol.errors import UsageError
from ..scopes import open_background

Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # Or nginx would hold the events back.
]


def checked_keep_alive(seconds: float) -> float:
    if not (type(seconds) in (int, float) and seconds > 0):
        raise UsageError(f"keep_alive must be a number of seconds above 0, not {seconds!r}")
    return seconds


class Client:
    """The other end of one request, as trio code sees it."""

    def __init__(self, send: Send) -> None:
        self._send = send

    async def refuse(self, status: int, message: str = "") -> None:
        headers = [(b"content-type", b"application/json")] if message else []
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self.write(jsontext.encode({"error": message}) if message else b"", last=True)

    async def stream(self, read: Callable[[], Awaitable[tuple[bytes, bool]]], keep_alive: float) -> None:
        """Send what `read` gives until it says that it is the last, and comments while it is silent."""
        await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        await self.write(b":\n\n")  # Some servers hold the head back until there is a body.
        last = False
        while not last:
            data = b":\n\n"
            with trio.move_on_after(keep_alive):
                data, last = await read()
            await self.write(data, last=last)

    async def write(self, data: bytes, *, last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})


async def respond(
    serve: Callable[[Client], Awaitable[None]], receive: Receive, send: Send, portal: Portal | None
) -> None:
    """Run `serve` on trio until it ends or the client leaves. With a portal, the server is on asyncio."""
    if portal is None:
        if not trio.lowlevel.in_trio_task():
            raise UsageError("this server is not on trio: open the engine with terzetto.aio.open_engine")
        return await _until_disconnected(serve, receive, send)
    loop = asyncio.get_running_loop()
    await portal.acall(
        _until_disconnected,
        serve,
        lambda: run_on_asyncio(loop, receive()),
        lambda message: run_on_asyncio(loop, send(message)),
    )


async def _until_disconnected(
    serve: Callable[[Client], Awaitable[None]], receive: Receive, send: Send
) -> None:
    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        nursery.cancel_scope.cancel()

    async def send_if_connected(message: Message) -> None:
        try:
            await send(message)
        except OSError:  # How servers of ASGI 2.4 and later say that the client has gone.
            nursery.cancel_scope.cancel()

    async with open_background() as nursery:
        nursery.start_soon(watch)
        await serve(Client(send_if_connected))
