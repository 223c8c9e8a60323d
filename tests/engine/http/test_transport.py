import random
import resource
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import pytest
import trio

from terzetto.http import Transport
from terzetto.http.transport import KEEP_FINISHING, KEEP_IDLE
from tests.raw_http import (
    CHUNKED,
    LAST_CHUNK,
    OK,
    answering,
    authority,
    certified,
    chunk,
    eventually,
    reply,
    serve,
    trusting,
    tunnelling,
)


@asynccontextmanager
async def open_pool(**options):
    # Nothing cancels this nursery: the block ends only if the sweeper does.
    async with trio.open_nursery() as nursery:
        pool = Transport(nursery, **options)
        async with httpx.AsyncClient(transport=pool, timeout=None) as client:
            yield pool, client


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.delenv(f"{name.upper()}_PROXY", raising=False)


@pytest.mark.filterwarnings(
    "ignore:Async generator .httpx._content.ByteStream"
)  # The stock transport, proxied.
@pytest.mark.parametrize("route", ["plain", "tls", "proxy"])
async def test_requests_cancelled_at_any_point_leave_the_pool_whole(route, monkeypatch):
    async def echo(peer):
        while True:
            number = (await peer.request()).rpartition(b"\n")[2]
            for piece in (CHUNKED, chunk(number), LAST_CHUNK):
                await peer.send(piece)

    async def ask(number, ticks):
        async with trio.open_nursery() as race:
            race.start_soon(cancel_after, ticks, race.cancel_scope)
            assert (await client.post(server.url, content=number)).content == number

    async def cancel_after(ticks, scope):
        for _ in range(ticks):
            await trio.lowlevel.checkpoint()
        scope.cancel()

    async with (
        serve(echo, tls=certified() if route == "tls" else None) as server,
        open_pool(max_connections=2, ssl_context=trusting()) as (pool, client),
    ):
        if route == "proxy":
            monkeypatch.setenv("HTTP_PROXY", server.url)
        ticks = random.Random(0)
        for batch in range(25):
            async with trio.open_nursery() as nursery:
                for index in range(4):
                    nursery.start_soon(ask, b"%d.%d" % (batch, index), ticks.randrange(3 * batch + 1))
            assert pool.requests_in_flight == 0
            assert pool.connections <= 2
        async with client.stream("POST", server.url, content=b"held") as held:
            assert (await client.post(server.url, content=b"last")).content == b"last"
            assert await held.aread() == b"held"
    assert 2 < len(server.requests) < 100


async def test_an_idle_connection_makes_room_for_another_host():
    async with (
        serve(answering(OK)) as first,
        serve(answering(OK)) as second,
        open_pool(max_connections=1) as (pool, client),
    ):
        for server in (first, second, first):
            await client.get(server.url)
            assert pool.connections == 1
        await eventually(lambda: (first.open, second.open) == (1, 0))


async def test_what_a_server_says_to_an_idle_connection_is_not_the_next_answer():
    async with serve(answering(OK, reply(408))) as server, open_pool() as (_, client):
        await client.get(server.url)
        await trio.sleep(0.1)
        assert (await client.get(server.url)).status_code == 200
    assert server.accepted == 2


async def test_a_dead_connection_takes_the_older_idle_ones_with_it_and_is_not_retried():
    async def answer_once(peer):
        await answering(OK, then_close=True)(peer)
        await peer.request()

    async with serve(answer_once) as server, open_pool() as (pool, client):
        async with client.stream("GET", server.url):
            await client.get(server.url)
        assert pool.connections == 2
        with pytest.raises(httpx.RemoteProtocolError):
            await client.get(server.url)
        assert (pool.connections, len(server.requests)) == (0, 3)


async def test_idle_connections_expire_and_the_sweeper_with_them(mock_clock):
    async with serve(answering(OK)) as server, trio.open_nursery() as nursery:
        pool = Transport(nursery)
        await (await pool.handle_async_request(httpx.Request("GET", server.url))).aread()
        mock_clock.autojump_threshold = 0
        await trio.sleep(KEEP_IDLE - 2)
        assert pool.connections == 1
        await trio.sleep(4)
        assert (pool.connections, nursery.child_tasks) == (0, set())


@pytest.mark.parametrize("does_end", [True, False])
async def test_a_response_that_is_about_to_end_keeps_its_connection_if_it_does(mock_clock, does_end):
    async def linger(peer):
        await peer.request()
        await peer.send(CHUNKED + chunk(b"done"))
        await closed.wait()
        await peer.send(LAST_CHUNK if does_end else chunk(b"more"))
        await answering(OK)(peer)

    closed = trio.Event()
    async with serve(linger) as server, open_pool() as (pool, client):
        body = (await pool.handle_async_request(httpx.Request("GET", server.url))).stream
        assert await anext(body) == b"done"
        body.expect_end()
        await body.aclose()
        closed.set()
        mock_clock.autojump_threshold = 0.01
        await trio.sleep(KEEP_FINISHING + 1.5)
        assert pool.connections == does_end
        if does_end:
            assert (await client.get(server.url)).content == b"ok"


async def test_https_goes_through_the_proxy_and_is_verified_by_the_environment(monkeypatch, tmp_path):
    authority().cert_pem.write_to_path(tmp_path / "ca.pem")
    async with serve(answering(OK), tls=certified()) as server, serve(tunnelling) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("http://", "me:pw@"))
        async with open_pool() as (_, client):
            with pytest.raises(httpx.ConnectError):
                await client.get(server.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        async with open_pool() as (_, client):
            assert [(await client.get(server.url)).content for _ in range(3)] == [b"ok"] * 3
    assert proxy.accepted == 2
    assert b"Proxy-Authorization: Basic bWU6cHc=" in proxy.requests[1]


@pytest.mark.parametrize(("no_proxy", "answer"), [("", b"proxy"), ("a.test, 127.0.0.1", b"ok"), ("*", b"ok")])
async def test_no_proxy_is_obeyed(monkeypatch, no_proxy, answer):
    async with serve(answering(OK)) as server, serve(answering(reply(200, b"proxy"))) as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", no_proxy)
        async with open_pool() as (_, client):
            assert (await client.get(server.url)).content == answer


CROWDED_CLIENT = """
import resource, sys, httpx, trio
from terzetto.http import Transport

async def main(url, taken):
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, int(sys.argv[3])))
    files = [open(sys.executable, "rb") for _ in range(taken)]
    async with trio.open_nursery() as nursery:
        async with httpx.AsyncClient(transport=Transport(nursery), timeout=None) as client:
            await client.get(url)
            async with trio.open_nursery() as crowd:
                for _ in range(300):
                    crowd.start_soon(client.get, url)

trio.run(main, sys.argv[1], int(sys.argv[2]))
"""


@pytest.mark.parametrize("files_taken", [0, 100])
async def test_a_crowd_fits_the_file_limit_whatever_else_is_open(files_taken):
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    async with serve(answering(OK)) as server:
        command = [sys.executable, "-c", CROWDED_CLIENT, server.url, str(files_taken), str(hard_limit)]
        await trio.run_process(command, stdin=subprocess.DEVNULL)
    assert len(server.requests) == 301
    assert server.accepted <= 96
