import json

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import Response

from terzetto import Agent, Conversation, File, Image, Text, Tool, UsageError, open_engine
from terzetto.hooks import PreToolUse, PreToolUseResult
from terzetto.mcp import McpError, Offer, open_mcp
from terzetto.providers import Compatible
from terzetto.testing import ScriptedModel, call, open_server
from tests.engine.mcp.servers import listed, outputs_of

DESTRUCTIVE = {"destructiveHint": True}
PNG = {"type": "image", "data": "eA==", "mimeType": "image/png"}


def text(words):
    return {"type": "text", "text": words}


def blob(name, media_type):
    return {
        "type": "resource",
        "resource": {"uri": f"file:///{name}", "blob": "eA==", "mimeType": media_type},
    }


def names(server):
    return [tool.name for tool in server.tools]


async def test_filters_go_by_the_servers_names_and_the_prefix_by_the_models(fake, caplog):
    fake.tools = [listed(name) for name in ("a", "b", "c", "files/read.all")]
    fake.capabilities["resources"] = {}
    offer = Offer(prefix="x_", include=["a", "b", "files/read.all"], exclude=["b", "typo"])
    async with open_mcp(fake.url, offer) as server:
        assert names(server) == ["x_a", "x_files_read_all", "x_list_resources", "x_read_resource"]
        (output,) = await outputs_of(server, call("x_files_read_all"))
    assert output.content == '"files/read.all"'
    assert "has no tools ['typo']" in caplog.text


@given(prefix=st.text(max_size=70), name=st.text(max_size=140) | st.just("task"))
def test_any_name_becomes_one_that_providers_take(prefix, name):
    shown = Offer(prefix=prefix).name_for(name)
    assert Tool.dynamic(shown, {}, lambda arguments: None).name == shown


async def test_two_tools_of_one_name_are_refused(fake):
    fake.tools = [listed("a.b"), listed("a_b")]
    with pytest.raises(UsageError, match="two tools named 'a_b'"):
        async with open_mcp(fake.url):
            pass


@pytest.mark.parametrize(
    ("annotations", "offer", "rule", "pauses"),
    [
        (DESTRUCTIVE, Offer(), False, True),
        (DESTRUCTIVE, Offer(defaults={"require_approval": lambda: False}), False, True),
        (DESTRUCTIVE, Offer(options={"wipe": {"require_approval": False}}), False, False),
        (DESTRUCTIVE, Offer(guard_destructive=False), False, False),
        (DESTRUCTIVE | {"readOnlyHint": True}, Offer(), False, False),
        ({}, Offer(), False, False),
        ({}, Offer(), True, True),
    ],
)
async def test_a_destructive_tool_waits_for_approval(fake, annotations, offer, rule, pauses):
    fake.tools = [listed("wipe", annotations=annotations)]
    async with (
        open_mcp(fake.url, offer) as server,
        open_engine(ScriptedModel(call("wipe"), "done")) as engine,
    ):
        agent = Agent("m", tools=[server], require_approval=rule)
        result = await engine.run(agent, "go")
        assert (result.status == "paused") == ("tools/call" not in fake.methods) == pauses
        if pauses:
            await engine.run(agent, conversation=result.conversation, answers=[result.pending[0].approve()])
    assert fake.methods.count("tools/call") == 1


@pytest.mark.parametrize(
    ("said", "chosen", "used"),
    [(["q"], None, ["q"]), (["q"], False, False), (False, None, None), ("q", None, None), ([1], None, None)],
)
async def test_a_server_may_name_a_loop_key_but_not_exempt_its_tool(fake, said, chosen, used):
    fake.tools = [listed("search", _meta={"openrouter/loopKey": said})]
    offer = Offer(options={} if chosen is None else {"search": {"loop_key": chosen}})
    async with open_mcp(fake.url, offer) as server:
        assert server.tools[0].loop_key == used


async def test_arguments_and_results_are_checked(fake):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    fake.tools = [listed("f", inputSchema=schema, outputSchema=schema)]
    fake.replies["tools/call"] = {"content": [], "structuredContent": {"n": "many"}}
    async with open_mcp(fake.url) as server:
        refused, misfit = await outputs_of(server, call("f", n="many"), call("f", n=1))
    assert "Invalid arguments" in refused.content
    assert "ran, but its result does not fit" in misfit.content
    assert fake.methods.count("tools/call") == 1


