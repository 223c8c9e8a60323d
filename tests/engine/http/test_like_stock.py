"""Each case runs on our transport and on httpx's own, and expects the same of both."""

import gzip
import ssl
import zlib
from contextlib import asynccontextmanager

import httpx
import pytest
import trio

from terzetto.http import Transport
from tests.raw_http import (
    CHUNKED,
    LAST_CHUNK,
    OK,
    answering,
    certified,
    chunk,
    closed_port_url,
    eventually,
    reply,
    serve,
    trusting,
)

# The stock transport abandons a generator when a write fails.
pytestmark = pytest.mark.filterwarnings("ignore:Async generator .httpx._content.ByteStream")

LARGE = bytes(range(256)) * 16_000


@pytest.fixture(params=["ours", "stock"])
def open_client(request):
    @asynccontextmanager
    async def open_client(context=None, connections=10, timeout=10):
        context = context or trusting()
        async with trio.open_nursery() as nursery:
            if request.param == "ours":
                transport = Transport(nursery, ssl_context=context, max_connections=connections)
            else:
                limits = httpx.Limits(max_connections=connections)
                transport = httpx.AsyncHTTPTransport(verify=context, limits=limits)
            async with httpx.AsyncClient(transport=transport, timeout=timeout) as client:
                yield client

    return open_client


@pytest.fixture(params=["plain", "tls"])
def tls(request):
    return certified() if request.param == "tls" else None


