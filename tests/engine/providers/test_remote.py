"""Providers against real sockets: on the engine's pool, through a proxy and with the user's own client."""

import gzip
import logging
import sys
import traceback

import httpx
import pytest
import trio

from terzetto import Message, Price, ProviderError, Replay, open_engine
from terzetto.providers import Compatible
from terzetto.testing import BrokenStream, HttpError, open_server
from tests.engine.providers.simulated import AGENT, stream
from tests.protocol.wire.replies import sse
from tests.raw_http import (
    CHUNKED,
    LAST_CHUNK,
    answering,
    authority,
    certified,
    chunk,
    closed_port_url,
    eventually,
    reply,
    serve,
    trusting,
)

KEY = "sk-0123456789abcdefghijklmnop"
GZIP = b"Content-Encoding: gzip"


@pytest.fixture(params=["pool", "proxy", "client"])
async def provider_at(request, monkeypatch):
    monkeypatch.setattr(httpx, "create_ssl_context", trusting)  # The usual authorities are slow to load.
    async with httpx.AsyncClient(verify=trusting(), trust_env=False) as client:

        def provider_at(url, **options):
            if request.param == "proxy":
                # A plain request to a proxy differs only in its first line, so the server can be its own.
                monkeypatch.setenv("http_proxy", url)
                monkeypatch.setenv("no_proxy", "none.test")
            own = client if request.param == "client" else None
            return Compatible(url, **{"api_key": KEY, "max_retries": 0, "client": own} | options)

        yield provider_at


async def failure_of(provider):
    async with open_engine(provider) as engine:
        with pytest.raises(ProviderError) as caught:
            await engine.run(AGENT, "hi")
    return caught.value


REPLIES = {
    "whole": [reply(200, stream())],
    "chunked": [CHUNKED + chunk(stream()[:40]), chunk(stream()[40:]) + LAST_CHUNK],
    "ended late": [CHUNKED + chunk(stream()), LAST_CHUNK],
    "compressed": [reply(200, gzip.compress(stream()), GZIP)],
    "compressed and long": [reply(200, gzip.compress(b": wait\n\n" * 300_000 + stream()), GZIP)],
    "not streamed": [reply(200, b'{"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}')],
}


@pytest.mark.parametrize("case", REPLIES)
async def test_tenants_share_one_connection(provider_at, case):
    async with serve(answering(*REPLIES[case])) as server, open_engine() as engine:
        for tenant in range(3):
            provider = provider_at(server.url, api_key=f"{KEY}{tenant}")
            assert (await engine.run(AGENT, "hi", provider=provider)).text == "ok"
            await trio.sleep(0.05 if case == "ended late" else 0)
    assert server.accepted == 1
    assert all(f"{KEY}{tenant}".encode() in server.requests[tenant] for tenant in range(3))


async def test_a_stream_left_open_after_its_last_event_holds_nothing_up(provider_at):
    async with serve(answering(CHUNKED + chunk(stream()))) as server:
        async with open_engine(provider_at(server.url)) as engine:
            assert [(await engine.run(AGENT, "hi")).text for _ in range(2)] == ["ok", "ok"]
        await eventually(lambda: not server.open)


async def test_cancelling_hangs_up_so_that_the_server_stops(provider_at):
    opening = b"".join(stream(Message("assistant", "a long answer")).splitlines(keepends=True)[:4])
    async with serve(answering(CHUNKED + chunk(opening))) as server, open_engine() as engine:
        async with engine.open_run(AGENT, "hi", provider=provider_at(server.url)) as run:
            await anext(run.text())
        await eventually(lambda: not server.open)
        assert (await run.result()).usage.unknown_requests == 1


