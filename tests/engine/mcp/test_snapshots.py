import json
import re

import httpx2
import pytest
from starlette.responses import Response

from terzetto import UsageError
from terzetto.mcp import CacheError, CacheWriteError, Http, MemoryCache, Offer, StaleSnapshot, open_mcp
from terzetto.testing import call
from tests.engine.mcp.servers import listed, outputs_of


async def snapshot_of(endpoint, *offer, credentials=False, **options):
    async with open_mcp(endpoint, *offer, **options) as server:
        return json.loads(json.dumps(server.snapshot(credentials=credentials)))


class Broken(MemoryCache):
    async def get(self, key):
        raise OSError

    async def set(self, key, snapshot):
        raise OSError


async def test_a_snapshot_has_every_tool_as_the_server_sent_it_and_no_secret(fake):
    fake.tools = [
        listed("b", annotations={"destructiveHint": True}, _meta={"openrouter/loopKey": ["q"]}),
        listed("a"),
    ]
    snapshot = await snapshot_of(
        Http(f"{fake.url}?key=hunter2", auth="t0ken"), Offer(prefix="x_", exclude=["a"])
    )
    assert snapshot.pop("cached_at") > 0
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+ [0-9a-f]{16}", snapshot.pop("server"))
    assert snapshot == {
        "version": 1,
        "transport": "streamable_http",
        "server_info": {"name": "fake", "version": "1"},
        "tools": fake.tools,
    }


async def test_a_snapshot_spares_the_listing_and_keeps_its_date(fake):
    fake.tools = [listed("echo", outputSchema={"type": "object"})]
    fake.replies["tools/call"] = {"content": [], "structuredContent": {"n": 1}}
    snapshot = await snapshot_of(fake.url)
    async with open_mcp(fake.url, Offer(prefix="x_"), snapshot=snapshot, max_age=60) as server:
        (output,) = await outputs_of(server, call("x_echo"))
    assert output.content == '{"n":1}'
    assert server.snapshot() == snapshot
    assert fake.methods.count("tools/list") == 1


async def test_credentials_are_kept_on_request_and_the_callers_own_beat_them(fake):
    snapshot = await snapshot_of(Http(fake.url, auth="stored"), credentials=True)
    for endpoint, sent in [(fake.url, "Bearer stored"), (Http(fake.url, auth="mine"), "Bearer mine")]:
        await snapshot_of(endpoint, snapshot=snapshot)
        assert fake.headers[-1]["authorization"] == sent


async def test_the_transport_of_a_snapshot_is_tried_first_and_then_the_others(fake):
    snapshot = await snapshot_of(fake.url) | {"transport": "sse"}
    fake.requests.clear()
    await snapshot_of(fake.url, snapshot=snapshot)
    assert fake.methods[:2] == ["GET", "server/discover"]


@pytest.mark.parametrize(
    "change", [{"version": 2}, {"tools": [{}]}, {"cached_at": None}, {"server": "http://127.0.0.1/other"}]
)
async def test_a_malformed_or_foreign_snapshot_is_refused(fake, change):
    snapshot = await snapshot_of(fake.url) | change
    with pytest.raises(CacheError):
        await snapshot_of(fake.url, snapshot=snapshot)


async def test_a_snapshot_of_another_path_is_refused(fake):
    with pytest.raises(CacheError):
        await snapshot_of(f"{fake.url}/other", snapshot=await snapshot_of(fake.url))


async def test_an_old_snapshot_is_listed_afresh_or_refused(fake):
    old = await snapshot_of(fake.url) | {"cached_at": 1}
    fake.tools = [listed("new")]
    assert (await snapshot_of(fake.url, snapshot=old, max_age=60))["tools"] == fake.tools
    fake.replies["tools/list"] = Response(status_code=500)
    with pytest.raises(StaleSnapshot):
        await snapshot_of(fake.url, snapshot=old, max_age=60)
    assert fake.methods[-1] == "DELETE"


async def test_a_cache_never_crosses_credentials(fake):
    cache, written = MemoryCache(), []
    keep = cache.set
    cache.set = lambda *entry: written.append(entry) or keep(*entry)
    endpoints = {
        "nobody": Http(fake.url),
        "ada": Http(fake.url, auth="t0ken-ada"),
        "bob": Http(fake.url, auth={"x-key": "t0ken-bob"}),
        "cy": Http(f"{fake.url}?key=t0ken-cy"),
        "di": Http(fake.url, auth=httpx2.BasicAuth("di", "t0ken"), identity="di"),
    }
    for user, endpoint in [*endpoints.items()] * 2:
        fake.tools = [listed(user)]
        assert (await snapshot_of(endpoint, cache=cache))["tools"] == fake.tools
    assert fake.methods.count("tools/list") == len(written) == len(endpoints)
    assert "t0ken" not in json.dumps(written)


@pytest.mark.parametrize("opaque", [{"auth": httpx2.BasicAuth("a", "b")}, {"client": httpx2.AsyncClient}])
async def test_a_cache_refuses_credentials_that_it_cannot_tell_apart(fake, opaque):
    with pytest.raises(UsageError, match="identity"):
        await snapshot_of(Http(fake.url, **opaque), cache=MemoryCache())


@pytest.mark.parametrize("change", [{"cached_at": 1}, {"tools": None}])
async def test_an_old_or_invalid_entry_is_a_miss(fake, change):
    cache = MemoryCache()
    keep = cache.set
    cache.set = lambda key, snapshot: keep(key, snapshot | change)
    for _ in range(2):
        await snapshot_of(fake.url, cache=cache, max_age=60)
    assert fake.methods.count("tools/list") == 2


async def test_a_broken_cache_fails_only_an_explicit_refresh_which_keeps_the_new_tools(fake):
    async with open_mcp(fake.url, cache=Broken()) as server:
        fake.tools = [listed("new")]
        with pytest.raises(CacheWriteError):
            await server.refresh()
        assert [tool.name for tool in server.tools] == ["new"]
