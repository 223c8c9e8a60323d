"""A model server on loopback. It speaks Responses, Chat Completions and Messages, streamed."""

from __future__ import annotations

import contextlib
import inspect
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Literal, TypeAlias

import httptools
import trio
from attrs import evolve, field, frozen

from ..protocol import history, jsontext
from ..protocol.errors import UsageError
from ..protocol.items import Api, Call, Item, Message
from ..protocol.jsontext import JsonObject
from ..protocol.model import Response
from ..protocol.options import one_of
from ..protocol.usage import Usage
from . import histories, streams
from .scripted import Reply

_APIS: dict[str, Api] = {
    "/v1/responses": "responses",
    "/v1/chat/completions": "chat",
    "/v1/messages": "messages",
}


@frozen
class HttpError:
    """A reply that refuses the request."""

    status: int
    message: str = "injected fault"
    retry_after: float | None = None


@frozen
class BrokenStream:
    """A reply that goes wrong before its end.

    Attributes:
        how: The connection closes, the stream goes silent, or an error event or malformed JSON comes.
        after: How many events are sent first. By default, half.
    """

    how: Literal["drop", "stall", "error", "garbage"] = field(
        validator=one_of("drop", "stall", "error", "garbage")
    )
    reply: Said = "This answer is never finished."
    after: int | None = None


@frozen
class Received:
    """One request. `items` is its history, with the text of each item, and `tools` names those on offer."""

    api: Api
    headers: dict[str, str] = field(repr=False)
    body: JsonObject
    items: list[Item] = field(repr=False)
    tools: list[str] = field(repr=False)


Said: TypeAlias = str | Item | Sequence[str | Item] | Reply | Response
Served: TypeAlias = Said | HttpError | BrokenStream
Responder: TypeAlias = Callable[[Received], Served | Awaitable[Served]]


def as_response(said: Said) -> Response:
    if isinstance(said, Response):
        return said
    if isinstance(said, Reply):
        if said.error:
            raise UsageError("a server cannot send an exception: reply with an HttpError or a BrokenStream")
        response = as_response(said.items)
        return evolve(response, finish_reason=said.finish_reason or response.finish_reason, usage=said.usage)
    parts = [said] if isinstance(said, str | Item) else said
    items = tuple(Message("assistant", part) if isinstance(part, str) else part for part in parts)
    calls = [item for item in items if type(item) is Call]
    return Response(
        items, "length" if any(call.cut_off for call in calls) else "tool_calls" if calls else "stop"
    )


class Server:
    """A loopback server, with its `url` and the `requests` it received. Get one from `open_server`.

    Attributes:
        url: The base URL to give to a provider.
        requests: Those that were given a reply, in order.
        rejected: What was wrong with each that got a 400.
        capacity: Requests beyond this many at once get a 429. It may be changed at any time.
        throttled: How many did.
        peak: The most requests that were served at once.
    """

    def __init__(self, url: str, respond: Responder, api_key: str | None, capacity: int | None) -> None:
        self.url = url
        self.capacity = capacity
        self.requests: list[Received] = []
        self.rejected: list[str] = []
        self.throttled = self.peak = self.connections = self._in_flight = 0
        self._respond = respond
        self._api_key = api_key
        self._ids = itertools.count(1)

    async def _serve(self, stream: trio.SocketStream) -> None:
        self.connections += 1
        with contextlib.suppress(trio.BrokenResourceError, httptools.HttpParserError):
            while (request := await _Incoming.read(stream)) and await self._answer(request, stream):
                pass

    async def _answer(self, request: _Incoming, stream: trio.SocketStream) -> bool:
        """Whether the connection can take another request."""
        api = _APIS.get(request.path, "chat")
        received = self._admit(api, request)
        if isinstance(received, HttpError):
            return await _refuse(api, received, stream)
        self.requests.append(received)
        self._in_flight += 1
        self.peak = max(self.peak, self._in_flight)
        try:
            reply = self._respond(received)
            if inspect.isawaitable(reply):
                reply = await reply
        finally:
            self._in_flight -= 1
        if isinstance(reply, HttpError):
            return await _refuse(api, reply, stream)
        broken = reply if isinstance(reply, BrokenStream) else None
        said = reply.reply if isinstance(reply, BrokenStream) else reply
        frames = streams.frames(api, self._complete(as_response(said), received))
        pace, delay = (said.pace, said.delay) if isinstance(said, Reply) else (0, 0)
        return await _stream(api, frames, broken, stream, pace, delay)

    def _admit(self, api: Api, request: _Incoming) -> Received | HttpError:
        headers = request.headers
        if request.path not in _APIS:
            return HttpError(404, f"there is nothing at {request.path}")
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self._api_key not in (None, key):
            return HttpError(401, "the API key is wrong")
        if self.capacity is not None and self._in_flight >= self.capacity:
            self.throttled += 1
            return HttpError(429, "too many requests at once")
        try:
            body = jsontext.decode(bytes(request.body), max_depth=None)
            received = Received(api, headers, body, *histories.read(api, body))
            if body.get("stream") is not True:
                raise histories.BadRequest("this server only streams")
        except (histories.BadRequest, ValueError) as error:
            self.rejected.append(str(error))
            return HttpError(400, str(error))
        return received

    def _complete(self, response: Response, received: Received) -> Response:
        number = next(self._ids)
        return evolve(
            response,
            items=history.with_unique_ids(response.items, (), number),
            usage=response.usage
            or Usage(*(sum(map(history.size, it)) for it in (received.items, response.items))),
            id=response.id or f"resp_{number}",
            model=response.model or received.body["model"],
        )