@pytest.mark.parametrize("api", ["responses", "chat", "messages"])
@pytest.mark.parametrize(
    "fault", [HttpError(502), HttpError(429, retry_after=0), BrokenStream("drop"), BrokenStream("stall")]
)
async def test_a_passing_fault_is_retried(api, fault, monkeypatch):
    monkeypatch.setattr("terzetto.providers.retries.FIRST_BACKOFF", 0.01)
    async with open_server([fault, "ok"], api_key=KEY) as server:
        provider = Compatible(server.url, api=api, api_key=KEY, stall_timeout=0.4)
        async with open_engine(provider) as engine:
            result = await engine.run(AGENT, "hi")
    assert (result.text, result.usage.requests) == ("ok", 2)


FAILURES = {
    "bad key": (reply(401, b'{"error": {"message": "who?"}}'), "HTTP 401: who?", False),
    "error page": (reply(502, b"<html><h1>Bad Gateway</h1>"), "HTTP 502: Bad Gateway", True),
    "compressed error": (reply(400, gzip.compress(b"no"), GZIP), "HTTP 400: no", False),
    "cut error": (reply(403, b"forbidden")[:-3], "HTTP 403: forbid", False),
    "huge error": (reply(500, b"x" * 2_000_000), "HTTP 500: xxx", True),
    "login page": (reply(200, b"<html>Sign in</html>"), "Sign in", False),
    "error in a stream": (CHUNKED + chunk(b'data: {"error": "boom"}\n\n') + chunk(b":\n\n"), "boom", True),
    "hang-up": (b"", "no complete reply from http://127.0.0.1", True),
    "bad gzip": (reply(200, b"not gzip", GZIP), "no complete reply", True),
    "gzip twice": (reply(200, gzip.compress(gzip.compress(stream())), GZIP, GZIP), "neither JSON nor", False),
    "gzip bomb": (reply(200, gzip.compress(b"data: " + bytes(2**26), 1), GZIP), "more than 32 MiB", False),
    "named error": (reply(200, b'event: error\ndata: {"message": "boom"}\n\ndata: [DONE]\n\n'), "boom", True),
    "redirect": (reply(307, b"", b"Location: /elsewhere"), "redirects to '/elsewhere'", False),
}


@pytest.mark.parametrize("case", FAILURES)
async def test_whatever_goes_wrong_is_a_provider_error(provider_at, case):
    sent, words, is_retryable = FAILURES[case]
    async with serve(answering(sent, then_close=True)) as server:
        error = await failure_of(provider_at(server.url))
    assert words in str(error)
    assert (error.retryable, len(server.requests)) == (is_retryable, 1)


@pytest.mark.parametrize("sent", [b"", CHUNKED + chunk(b": thinking\n\n")])
async def test_silence_times_out(provider_at, sent):
    async with serve(answering(sent)) as server:
        error = await failure_of(provider_at(server.url, stall_timeout=0.2))
    assert "silent for 0.2 s" in str(error)
    assert error.retryable


async def test_an_address_where_nobody_listens_is_named(provider_at):
    error = await failure_of(provider_at(url := closed_port_url()))
    assert f"could not connect to {url}/chat/completions" in str(error)


async def test_an_address_with_the_wrong_path_is_named(provider_at):
    async with serve(answering(reply(404))) as server:
        assert server.url in (await failure_of(provider_at(server.url))).__notes__[0]


async def test_certificates_are_checked_and_a_bad_one_is_not_retried(monkeypatch, tmp_path):
    async with serve(answering(reply(200, stream())), tls=certified()) as server:
        async with httpx.AsyncClient() as stock:
            for client in (None, stock):
                error = await failure_of(Compatible(server.url, client=client))
                assert "certificate verify failed" in str(error)
        assert (server.accepted, server.requests) == (2, [])
        authority().cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        async with open_engine(Compatible(server.url)) as engine:
            assert (await engine.run(AGENT, "hi")).text == "ok"


