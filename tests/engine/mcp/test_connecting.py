import subprocess
import sys

import httpx2
import pytest
import trio
from mcp.client.oauth import AuthorizationRequiredError, ClientCredentialsAuth
from mcp_types import Implementation
from starlette.responses import Response

from terzetto import UsageError
from terzetto.mcp import ConnectionFailed, Http, McpError, Stdio, Unauthorized, open_mcp
from terzetto.testing import call
from tests.engine.mcp.servers import listed, outputs_of
from tests.raw_http import closed_port_url


async def failure_of(endpoint):
    with pytest.raises(ConnectionFailed) as caught:
        async with open_mcp(endpoint):
            pass
    return caught.value


class Signed(httpx2.Auth):
    def auth_flow(self, request):
        request.headers["authorization"] = "Bearer t0ken"
        yield request


@pytest.mark.parametrize("auth", ["t0ken", "Bearer t0ken\n", {"Authorization": "Bearer t0ken"}, Signed()])
async def test_credentials_go_with_every_request(fake, auth):
    async with open_mcp(endpoint := Http(fake.url, auth=auth)) as server:
        await outputs_of(server, call("echo"))
    assert {"server/discover", "initialize", "tools/list", "tools/call", "DELETE"} <= set(fake.methods)
    assert {headers["authorization"] for headers in fake.headers} == {"Bearer t0ken"}
    assert "t0ken" not in repr(endpoint) + repr(server)


async def test_the_sdks_oauth_gets_a_token_and_uses_it(fake):
    issuer = fake.url.removesuffix("/mcp")
    fake.pages = {
        "/.well-known/oauth-protected-resource/mcp": {
            "resource": fake.url,
            "authorization_servers": [issuer],
        },
        "/.well-known/oauth-authorization-server": {"issuer": issuer, "token_endpoint": f"{issuer}/token"},
        "/token": {"access_token": "granted", "token_type": "Bearer", "expires_in": 3600},
    }
    challenge = Response(status_code=401, headers={"www-authenticate": "Bearer"})
    fake.replies["server/discover"] = lambda _: None if "authorization" in fake.headers[-1] else challenge
    auth = ClientCredentialsAuth(fake.url, issuer=issuer, client_id="me", client_secret="s", scopes=[])
    async with open_mcp(Http(fake.url, auth=auth)) as server:
        await outputs_of(server, call("echo"))
    assert fake.headers[fake.methods.index("tools/call")]["authorization"] == "Bearer granted"


async def test_a_token_is_not_sent_in_the_clear():
    sent = []
    transport = httpx2.MockTransport(sent.append)
    error = await failure_of(
        Http("http://mcp.test", auth="t0ken", client=lambda: httpx2.AsyncClient(transport=transport))
    )
    assert "https" in str(error).lower()
    assert sent == []


async def test_the_http_client_and_the_clients_name_can_be_chosen(fake):
    info = Implementation(name="mine", version="2")
    endpoint = Http(
        fake.url,
        client=lambda: httpx2.AsyncClient(headers={"x-mine": "1"}),
        client_options={"client_info": info},
    )
    async with open_mcp(endpoint):
        assert dict(fake.requests)["initialize"]["clientInfo"]["name"] == "mine"
    assert all("x-mine" in headers for headers in fake.headers)


@pytest.mark.parametrize(
    ("options", "tried"),
    [
        ({}, ["streamable_http (auto)", "sse (auto)", "streamable_http (legacy)", "sse (legacy)"]),
        ({"transport": "sse"}, ["sse (auto)", "sse (legacy)"]),
        ({"protocol": "auto"}, ["streamable_http (auto)", "sse (auto)"]),
        ({"transport": "streamable_http", "protocol": "legacy"}, ["streamable_http (legacy)"]),
    ],
)
async def test_only_what_was_left_open_falls_back_and_the_error_lists_it(fake, options, tried):
    fake.replies["*"] = Response(status_code=403)
    error = await failure_of(Http(f"{fake.url}?key=hunter2", **options))
    assert list(error.attempts) == [f"{each}: HTTP 403" for each in tried]
    assert "hunter2" not in str(error)


@pytest.mark.parametrize("auth", [None, "t0ken"])
async def test_refused_credentials_end_the_fallback(fake, auth):
    fake.replies["*"] = Response(status_code=401, headers={"www-authenticate": "Bearer"})
    error = await failure_of(Http(fake.url, auth=auth))
    assert (type(error), error.attempts) == (Unauthorized, ("streamable_http (auto): HTTP 401",))
    assert isinstance(error.__cause__, AuthorizationRequiredError) == bool(auth)


async def test_a_server_that_dies_of_the_probe_is_greeted_the_old_way():
    script = """if True:
        import json, sys
        for message in map(json.loads, sys.stdin):
            if "id" in message:
                result = {
                    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {},
                                   "serverInfo": {"name": "old", "version": "0"}},
                    "tools/list": {"tools": []},
                }.get(message["method"]) or sys.exit()
                print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
    """
    async with open_mcp(Stdio([sys.executable, "-c", script])) as server:
        assert server.server_info["name"] == "old"


