"""What must hold for any bytes that a server sends. A target is a check, and seeds to grow inputs from."""

import gzip
import json
import random
import zlib
from contextlib import suppress
from functools import partial

import trio

from terzetto import Agent, ModelError, ProviderError, UsageError, formats, open_engine
from terzetto.protocol.wire import CODECS, error_from
from terzetto.protocol.wire.sse import EventSplitter
from terzetto.providers import Compatible
from tests.protocol.wire.replies import BODIES, STREAMS, check_usable, read, sse
from tests.protocol.wire.replies import chunk as chat_chunk
from tests.raw_http import CHUNKED, LAST_CHUNK, chunk, eventually, reply, serve

REFUSAL = json.dumps(
    {"error": {"message": "x", "code": 429, "metadata": {"raw": "{}"}, "availability": {"retry_after": 1}}}
).encode()
ANSWER = sse(chat_chunk(content="ok"), chat_chunk("stop"), b"[DONE]")


def in_pieces(data):
    """Cut where the bytes decide, so that an input is enough to repeat its failure."""
    chance = random.Random(zlib.crc32(data))
    cuts = sorted(chance.choices(range(len(data) + 1), k=chance.choice([1, 5, 30])))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def check_events(data):
    splitter = EventSplitter()
    assert [each for piece in in_pieces(data) for each in splitter.feed(piece)] == EventSplitter().feed(data)


def reading(api, pieces, wire=False):
    with suppress(ProviderError):
        return read(api, *pieces, wire=wire)
    return None


def check_codec(api, data):
    assert error_from(500, {}, data, 0).status == 500
    reading(api, [data], wire=True)
    whole, split = reading(api, [data]), reading(api, in_pieces(data))
    # A reader stops where a JSON body ends, so the pieces decide whether it sees any junk after that.
    if data.startswith((b"data:", b"event:", b":")):
        assert split == whole
    if whole:
        check_usable(whole[1].items)
        formats.to_chat_message(whole[1])
        with suppress(UsageError):
            formats.to_claude_message(whole[1])


async def check_transport(data):
    """A run that gets `data` over a socket ends in a result or a typed error, and the next one is served."""

    async def answer(peer):
        while b"second" in await peer.request():
            await peer.send(reply(200, ANSWER))
        for piece in in_pieces(data) if len(server.requests) == 1 else ():
            await peer.send(piece)

    with trio.fail_after(60):
        async with serve(answer) as server, open_engine() as engine:
            # A key each, so that the second does not sit out a Retry-After.
            first, second = [Compatible(server.url, api_key=key, max_retries=0) for key in "ab"]
            with suppress(ProviderError, ModelError):
                await engine.run(Agent("m"), "first", provider=first)
            await eventually(lambda: not server.open)
            assert (await engine.run(Agent("m"), "second", provider=second)).text == "ok"


_RESPONSES = [
    reply(200, ANSWER, b"Content-Type: text/event-stream", b"Connection: keep-alive"),
    b"HTTP/1.1 100 Continue\r\n\r\n" + CHUNKED + chunk(ANSWER[:50]) + chunk(ANSWER[50:]) + LAST_CHUNK,
    b"HTTP/1.0 200 OK\r\n\r\n" + ANSWER,
    reply(200, gzip.compress(ANSWER, mtime=0), b"Content-Encoding: gzip"),
    reply(429, REFUSAL, b"Retry-After: Mon, 04 Jan 2027 12:00:00 GMT", b"x-should-retry: true"),
    reply(503, b"<html><h1>Busy</h1></html>", b"retry-after-ms: 1"),
    reply(307, b"", b"Location: /elsewhere"),
    reply(101, b"", b"Connection: upgrade", b"Upgrade: h2c"),
]
TARGETS = {
    "sse": (
        check_events,
        [ANSWER, b": hi\r\n\r\nevent: error\rdata: a\ndata:b\n\nerror: no\n\nevent: a\ndata: b\n\n"],
    ),
    **{
        api: (partial(check_codec, api), [sse(*STREAMS[api]), json.dumps(BODIES[api]).encode(), REFUSAL])
        for api in CODECS
    },
    "transport": (partial(trio.run, check_transport), _RESPONSES),
}
