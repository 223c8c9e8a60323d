"""Against npm's server-everything and a server on the Python SDK, over every transport."""

import json
import os
import signal

import pytest
import trio
from mcp_types import CreateMessageResult, TextContent

from terzetto import Agent, Image, Message, Text, events, open_engine
from terzetto.mcp import Http, Offer, Stdio, keep_open, open_mcp
from terzetto.testing import ScriptedModel, call
from tests.engine.mcp.servers import node, outputs_of, python_stdio


@pytest.fixture(params=["stdio", "streamableHttp", "sse"])
async def everything(request, processes):
    return Stdio(node("stdio")) if request.param == "stdio" else (await processes[request.param].start()).url


@pytest.fixture
async def python_url(processes):
    return (await processes["python"].start()).url


async def until(condition):
    with trio.fail_after(20):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.01)


async def first(view, kind):
    async for event in view:
        if isinstance(event, kind):
            return event


async def test_server_everything_is_listed_called_and_read(everything):
    async def fill_in(message, schema):
        assert "name" in schema["properties"]
        return {"name": "Ada"}

    async with open_mcp(everything, Offer(prefix="e_"), on_elicitation=fill_in) as server:
        await until(lambda: "e_trigger-elicitation-request" in [tool.name for tool in server.tools])
        total, weather, image, asked, resources, read = await outputs_of(
            server,
            call("e_get-sum", a=2, b=3),
            call("e_get-structured-content", location="Chicago"),
            call("e_get-tiny-image"),
            call("e_trigger-elicitation-request"),
            call("e_list_resources"),
            call("e_read_resource", uri="demo://resource/dynamic/text/1"),
        )
    assert server.server_info["name"] == "mcp-servers/everything"
    assert total.content == "The sum of 2 and 3 is 5."
    assert json.loads(weather.content).keys() == {"temperature", "conditions", "humidity"}
    assert [type(part) for part in image.content] == [Text, Image, Text]
    assert image.content[1].url.startswith("data:image/png;base64,iVBOR")
    assert "Ada" in asked.content
    listing = json.loads(resources.content)
    assert {"uri", "name"} <= listing["resources"][0].keys()
    assert {"uriTemplate", "name"} <= listing["resourceTemplates"][0].keys()
    assert json.loads(read.content)["contents"][0]["text"].startswith("Resource 1")


@pytest.mark.parametrize("how", ["stdio", "http", "http legacy", "http 2026-07-28"])
async def test_a_python_server_is_listed_called_and_cancelled(how, python_url, tmp_path):
    async def fill_in(message, schema):
        return {"name": message}

    endpoint = python_stdio() if how == "stdio" else Http(python_url, protocol=how[5:] or None)
    diary = tmp_path / "diary"
    async with open_mcp(
        endpoint, Offer(options={"hang": {"timeout": 0.5}}), on_elicitation=fill_in
    ) as server:
        total, refusal, greeting, big, note, hung = await outputs_of(
            server,
            call("add", a=2, b=3),
            call("refuse"),
            call("greet"),
            call("screenshot", size=1_500_000),
            call("read_resource", uri="note://hello"),
            call("hang", diary=str(diary)),
        )
        await until(lambda: diary.read_text() == "started\ncancelled\n")
        assert [prompt["name"] for prompt in await server.prompts()] == ["review"]
        assert await server.prompt("review", code="this") == [Message("user", "Review this")]
    assert server.server_info["version"] == "1.2"
    assert json.loads(total.content) == {"total": 5}
    assert refusal.is_error
    assert "no such order" in refusal.content
    assert greeting.content == "Hello, Who are you?"
    assert len(big.content[0].url) > 2_000_000
    assert json.loads(note.content) == {
        "contents": [{"uri": "note://hello", "text": "Hello", "mimeType": "text/plain"}]
    }
    assert "tool_timeout" in hung.content


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
async def test_cancelling_a_run_cancels_its_call_on_the_server(protocol, python_url, tmp_path):
    diary = tmp_path / "diary"
    model = ScriptedModel(call("hang", diary=str(diary)))
    async with open_mcp(Http(python_url, protocol=protocol)) as server, open_engine(model) as engine:
        async with engine.open_run(Agent("m", tools=[server]), "go") as run:
            await first(run.events(), events.CallProgress)
        await until(lambda: diary.read_text() == "started\ncancelled\n")


@pytest.mark.parametrize("progress", [True, False])
async def test_progress_comes_in_order_before_the_result(progress, python_url):
    model = ScriptedModel(call("count", to=50), "done")
    async with (
        open_mcp(python_url, Offer(progress=progress)) as server,
        open_engine(model) as engine,
        engine.open_run(Agent("m", tools=[server]), "go") as run,
    ):
        kinds = (events.CallStarted, events.CallProgress, events.CallEnded)
        started, *steps, ended = [event async for event in run.events() if isinstance(event, kinds)]
    assert (started.source, ended.value) == ("mcp", "counted")
    expected = [
        {"type": "progress", "progress": n, "total": 50, "message": f"step {n}"} for n in range(1, 51)
    ]
    assert [step.value for step in steps] == (expected if progress else [])


async def raises(message, schema):
    raise RuntimeError("hunter2")


async def nests(message, schema):
    return {"name": {"first": "Ada"}}


