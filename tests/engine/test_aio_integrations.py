"""MCP and telemetry behind the facades, where our own coroutines need trio and the user's need asyncio."""

import asyncio

import pytest
import trio
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import terzetto
from terzetto import Agent, UsageError, aio, blocking, tool
from terzetto.events import CallProgress
from terzetto.mcp import MemoryCache, open_mcp
from terzetto.telemetry import Finished, Integration, OpenTelemetry, Started
from terzetto.testing import ScriptedModel, call
from tests.engine.loops import on_asyncio
from tests.engine.mcp.servers import python_stdio
from tests.scenes import collect, outputs


class CacheOnAsyncio(dict):
    async def get(self, key):
        return await asyncio.sleep(0, super().get(key))

    async def set(self, key, snapshot):
        self[key] = await asyncio.sleep(0, snapshot)


@on_asyncio
async def test_mcp_tools_report_progress_and_ask_questions_on_the_callers_loop():
    async def answer(message, schema):
        return await asyncio.sleep(0, {"name": "Ada"})

    cache, model = CacheOnAsyncio(), ScriptedModel(call("count", to=2), call("greet"), "Done.")
    async with (
        aio.open_engine(model) as engine,
        engine.bridge.aenter(open_mcp(python_stdio(), on_elicitation=answer, cache=cache)) as server,
        engine.open_run(Agent("m", tools=[server]), "go") as run,
    ):
        events = await collect(run.events())
        assert await engine.bridge.acall(server.refresh) == server.tools

    assert outputs(run.conversation.items) == ["counted", "Hello, Ada"]
    assert [event.value["progress"] for event in events if isinstance(event, CallProgress)] == [1, 2]
    assert len(cache) == 1


def test_cancelling_an_asyncio_caller_cancels_its_call_on_the_mcp_server(tmp_path):
    diary = tmp_path / "diary"

    async def until_written(word):
        while not (diary.exists() and word in diary.read_text()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    async def main():
        async with (
            aio.open_engine(ScriptedModel(call("hang", diary=str(diary)))) as engine,
            engine.bridge.aenter(open_mcp(python_stdio(), cache=MemoryCache())) as server,
            asyncio.timeout(30),
        ):
            caller = asyncio.create_task(engine.run(Agent("m", tools=[server]), "go"))
            await until_written("started")
            caller.cancel()
            await until_written("cancelled")
            assert (await asyncio.wait([caller]))[0].pop().cancelled()

    asyncio.run(main())


def test_an_mcp_server_serves_a_blocking_engine_and_refuses_any_other_thread():
    with (
        blocking.open_engine(ScriptedModel(call("count", to=1), "Done.")) as engine,
        engine.bridge.enter(open_mcp(python_stdio())) as server,
    ):
        assert outputs(engine.run(Agent("m", tools=[server]), "go").conversation.items) == ["counted"]
        with pytest.raises(UsageError, match=r"engine\.bridge"):
            asyncio.run(server.refresh())
        with pytest.raises(UsageError, match=r"engine\.bridge"):
            trio.run(server.prompts)


@on_asyncio
async def test_what_needs_trio_says_what_to_use_instead():
    with pytest.raises(UsageError, match=r"terzetto\.aio\.open_engine"):
        async with terzetto.open_engine(ScriptedModel()):
            pass
    with pytest.raises(UsageError, match=r"engine\.bridge\.aenter"):
        async with open_mcp(python_stdio()):
            pass


class Extended(OpenTelemetry):
    async def on_event(self, invocation, record):
        await asyncio.sleep(0)
        await super().on_event(invocation, record)


@pytest.mark.parametrize("integration", [OpenTelemetry, Extended])
def test_spans_make_one_tree_from_the_callers_to_those_of_its_tools(integration):
    traces, exporter = TracerProvider(), InMemorySpanExporter()
    traces.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = traces.get_tracer("app")

    @tool
    async def query() -> str:
        """Ask the database."""
        with tracer.start_as_current_span("SELECT"):
            return await asyncio.sleep(0, "rows")

    async def main():
        model = ScriptedModel(call("query"), "Done.")
        async with aio.open_engine(model, telemetry=[integration(traces)]) as engine:
            with tracer.start_as_current_span("request"):
                await engine.run(Agent("m", name="clerk", tools=[query]), "go")

    asyncio.run(main())

    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert {span.name: span.parent and names[span.parent.span_id] for span in spans} == {
        "request": None,
        "invoke_agent clerk": "request",
        "chat m": "invoke_agent clerk",
        "execute_tool query": "invoke_agent clerk",
        "SELECT": "execute_tool query",
    }


@on_asyncio
async def test_an_integration_runs_on_the_callers_loop_and_is_flushed_when_the_engine_closes():
    told = []

    class Slow(Integration):
        async def on_event(self, invocation, record):
            told.append(await asyncio.sleep(0.01, type(record)))

    async with aio.open_engine(ScriptedModel("Hello."), telemetry=[Slow()]) as engine:
        await engine.run(Agent("m"), "Hi")

    assert (told[0], told[-1]) == (Started, Finished)