async def _refuse(api: Api, error: HttpError, stream: trio.SocketStream) -> bool:
    body = jsontext.encode(streams.error(api, error.message, error.status))
    wait = "" if error.retry_after is None else f"retry-after: {error.retry_after:g}\r\n"
    head = (
        f"HTTP/1.1 {error.status} Error\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n"
    )
    await stream.send_all(f"{head}{wait}\r\n".encode() + body)
    return True


async def _stream(
    api: Api,
    frames: list[bytes],
    broken: BrokenStream | None,
    stream: trio.SocketStream,
    pace: float,
    delay: float,
) -> bool:
    if broken:
        frames = frames[: len(frames) // 2 if broken.after is None else broken.after]
        if broken.how == "error":
            frames.append(streams.frame(streams.error(api, "injected fault", 500)))
        elif broken.how == "garbage":
            frames.append(b'data: {"type": <html>\n\n')
    is_ended = broken is None or broken.how in ("error", "garbage")
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    chunks = [b"%x\r\n%b\r\n" % (len(frame), frame) for frame in frames]
    unsent = [head, *chunks, b"0\r\n\r\n" if is_ended else b""]
    if pace or delay:
        for piece in unsent[:-2]:
            await stream.send_all(piece)
            await trio.sleep(pace)
        await trio.sleep(delay)
        del unsent[:-2]
    await stream.send_all(b"".join(unsent))
    if broken and broken.how == "stall":
        await stream.receive_some()  # Until the client hangs up.
    return is_ended


class _Incoming:
    """One HTTP request, as httptools fills it in."""

    def __init__(self) -> None:
        self.path = ""
        self.headers: dict[str, str] = {}
        self.body = bytearray()
        self._is_whole = False

    @classmethod
    async def read(cls, stream: trio.SocketStream) -> _Incoming | None:
        parser = httptools.HttpRequestParser(request := cls())
        async for data in stream:
            parser.feed_data(data)
            if request._is_whole:
                return request
        return None

    def on_url(self, url: bytes) -> None:
        self.path += url.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self._is_whole = True


@contextlib.asynccontextmanager
async def open_server(
    replies: Sequence[Served] | Responder, *, api_key: str | None = None, capacity: int | None = None
) -> AsyncIterator[Server]:
    """Serve on a free loopback port for the length of the block.

    Args:
        replies: One for each request in turn, or a function, which may be async, from request to reply.
            A reply is text, an item, a list of those, a `Reply`, a `Response`, an `HttpError` or a
            `BrokenStream`. The `pace` of a `Reply` is per event, and its `delay` comes before the last.
    """

    def next_in_script(_: Received) -> Served:
        assert not callable(replies)
        if len(server.requests) > len(replies):
            return HttpError(
                400, f"request {len(server.requests)} has no reply: the script has {len(replies)}"
            )
        return replies[len(server.requests) - 1]

    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    url = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}/v1"
    server = Server(url, replies if callable(replies) else next_in_script, api_key, capacity)
    try:
        async with trio.open_nursery() as nursery:
            await nursery.start(trio.serve_listeners, server._serve, listeners)
            yield server
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        # A failed assertion should read as one.
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        raise error from error.__cause__