def cancels(message, schema):
    return "cancel"


@pytest.mark.parametrize("protocol", ["auto", "legacy"])
@pytest.mark.parametrize(
    ("handler", "action"), [(None, "decline"), (cancels, "cancel"), (raises, "cancel"), (nests, "cancel")]
)
async def test_a_question_that_gets_no_answer_is_refused(protocol, handler, action, python_url, caplog):
    async with open_mcp(Http(python_url, protocol=protocol), on_elicitation=handler) as server:
        (output,) = await outputs_of(server, call("greet"))
    assert action in output.content
    assert "hunter2" not in output.content
    assert ("on_elicitation" in caplog.text) == (handler in (raises, nests))


@pytest.mark.parametrize("follows", [True, False])
async def test_a_run_in_progress_gets_the_tools_that_the_server_adds(follows, python_url):
    name, heard, unheard = f"trick_{follows}", [], []

    async def after_the_news(request):
        with trio.move_on_after(20 if follows else 0.2):
            await until(lambda: heard)
        return call("pid")

    model = ScriptedModel(call("learn", name=name), after_the_news, call(name), "done")
    async with open_mcp(python_url, Offer(follow_changes=follows)) as server, open_engine(model) as engine:
        server.on_tools_changed(lambda tools: 1 / 0)
        server.on_tools_changed(heard.append)
        server.on_tools_changed(unheard.append)()
        await engine.run(Agent("m", tools=[server]), "go")
    assert (model.requests[-1].items[-1].content == "new trick") == follows
    assert (heard, unheard) == ([server.tools] if follows else [], [])


async def kill_in_mid_call(server, slow_call, kill):
    model = ScriptedModel(slow_call, "sorry")
    async with open_engine(model) as engine, engine.open_run(Agent("m", tools=[server]), "go") as run:
        await first(run.events(), events.CallProgress)
        kill()
        with trio.fail_after(10):
            assert (await run.result()).text == "sorry"
    output = model.requests[-1].items[-1]
    assert output.is_error
    assert "may or may not have taken effect" in output.content


async def test_a_child_process_that_is_killed_is_started_again(tmp_path):
    diary = tmp_path / "diary"
    async with open_mcp(python_stdio()) as server:
        (old,) = await outputs_of(server, call("pid"))
        await kill_in_mid_call(
            server, call("hang", diary=str(diary)), lambda: os.kill(int(old.content), signal.SIGKILL)
        )
        (new,) = await outputs_of(server, call("pid"))
    assert diary.read_text() == "started\n"
    assert new.content != old.content
    with pytest.raises(ProcessLookupError):
        os.kill(int(new.content), 0)


async def test_a_child_process_that_dies_while_idle_costs_no_call(tmp_path):
    noted = tmp_path / "pid"
    async with open_mcp(Stdio(["sh", "-c", 'echo $$ > "$0"; exec "$@"', noted, *node("stdio")])) as server:
        pid = int(noted.read_text())
        os.kill(pid, signal.SIGKILL)
        await until(lambda: not server._connection.is_live)
        (output,) = await outputs_of(server, call("echo", message="back"))
    assert output.content == "Echo: back"


@pytest.mark.parametrize("kind", ["python", "streamableHttp", "sse"])
async def test_an_http_server_that_is_killed_is_used_again_once_it_is_back(kind, processes, tmp_path):
    process = await processes[kind].start()
    slow, quick = call("trigger-long-running-operation", duration=60, steps=600), call("get-sum", a=1, b=1)
    if kind == "python":
        slow, quick = call("hang", diary=str(tmp_path / "diary")), call("add", a=1, b=1)
    async with open_mcp(process.url) as server, open_mcp(process.url) as idle:
        await kill_in_mid_call(server, slow, process.kill)
        (down,) = await outputs_of(server, quick)
        await process.start()
        back = [*await outputs_of(server, quick), *await outputs_of(idle, quick)]
    assert "could not connect" in down.content
    assert [output.is_error for output in back] == [False, False]


async def test_servers_close_in_any_order(python_url, processes, nursery):
    other = await processes["streamableHttp"].start()
    async with open_mcp(python_url) as a:
        b = await nursery.start(keep_open, open_mcp(other.url))
        await a.aclose()
        (closed,) = await outputs_of(a, call("add", a=1, b=1))
    (alive,) = await outputs_of(b, call("echo", message="hi"))
    await b.aclose()
    assert "has been closed" in closed.content
    assert alive.content == "Echo: hi"
    await until(lambda: not nursery.child_tasks)


async def test_closing_ends_the_calls_in_flight(python_url, tmp_path, nursery):
    async with open_mcp(python_url) as server:
        await kill_in_mid_call(
            server, call("hang", diary=str(tmp_path / "diary")), lambda: nursery.start_soon(server.aclose)
        )


async def test_the_sdks_own_options_reach_it():
    async def sample(context, params):
        return CreateMessageResult(role="assistant", content=TextContent(text="sampled"), model="m")

    async with open_mcp(Stdio(node("stdio"), client_options={"sampling_callback": sample})) as server:
        await until(lambda: "trigger-sampling-request" in [tool.name for tool in server.tools])
        (output,) = await outputs_of(server, call("trigger-sampling-request", prompt="hi"))
    assert "sampled" in output.content