async def test_a_pinned_revision_accepts_no_other(fake):
    async with open_mcp(Http(fake.url, protocol="2025-11-25")):
        assert "server/discover" not in fake.methods
    assert "speaks 2025-11-25" in str(await failure_of(Http(fake.url, protocol="2025-06-18")))
    assert "no such method" in str(await failure_of(Http(fake.url, protocol="2026-07-28")))


async def test_a_missing_program_is_named(tmp_path):
    assert "No such file" in str(await failure_of(Stdio([tmp_path / "nothing"])))


async def test_a_silent_server_times_out(fake):
    fake.replies["*"] = trio.Event()
    error = await failure_of(Http(fake.url, timeout=0.05))
    assert [attempt.partition(": ")[2] for attempt in error.attempts] == ["no answer within 0.05 s"] * 4


@pytest.mark.parametrize("stalled", ["server/discover", "tools/list"])
async def test_cancelling_aborts_the_opening_with_no_further_attempt(fake, stalled):
    scope = trio.CancelScope()
    fake.replies[stalled] = lambda _: scope.cancel() or trio.Event()
    with scope:
        async with open_mcp(fake.url):
            pytest.fail("it opened")
    assert fake.methods.count("server/discover") == 1


async def test_a_connection_whose_first_listing_fails_is_closed(fake):
    del fake.replies["tools/list"]
    with pytest.raises(McpError, match="no such method"):
        async with open_mcp(fake.url):
            pass
    assert fake.methods[-1] == "DELETE"


async def test_what_the_block_raises_comes_out_bare(fake):
    with pytest.raises(KeyError):
        async with open_mcp(fake.url):
            raise KeyError


@pytest.mark.parametrize("last", [None, "", "b"])
async def test_listing_follows_the_cursor_until_it_is_absent_empty_or_unchanged(fake, last):
    following = {None: "a", "a": "b", "b": last}
    fake.replies["tools/list"] = lambda params: {
        "tools": [listed(f"after_{params.get('cursor')}")],
        "nextCursor": following[params.get("cursor")],
    }
    async with open_mcp(fake.url) as server:
        assert [tool.name for tool in server.tools] == ["after_None", "after_a", "after_b"]


async def test_an_endless_list_is_refused(fake, monkeypatch):
    monkeypatch.setattr("terzetto.mcp.connection.MAX_PAGES", 5)
    fake.replies["tools/list"] = lambda params: {"tools": [], "nextCursor": params.get("cursor", "") + "x"}
    with pytest.raises(McpError, match="more than 5 pages"):
        async with open_mcp(fake.url):
            pass


async def test_a_call_that_met_a_forgotten_session_is_sent_on_a_new_one(fake):
    replies = iter([Response(status_code=404), {"content": [{"type": "text", "text": "ok"}]}])
    fake.replies["tools/call"] = lambda _: next(replies)
    async with open_mcp(fake.url) as server:
        (output,) = await outputs_of(server, call("echo"))
    assert (output.content, fake.methods.count("initialize")) == ("ok", 2)


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (Response(status_code=500), "request failed"),
        (None, "no such method"),
        ({"content": 5}, "not follow the protocol"),
    ],
)
async def test_a_call_that_fails_is_an_error_output_and_is_not_repeated(fake, reply, told):
    fake.replies["tools/call"] = reply
    async with open_mcp(fake.url) as server:
        (output,) = await outputs_of(server, call("echo"))
    assert told in output.content
    assert fake.methods.count("tools/call") == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda: Http("npx some-server hunter2"),
        lambda: Http("http://127.0.0.1", auth="hunter2\nx-other: 1"),
        lambda: Http("http://127.0.0.1", auth={"x-key": "hunter2\u200b"}),
        lambda: Http("http://127.0.0.1", auth=""),
        lambda: Http("http://127.0.0.1", transport="websocket"),
        lambda: Http("http://127.0.0.1", protocol="1999"),
        lambda: Stdio("npx some-server --key hunter2"),
    ],
)
def test_a_wrong_endpoint_is_refused_without_quoting_secrets(build):
    with pytest.raises(UsageError) as caught:
        build()
    assert "hunter2" not in str(caught.value)


def test_the_sdk_is_loaded_only_on_use_and_its_absence_says_what_to_install():
    script = "import sys, terzetto; sys.modules.setdefault('mcp', None); import terzetto.mcp"
    assert (
        "terzetto[mcp]"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


async def test_a_key_in_the_path_of_a_url_is_never_shown(fake, caplog):
    fake.replies["*"] = Response(status_code=500)
    for url in (closed_port_url(), fake.url):
        error = await failure_of(endpoint := Http(f"{url}/s/hunter2"))
        assert "hunter2" not in f"{error} {endpoint} {caplog.text}"
