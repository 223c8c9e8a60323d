"""A run's events as server-sent events, which a browser can rejoin without a gap or a repeat."""

from __future__ import annotations

import secrets
import weakref
from collections.abc import Callable
from typing import Any

from ..events import Event
from ..facade import RunFacade
from ..protocol import jsontext
from ..protocol.errors import Lagged
from ..protocol.jsontext import Json
from ..run import Run
from .asgi import Client, Message, Receive, Send, checked_keep_alive, respond
from .public import public_json

_END = "end"
_MOST_DIGITS = 18
_MOST_FRAMES_KEPT = 8192

# Every run counts its events from 1, so an event's id must also say which run it is of.
_run_names: weakref.WeakKeyDictionary[Run[Any], str] = weakref.WeakKeyDictionary()


class _Frames:
    """A run's events as bytes. The clients that are reading share one, so an event is rendered once."""

    def __init__(self, name: str, render: Callable[[Event], Json]) -> None:
        self._head = f"id: {name}:".encode()
        self._render = render
        self._recent: dict[int, bytes] = {}

    def of(self, events: list[Event]) -> bytes:
        recent = self._recent
        data = b"".join([recent[it.seq] if it.seq in recent else self._make(it) for it in events])
        if len(recent) > _MOST_FRAMES_KEPT:
            recent.clear()
        return data

    def end(self, status: str, reason: str | None) -> bytes:
        return self._frame(_END.encode(), {"type": _END, "status": status, "reason": reason})

    def _make(self, event: Event) -> bytes:
        data = self._render(event)
        frame = self._recent[event.seq] = b"" if data is None else self._frame(b"%d" % event.seq, data)
        return frame

    def _frame(self, position: bytes, data: Json) -> bytes:
        return b"%b%b\ndata: %b\n\n" % (self._head, position, jsontext.encode(data))


# By the run's name and the renderer. An entry goes with its last client.
_frames_in_use: weakref.WeakValueDictionary[tuple[str, int], _Frames] = weakref.WeakValueDictionary()


class EventStream:
    """An ASGI response. Each event is one JSON object, and the last has the `type` `"end"`.

    A client that leaves does not cancel the run. One that comes back with a `Last-Event-ID` goes on
    after it; if that id is from another run, as after a restart, it gets this run from the start.

    Args:
        render: What the client is sent for an event, or None for nothing. The default is safe for
            the public, and `events.to_json` sends everything. Clients that are given the same
            function share what it returns, so it must depend on the event alone.
        keep_alive: Seconds of silence after which a comment is sent, so that proxies keep the stream open.
    """

    def __init__(
        self,
        run: Run[Any] | RunFacade[Any],
        *,
        render: Callable[[Event], Json] = public_json,
        keep_alive: float = 15,
    ) -> None:
        self._portal = run._portal if isinstance(run, RunFacade) else None
        self._run = run._run if isinstance(run, RunFacade) else run
        self._name = _run_names.setdefault(self._run, secrets.token_hex(6))
        self._render = render
        self._keep_alive = checked_keep_alive(keep_alive)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        last_id = dict(scope["headers"]).get(b"last-event-id", b"").decode("latin-1")
        name, _, position = last_id.partition(":")
        after = position if name == self._name else "0"
        await respond(lambda client: self._serve(client, after), receive, send, self._portal)

    async def _serve(self, client: Client, after: str) -> None:
        if after == _END:
            return await client.refuse(204)  # The one status that stops a browser from coming back.
        if not (after.isascii() and after.isdigit() and len(after) <= _MOST_DIGITS):
            return await client.refuse(400, "the Last-Event-ID is not one that this stream sent")
        events = self._run.events(after=int(after))
        frames = _frames_in_use.setdefault((self._name, id(self._render)), _Frames(self._name, self._render))

        async def read() -> tuple[bytes, bool]:
            try:
                batch = await events.batch()
            except Exception as error:
                status = "lagged" if isinstance(error, Lagged) else "failed"
                # Only the type, since a message can hold secrets.
                return frames.end(status, type(error).__name__), True
            if not batch:
                result = await self._run.result()
                return frames.end(result.status, result.reason), True
            return frames.of(batch), False

        await client.stream(read, self._keep_alive)