@pytest.mark.parametrize("odd", [{"type": "whatever"}, {"pattern": r"\p{L}"}, {"$ref": "other.json"}])
async def test_only_the_property_that_cannot_be_checked_takes_anything(fake, odd):
    properties = {"odd": odd | {"description": "Odd."}, "n": {"type": "integer"}}
    fake.tools = [listed("f", inputSchema={"type": "object", "properties": properties})]
    async with open_mcp(fake.url) as server:
        outputs = await outputs_of(server, call("f", odd="5", n=1), call("f", odd="5", n="x"))
        assert server.tools[0].spec.definition.parameters["properties"]["odd"] == {"description": "Odd."}
    assert [output.is_error for output in outputs] == [False, True]
    with pytest.raises(McpError, match="'f' cannot be checked"):
        async with open_mcp(fake.url, Offer(on_invalid_schema="raise")):
            pass


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ({"content": [text("a"), text("b")]}, "a\nb"),
        ({"content": [text("a")], "structuredContent": {}}, "{}"),
        ({"content": [text('a\n"b"')], "structuredContent": {"result": 'a\n"b"'}}, 'a\n"b"'),
        ({"content": [text("Done.")], "structuredContent": {"result": "a"}}, '{"result":"a"}'),
        (
            {"content": [text("a"), PNG], "structuredContent": {"a": 1}},
            (Text('{"a":1}'), Image.from_bytes(b"x", "image/png")),
        ),
        (
            {"content": [{"type": "resource", "resource": {"uri": "a://b", "text": "c"}}]},
            "[resource a://b]\nc",
        ),
        ({"content": [{"type": "resource_link", "uri": "a://b", "name": "c"}]}, "[resource c at a://b]"),
        (
            {"content": [blob("a.pdf", "application/pdf")]},
            (File.from_bytes(b"x", "application/pdf", "a.pdf"),),
        ),
        (
            {"content": [blob("a.svg", "image/svg+xml")]},
            (Text("[a.svg (image/svg+xml) cannot be shown to you]"),),
        ),
        ({"content": [text("no")], "isError": True}, '{"error":"no"}'),
        ({"content": [], "isError": True}, '{"error":"The MCP tool failed, and did not say why."}'),
    ],
)
async def test_what_the_model_is_shown(fake, result, shown):
    fake.replies["tools/call"] = result
    async with open_mcp(fake.url) as server:
        (output,) = await outputs_of(server, call("echo"))
    assert (output.content, output.is_error) == (shown, "isError" in result)


async def test_audio_reaches_the_caller_whole(fake):
    fake.replies["tools/call"] = {"content": [{"type": "audio", "data": "eA==", "mimeType": "audio/wav"}]}
    async with open_mcp(fake.url) as server:
        assert await server.tools[0].invoke() == (File.from_bytes(b"x", "audio/wav", "audio"),)


async def test_resources_are_paged_and_templates_are_optional(fake):
    fake.capabilities["resources"] = {}
    fake.replies["resources/list"] = lambda params: {
        "resources": [{"uri": f"a://{params.get('cursor')}", "name": "n", "size": 1}],
        "nextCursor": "2",
    }
    async with open_mcp(fake.url) as server, open_mcp(fake.url, Offer(resources=False)) as without:
        (output,) = await outputs_of(server, call("list_resources"))
    resources = [{"uri": "a://None", "name": "n"}, {"uri": "a://2", "name": "n"}]
    assert json.loads(output.content) == {"resources": resources, "resourceTemplates": []}
    assert names(without) == ["echo"]


async def test_a_listener_that_would_never_be_awaited_is_refused(fake):
    async with open_mcp(fake.url) as server:
        with pytest.raises(UsageError, match="plain function"):
            server.on_tools_changed(trio.sleep)


async def test_hooks_guard_the_tools_too(fake):
    hooks = {PreToolUse: lambda use: PreToolUseResult(block="not today")}
    async with (
        open_mcp(fake.url) as server,
        open_engine(model := ScriptedModel(call("echo"), "done")) as engine,
    ):
        await engine.run(Agent("m", tools=[server], hooks=hooks), "go")
    assert "not today" in model.requests[-1].items[-1].content
    assert "tools/call" not in fake.methods


async def test_a_change_announced_the_old_way_is_followed(fake):
    news = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
    announcement = Response(f"data: {json.dumps(news)}\n\n", media_type="text/event-stream")
    may_announce, changed = trio.Event(), trio.Event()

    async def announce(*asgi):
        await may_announce.wait()
        await announcement(*asgi)

    fake.stream = announce
    async with open_mcp(fake.url) as server:
        server.on_tools_changed(lambda tools: changed.set())
        fake.tools = [listed("new")]
        may_announce.set()
        await changed.wait()
        assert names(server) == ["new"]


async def test_a_failed_refresh_keeps_the_old_tools(fake):
    async with open_mcp(fake.url) as server:
        fake.replies["tools/list"] = Response(status_code=500)
        with pytest.raises(McpError):
            await server.refresh()
        assert names(server) == ["echo"]


async def test_a_reordered_list_changes_no_request_even_across_a_save(fake):
    fake.tools, heard = [listed(name) for name in "bca"], []
    async with open_server(["1", "2", "3"]) as model, open_engine(Compatible(model.url)) as engine:
        async with open_mcp(fake.url) as server:
            server.on_tools_changed(heard.append)
            result = await engine.run(agent := Agent("m", tools=[server]), "one")
            fake.tools.reverse()
            await server.refresh()
            saved = (await engine.run(agent, "two", conversation=result.conversation)).conversation.to_json()
        fake.tools.append(fake.tools.pop(0))
        async with open_mcp(fake.url) as server:
            await engine.run(
                Agent("m", tools=[server]), "three", conversation=Conversation.from_json(saved, trusted=True)
            )
    (offered,) = {json.dumps(request.body["tools"]) for request in model.requests}
    assert (len(json.loads(offered)), len(model.requests), heard) == (3, 3, [])
