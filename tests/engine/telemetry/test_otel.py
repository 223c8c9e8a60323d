"""With the real OpenTelemetry SDK."""

import contextlib
import json
import threading

import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from terzetto import (
    Agent,
    Call,
    Compaction,
    Context,
    ModelRepair,
    ProviderError,
    TerzettoError,
    open_engine,
    tool,
)
from terzetto.providers import Compatible
from terzetto.telemetry import ModelCallStarted, OpenTelemetry, Recording, Started, ToolCallStarted
from terzetto.testing import HttpError, Reply, ScriptedModel, call, open_server


class Traces:
    def __init__(self):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    def named(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]

    def by_id(self):
        return {span.context.span_id: span for span in self.exporter.get_finished_spans()}

    def tree(self, parent=None):
        spans = [
            it for it in self.exporter.get_finished_spans() if (it.parent and it.parent.span_id) == parent
        ]
        return sorted((span.name, self.tree(span.context.span_id)) for span in spans)


@pytest.fixture
def traces(caplog):
    yield Traces()
    assert not [record for record in caplog.get_records("call") if record.name == "opentelemetry.context"]


@tool
async def look(query: str, api_key: str = "") -> str:
    return "sunny"


async def test_a_run_of_two_levels_is_one_tree_under_the_callers_span(traces):
    @tool
    def query() -> str:
        with traces.span("SELECT"):
            return "rows"

    @tool
    async def delegate(ctx: Context) -> str:
        with traces.span("own work"):
            return (await ctx.run(Agent("nested", name="aide"), "help")).text

    scout = Agent("small", name="scout", tools=[query])
    planner = Agent("big", name="planner", tools=[scout.as_tool(), delegate])
    model = ScriptedModel(
        by_model={"big": [[call("scout", prompt="a"), call("delegate")]], "small": [call("query")]},
        otherwise="done",
    )
    async with open_engine(model, telemetry=[OpenTelemetry(traces.provider)]) as engine:
        with traces.span("request") as request:
            await engine.run(planner, "go")
            assert trace.get_current_span() is request

    scouting = [("chat small", []), ("chat small", []), ("execute_tool query", [("SELECT", [])])]
    planning = [
        *[("chat big", [])] * sum(sent.settings.model == "big" for sent in model.requests),
        ("execute_tool delegate", [("own work", [("invoke_agent aide", [("chat nested", [])])])]),
        ("execute_tool scout", [("invoke_agent scout", scouting)]),
    ]
    assert traces.tree() == [("request", [("invoke_agent planner", planning)])]


async def test_runs_side_by_side_stay_under_their_own_callers(traces):
    async with open_engine(
        ScriptedModel(otherwise="done"), telemetry=[OpenTelemetry(traces.provider)]
    ) as engine:
        runs = []
        for name in "ab":
            with traces.span(name):
                runs.append(await engine.spawn(Agent("m", name=name), "go"))
        for run in runs:
            await run.result()
    assert traces.tree() == [(name, [(f"invoke_agent {name}", [("chat m", [])])]) for name in "ab"]


async def test_spans_and_metrics_follow_the_conventions_and_have_no_content(traces):
    reader = InMemoryMetricReader()
    otel = OpenTelemetry(traces.provider, MeterProvider([reader], shutdown_on_exit=False))
    agent = Agent("m", name="clerk", instructions="PRIVATE", tools=[look], params={"max_output_tokens": 50})
    replies = [HttpError(429, retry_after=0.01), Call("c1", "look", '{"query":"PRIVATE"}'), "PRIVATE"]
    async with (
        open_server(replies) as server,
        open_engine(Compatible(server.url), telemetry=[otel]) as engine,
    ):
        result = await engine.run(agent, "PRIVATE")

    (run,), (refused, asked, _), (looked,) = map(
        traces.named, ["invoke_agent clerk", "chat m", "execute_tool look"]
    )
    assert (refused.status.status_code, refused.attributes["error.type"]) == (trace.StatusCode.ERROR, "429")
    assert asked.kind == trace.SpanKind.CLIENT
    assert dict(asked.attributes).items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "compatible"),
        ("gen_ai.request.model", "m"),
        ("gen_ai.request.max_tokens", 50),
        ("gen_ai.response.finish_reasons", ("tool_calls",)),
        ("gen_ai.conversation.id", result.conversation.id),
    }
    assert dict(looked.attributes).items() >= {("gen_ai.tool.name", "look"), ("gen_ai.tool.call.id", "c1")}
    assert run.attributes["gen_ai.usage.input_tokens"] == result.usage.input_tokens > 0
    assert "PRIVATE" not in "".join(span.to_json() for span in traces.exporter.get_finished_spans())

    (scope,) = [
        it
        for it in reader.get_metrics_data().resource_metrics[0].scope_metrics
        if it.scope.name == "terzetto"
    ]
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    assert sum(point.count for point in points["gen_ai.client.operation.duration"]) == 3
    assert sum(point.sum for point in points["gen_ai.client.token.usage"]) == result.usage.total_tokens