IN_STREAM = b'data: {"error": {"message": "bad key %b", "code": "%b"}}\n\n' % (KEY.encode(), KEY.encode())
SAID = b'data: {"choices": [{"delta": {"content": "yours is %b"}}]}\n\n' % KEY.encode()
ECHOES = {
    "body": [reply(401, b'{"error": {"message": "bad key %b"}}' % KEY.encode())],
    "escaped": [reply(401, b'{"error": {"message": "bad key \\u0073%b"}}' % KEY[1:].encode())],
    "cut by the limit on messages": [reply(401, b"x" * 275 + KEY.encode())],
    "stream": [CHUNKED + chunk(IN_STREAM)],
    "split text": [CHUNKED + chunk(SAID[:60]), chunk(SAID[60:]), chunk(IN_STREAM)],
    "redirect": [reply(302, b"", b"Location: /" + KEY.encode())],
    "not http": [KEY.encode() + b"\r\n\r\n"],
}


@pytest.mark.parametrize("case", ECHOES)
async def test_a_key_that_the_server_echoes_shows_nowhere(provider_at, case, caplog):
    caplog.set_level(logging.INFO)
    shown = []
    async with serve(answering(*ECHOES[case])) as server, open_engine(provider_at(server.url)) as engine:
        run = await engine.spawn(AGENT, "hi", replay=Replay(wire=True))
        with pytest.raises(ProviderError) as caught:  # noqa: PT012
            async for event in run.events():
                shown.append(repr(event))
            await run.result()
    error = caught.value
    shown += [*traceback.format_exception(error), repr(error.__context__), repr(vars(error)), caplog.text]
    assert KEY[3:20] not in "".join([*shown, run.conversation.to_json()])


async def test_a_stand_in_key_is_masked_in_errors_but_left_in_answers():
    replies = [HttpError(401, "ollama is not a key, says myollama"), "Use ollama."]
    async with (
        open_server(replies) as server,
        open_engine(Compatible(server.url, api_key="ollama")) as engine,
    ):
        with pytest.raises(ProviderError, match=r"\[redacted\] is not a key, says myollama"):
            await engine.run(AGENT, "hi")
        assert (await engine.run(AGENT, "hi")).text == "Use ollama."


@pytest.mark.parametrize(
    ("api", "failure"),
    [
        ("chat", {"error": {"message": "boom"}, "usage": {"prompt_tokens": 40, "completion_tokens": 10}}),
        (
            "responses",
            {"type": "response.failed", "response": {"usage": {"input_tokens": 40, "output_tokens": 10}}},
        ),
    ],
)
async def test_usage_that_comes_with_an_error_is_counted(api, failure):
    async with serve(answering(reply(200, sse(failure)))) as server:
        prices = {"small": Price(input=1e6, output=2e6)}
        error = await failure_of(Compatible(server.url, api=api, max_retries=0, prices=prices))
    usage = error.result.usage
    assert (usage.total_tokens, usage.cost, usage.requests, usage.unknown_requests) == (50, 60, 1, 0)


@pytest.mark.parametrize(
    ("variable", "value", "words"),
    [
        ("SSL_CERT_FILE", "missing.pem", "SSL_CERT_FILE"),
        ("SSL_CERT_FILE", __file__, "SSL_CERT_FILE"),
        ("https_proxy", "gopher://127.0.0.1", "HTTPS_PROXY"),
        ("https_proxy", "socks5://127.0.0.1", "httpx[socks]"),
    ],
)
async def test_a_wrong_environment_is_named_and_not_retried(variable, value, words, monkeypatch):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("no_proxy", "none.test")
    monkeypatch.setenv(variable, value)
    error = await failure_of(Compatible(closed_port_url().replace("http", "https")))
    assert words in str(error)
    assert not error.retryable


async def test_a_key_under_any_scheme_is_kept_out_of_errors():
    async with serve(answering(*ECHOES["body"])) as server:
        error = await failure_of(Compatible(server.url, headers={"authorization": f"Api-Key {KEY}"}))
    assert KEY not in str(error)