KEPT = {
    "length": ([OK], 200, b"ok"),
    "empty": ([reply(200)], 200, b""),
    "no content": ([b"HTTP/1.1 204 No Content\r\n\r\n"], 204, b""),
    "not modified": ([b"HTTP/1.1 304 X\r\nContent-Length: 9\r\n\r\n"], 304, b""),
    "error": ([reply(503, b"busy")], 503, b"busy"),
    "no reason": ([b"HTTP/1.1 200\r\nContent-Length: 2\r\n\r\nok"], 200, b"ok"),
    "bare line feeds": ([b"HTTP/1.1 200 OK\nContent-Length: 2\n\nok"], 200, b"ok"),
    "chunks": ([CHUNKED, chunk(b"a"), chunk(b"bc") + LAST_CHUNK], 200, b"abc"),
    "extension and trailer": ([CHUNKED + b"2;x=y\r\nok\r\n0\r\nSum: 1\r\n\r\n"], 200, b"ok"),
    "padded chunk size": ([CHUNKED + b"2  \r\nok\r\n" + LAST_CHUNK], 200, b"ok"),
    "interim": ([b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nLink: x\r\n\r\n", OK], 200, b"ok"),
    "a byte at a time": ([bytes([byte]) for byte in OK], 200, b"ok"),
    "large": ([reply(200, LARGE)], 200, LARGE),
    "gzip": ([reply(200, gzip.compress(LARGE), b"Content-Encoding: gzip")], 200, LARGE),
    "deflate": ([reply(200, zlib.compress(b"ok"), b"Content-Encoding: deflate")], 200, b"ok"),
}


@pytest.mark.parametrize("case", KEPT)
async def test_a_whole_response_is_read_and_its_connection_reused(open_client, tls, case):
    pieces, status, body = KEPT[case]
    async with serve(answering(*pieces), tls=tls) as server, open_client() as client:
        for _ in range(2):
            response = await client.post(server.url, content=b"x")
            assert (response.status_code, response.content) == (status, body)
            assert "link" not in response.headers
            assert "sum" not in response.headers
    assert server.accepted == 1


CLOSED = {
    "until close": b"HTTP/1.1 200 OK\r\n\r\nok",
    "old version": b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok",
    "announced": reply(200, b"ok", b"Connection: close"),
    "unannounced": OK,
}


@pytest.mark.parametrize("case", CLOSED)
async def test_a_connection_that_the_server_closed_is_replaced(open_client, tls, case):
    async with serve(answering(CLOSED[case], then_close=True), tls=tls) as server, open_client() as client:
        for _ in range(2):
            assert (await client.post(server.url)).content == b"ok"
            await eventually(lambda: not server.open)
    assert (server.accepted, len(server.requests)) == (2, 2)


BROKEN = {
    "nothing": b"",
    "not http": b"SSH-2.0-OpenSSH_9.2\r\n\r\n",
    "cut headers": b"HTTP/1.1 200 OK\r\nContent-",
    "cut body": OK[:-1],
    "cut chunk": CHUNKED + b"5\r\nab",
    "no last chunk": CHUNKED + chunk(b"ab"),
    "bad chunk size": CHUNKED + b"zz\r\nab\r\n",
    "negative length": b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n",
    "two lengths": b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok",
    "unasked upgrade": b"HTTP/1.1 101 X\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
    "endless header": b"HTTP/1.1 200 OK\r\nX: " + b"x" * 500_000 + b"\r\n\r\n",
}


@pytest.mark.parametrize("case", BROKEN)
async def test_a_broken_response_is_a_protocol_error_and_frees_its_slot(open_client, tls, case):
    handler = answering(BROKEN[case], then_close=True)
    async with serve(handler, tls=tls) as server, open_client(connections=1) as client:
        for _ in range(2):
            with pytest.raises(httpx.RemoteProtocolError):
                await client.post(server.url)
    assert len(server.requests) == 2


async def test_headers_arrive_in_order_with_their_repeats(open_client):
    headers = [b"Set-Cookie: a=1", b"X-Empty:", b"Set-Cookie:  b=2  ", b"X-Name: Troms\xc3\xb8"]
    async with serve(answering(reply(200, b"", *headers))) as server, open_client() as client:
        assert (await client.get(server.url)).headers.multi_items() == [
            ("set-cookie", "a=1"),
            ("x-empty", ""),
            ("set-cookie", "b=2"),
            ("x-name", "Tromsø"),
            ("content-length", "0"),
        ]


async def test_head_has_no_body(open_client):
    async with serve(answering(OK[:-2])) as server, open_client() as client:
        for _ in range(2):
            assert (await client.head(server.url)).content == b""


async def test_request_bodies_arrive_whole(open_client, tls):
    async def pieces():
        for piece in (b"ab", b"", b"c"):
            yield piece

    async with serve(answering(OK), tls=tls) as server, open_client() as client:
        await client.post(server.url + "/a b?c=ø", content=LARGE)
        await client.put(server.url, content=pieces())
    assert server.requests[0].startswith(b"POST /a%20b?c=%C3%B8 HTTP/1.1\r\nHost: 127.0.0.1:")
    assert server.requests[0].endswith(b"\r\n\r\n" + LARGE)
    assert server.requests[1].endswith(b"\r\n\r\n" + chunk(b"ab") + chunk(b"c") + LAST_CHUNK)


async def test_a_refusal_is_read_when_the_server_hangs_up_on_the_body(open_client):
    async def refuse(peer):
        await peer.until(b"\r\n\r\n")
        await peer.send(reply(413, b"too large"))

    async with serve(refuse) as server, open_client() as client:
        assert (await client.post(server.url, content=LARGE * 4)).status_code == 413


@pytest.mark.parametrize("value", ["a\r\nX-Admin: 1", "a\nb", "a\0b"])
async def test_a_header_cannot_add_another(open_client, value):
    async with serve(answering(OK)) as server, open_client() as client:
        with pytest.raises(httpx.LocalProtocolError):
            await client.get(server.url, headers={"x": value})
    assert not server.requests


@pytest.mark.parametrize("sent", [b"", CHUNKED + chunk(b"a")])
async def test_silence_is_a_read_timeout(open_client, tls, sent):
    async with serve(answering(sent), tls=tls) as server, open_client() as client:
        with pytest.raises(httpx.ReadTimeout):
            await client.get(server.url, timeout=httpx.Timeout(10, read=0.05))
        await eventually(lambda: not server.open)


async def test_a_slow_reader_is_not_timed_out(open_client):
    async with (
        serve(answering(CHUNKED + chunk(b"a"), LAST_CHUNK)) as server,
        open_client() as client,
        client.stream("GET", server.url, timeout=0.2) as response,
    ):
        await trio.sleep(0.35)
        assert await response.aread() == b"a"


async def test_a_server_that_never_reads_times_out_the_write_or_the_handshake(open_client):
    async with serve(lambda peer: trio.Event().wait()) as server, open_client() as client:
        with pytest.raises(httpx.WriteTimeout):
            await client.post(server.url, content=LARGE * 8, timeout=httpx.Timeout(10, write=0.05))
        with pytest.raises(httpx.ConnectTimeout):
            await client.get(server.url.replace("http", "https"), timeout=0.05)


async def test_a_full_pool_makes_others_wait(open_client):
    async with serve(answering(OK)) as server, open_client(connections=1) as client:
        async with client.stream("GET", server.url):
            with pytest.raises(httpx.PoolTimeout):
                await client.get(server.url, timeout=httpx.Timeout(10, pool=0.02))
        assert (await client.get(server.url)).content == b"ok"


async def test_closing_a_response_early_hangs_up(open_client, tls):
    async with serve(answering(CHUNKED + chunk(b"a")), tls=tls) as server, open_client() as client:
        async with client.stream("GET", server.url):
            assert server.open == 1
        await eventually(lambda: not server.open)


async def test_an_unreachable_server_is_a_connect_error(open_client):
    async with open_client() as client:
        async with serve(answering(OK, then_close=True)) as server:
            await client.get(server.url)
        for url in (server.url, closed_port_url()):
            with pytest.raises(httpx.ConnectError):
                await client.get(url)
        with pytest.raises(httpx.UnsupportedProtocol):
            await client.get(server.url.replace("http", "ftp"))


async def test_a_name_is_looked_up_and_checked_against_the_certificate(open_client):
    async with serve(answering(OK), tls=certified("localhost")) as server, open_client() as client:
        assert (await client.get(server.url.replace("127.0.0.1", "localhost"))).content == b"ok"
        with pytest.raises(httpx.ConnectError):
            await client.get(server.url)
    assert len(server.requests) == 1


async def test_an_unknown_authority_is_refused(open_client):
    distrustful = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    async with serve(answering(OK), tls=certified()) as server, open_client(distrustful) as client:
        with pytest.raises(httpx.ConnectError):
            await client.get(server.url)
    assert not server.requests