async def test_content_is_redacted_when_it_is_on(traces):
    otel = OpenTelemetry(traces.provider, recording=Recording(inputs=True, outputs=True))
    model = ScriptedModel(call("look", query="Bergen", api_key="hunter2"), "Dry")
    async with open_engine(model, telemetry=[otel]) as engine:
        await engine.run(Agent("m", instructions="Be brief", tools=[look]), "Weather?")
    (looked,), (_, last) = traces.named("execute_tool look"), traces.named("chat m")
    assert json.loads(looked.attributes["gen_ai.tool.call.arguments"]) == {
        "query": "Bergen",
        "api_key": "[redacted]",
    }
    assert json.loads(looked.attributes["gen_ai.tool.call.result"]) == "sunny"
    assert [it["role"] for it in json.loads(last.attributes["gen_ai.input.messages"])] == [
        "user",
        "assistant",
        "tool",
    ]
    assert json.loads(last.attributes["gen_ai.system_instructions"]) == [
        {"type": "text", "content": "Be brief"}
    ]
    assert json.loads(last.attributes["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Dry"}], "finish_reason": "stop"}
    ]
    assert "hunter2" not in last.to_json()


async def test_failed_and_cancelled_runs_end_their_spans(traces):
    model = ScriptedModel(ProviderError("no", status=400), Reply("so", delay=60))
    async with open_engine(model, telemetry=[OpenTelemetry(traces.provider)]) as engine:
        with pytest.raises(ProviderError):
            await engine.run(Agent("m"), "go")
        async with engine.open_run(Agent("m"), "go") as run:
            await anext(run.text())
    failed, cancelled = traces.named("invoke_agent agent")
    assert (failed.status.is_ok, failed.attributes["error.type"]) == (False, "ProviderError")
    assert (cancelled.status.is_ok, cancelled.attributes["terzetto.status"]) == (True, "cancelled")
    assert len(traces.named("chat m")) == 2


async def test_an_exporter_that_blocks_and_then_fails_does_not_hold_up_the_run(traces):
    entered, released, tried = threading.Event(), threading.Event(), []

    def export(spans):
        entered.set()
        tried.append(released.wait(20))
        raise OSError

    async def once_it_is_stuck(request):
        await trio.to_thread.run_sync(entered.wait)
        return "done"

    traces.exporter.export = export
    model = ScriptedModel(call("look", query="a"), once_it_is_stuck)
    async with open_engine(model, telemetry=[OpenTelemetry(traces.provider)]) as engine:
        assert (await engine.run(Agent("m", tools=[look]), "go")).text == "done"
        released.set()
    assert tried == [True] * 4


@tool(timeout=1.5)
async def nap(seconds: int) -> str:
    await trio.sleep(seconds)
    return "z" * 500


@tool(lifecycle="background")
async def errand() -> str:
    await trio.sleep(3)
    return "back"


@tool(require_approval=True)
async def pay() -> str:
    return "paid"


CALLS = [
    *(call("nap", seconds=each) for each in (0, 1, 2, "broken")),
    *(call("errand"), call("pay"), call("unknown"), call("child", prompt="a")),
]
STEPS = st.one_of(
    st.builds(
        lambda calls, delay: Reply(*calls, delay=delay),
        st.lists(st.sampled_from(CALLS), min_size=1, max_size=4),
        st.integers(0, 1),
    ),
    st.builds(ProviderError, st.just("no"), failure=st.sampled_from(["transient", "permanent"])),
)


@given(steps=st.lists(STEPS, max_size=8), cancel_at=st.floats(0, 12), schedule=st.random_module())
def test_however_a_run_goes_every_span_ends_inside_its_parent(steps, cancel_at, schedule):
    traces, started = Traces(), []
    features = {"repair": ModelRepair("aside"), "compaction": Compaction(400, model="aside")}
    child = Agent("m", name="child", tools=[nap, errand, pay], **features)
    root = Agent("m", tools=[nap, errand, pay, child.as_tool()], **features)
    model = ScriptedModel(by_model={"m": steps}, otherwise=Reply('{"seconds": 0}', delay=1))

    class Watched(OpenTelemetry):
        def in_place(self, invocation, record):
            if isinstance(record, Started | ModelCallStarted | ToolCallStarted):
                started.append(record)
            super().in_place(invocation, record)

    async def main():
        otel = Watched(traces.provider, recording=Recording(inputs=True, outputs=True))
        otel.flush_timeout = float("inf")  # The mock clock would not wait for a thread.
        async with open_engine(model, telemetry=[otel]) as engine:
            with trio.move_on_at(cancel_at), contextlib.suppress(TerzettoError):
                await engine.run(root, "go")
            assert trace.get_current_span() is trace.INVALID_SPAN

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    spans = traces.by_id()
    assert len(spans) == len(started)
    assert sum(span.name.startswith("chat") for span in spans.values()) == len(model.requests)
    for span in spans.values():
        if parent := span.parent and spans[span.parent.span_id]:
            assert parent.start_time <= span.start_time <= span.end_time <= parent.end_time
            is_agent = span.name.startswith("invoke_agent")
            assert parent.name.startswith("execute_tool" if is_agent else "invoke_agent")
