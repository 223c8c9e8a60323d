"""What an agent or an engine can be given, and what can be done to a run. The model is in process."""

import json
import sys
from functools import partial
from pathlib import Path

import attrs
import trio

from terzetto import (
    Assignment,
    Compaction,
    Hooks,
    LoopDetection,
    LoopGuard,
    ToolSet,
    events,
    open_engine,
    subagent,
    tool,
)
from terzetto.hooks import PostToolUse, PreToolUse
from terzetto.providers import Compatible
from terzetto.testing import Reply, ScriptedModel, call

from .meter import Feature
from .model import ANSWER, add, agent, check_sums, history, in_process, many_tools, outputs


async def measured(meter, agent, input, model=None, **engine_options):
    async with open_engine(model or in_process(), **engine_options) as engine:
        with meter:
            return await engine.run(agent, input)


async def rounds(options, meter, size):
    check_sums(await measured(meter, agent(**options), f"{size} rounds of 1 add"), size)


async def calls(options, meter, size):
    check_sums(await measured(meter, agent(**options), f"1 rounds of {size} add"), size)


async def hooks(meter, size):
    seen, hooks = [], Hooks()
    hooks.on(PreToolUse, seen.append)
    hooks.on(PostToolUse, seen.append)
    await rounds({"hooks": hooks}, meter, size)
    assert len(seen) == 2 * size


async def telemetry(prompt, meter, size):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from terzetto.telemetry import OpenTelemetry

    traces, spans = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    traces.add_span_processor(SimpleSpanProcessor(spans))
    with meter:
        async with open_engine(in_process(), telemetry=[OpenTelemetry(traces)]) as engine:
            await engine.run(agent(), prompt.format(size))
    assert len(spans.get_finished_spans()) > size


async def sync_tools(meter, size):
    def add(a: int, b: int) -> int:
        return a + b

    check_sums(await measured(meter, agent(tool(add)), f"1 rounds of {size} add"), size)


def open_sums(tools):
    from terzetto.mcp import Stdio, open_mcp

    return open_mcp(Stdio([sys.executable, "-S", str(Path(__file__).with_name("mcp_server.py")), str(tools)]))


async def mcp_open(meter, size):
    opening = open_sums(size)
    with meter:
        async with opening as server, open_engine(in_process()) as engine:
            check_sums(await engine.run(agent(server), "1 rounds of 1 add"), 1)


async def mcp_calls(meter, size):
    async with open_sums(1) as server:
        check_sums(await measured(meter, agent(server), f"1 rounds of {size} add"), size)


@attrs.frozen
class Record:
    id: int
    name: str


@attrs.frozen
class Table:
    records: list[Record]


async def typed_output(meter, size):
    result = await measured(meter, agent(output=Table), f"{size} records", Compatible(meter.rig.url))
    assert len(result.output.records) == size


def defining_tools(meter, size):
    """Programs do this as they are imported, so it is no step of a task."""
    with meter:
        assert len(agent(*many_tools(size)).tools) == size


async def tool_set(meter, size):
    tools = many_tools(size)
    changing = ToolSet(tools).activate_when([it.name for it in tools[1:]], lambda turn: turn.number % 2)
    check_sums(await measured(meter, agent(changing), "10 rounds of 1 add", Compatible(meter.rig.url)), 10)


async def tasks(meter, size):
    """Each call becomes a task, which the model checks on before any may end."""
    checked = trio.Event()

    @tool(lifecycle="background", grace=0)
    async def slow(n: int) -> str:
        await checked.wait()
        return f"sum {n}"

    def check_each(request):
        return [
            call("task", action="check", task_id=json.loads(it.content)["task_id"])
            for it in request.items[-size:]
        ]

    def release(request):
        checked.set()
        return call("task", action="wait")

    model = ScriptedModel([call("slow", n=n) for n in range(size)], check_each, release, otherwise=ANSWER)
    result = await measured(meter, agent(slow), "Hello", model)
    assert sum(getattr(item, "text", "").count("sum ") for item in result.conversation.items) >= size


def delegator():
    child = agent(name="child")

    @subagent(lifecycle="sync")
    def delegate(a: int, b: int) -> Assignment[str]:
        return Assignment(child, "1 rounds of 1 add")

    return agent(delegate)


async def subagents(meter, size):
    assert outputs(await measured(meter, delegator(), f"1 rounds of {size} delegate")) == [ANSWER] * size


async def pendings(meter, size):
    careful = agent(tool(add, require_approval=True))
    async with open_engine(in_process()) as engine:
        with meter:
            paused = await engine.run(careful, f"1 rounds of {size} add")
            answers = [pending.approve() for pending in paused.pending]
            result = await engine.run(careful, conversation=paused.conversation, answers=answers)
    check_sums(result, size)


async def live_pendings(meter, size):
    careful = agent(tool(add, require_approval=True))
    async with open_engine(in_process()) as engine:
        with meter:
            async with engine.open_run(careful, f"1 rounds of {size} add", on_pending="wait") as run:
                async for event in run.events():
                    if isinstance(event, events.PendingOpened):
                        await run.answer(event.pending.approve())
    check_sums(await run.result(), size)


async def steering(meter, size):
    async def steer_first(request):
        for number in range(size):
            await run.steer(f"Also {number}.", key=str(number))
        return ANSWER

    async with open_engine(ScriptedModel(steer_first, ANSWER)) as engine:
        with meter:
            async with engine.open_run(agent(), "Hello") as run:
                assert len((await run.result()).conversation.items) == size + 3


async def compaction(meter, size):
    model, compacting = ScriptedModel(otherwise=ANSWER), agent(compaction=Compaction(size * 10 + 200))
    async with open_engine(ScriptedModel(Reply(ANSWER, usage=None))) as engine:
        long = (await engine.run(agent(), history(size + 20))).conversation
    async with open_engine(model) as engine:
        with meter:
            await engine.run(compacting, "Go on.", conversation=long)
    assert len(model.requests[-1].items) < size + 20


_STRICT = {"loop_detection": LoopDetection.strict()}
_GUARDED = {"loop_guard": partial(LoopGuard, max_calls=10**6, max_duration=0)}

FEATURES = [
    Feature("rounds, with no option", "round", 50, partial(rounds, {})),
    Feature("strict loop detection: rounds", "round", 50, partial(rounds, _STRICT)),
    Feature("strict loop detection: one round", "call", 50, partial(calls, _STRICT)),
    Feature("loop guard", "round", 50, partial(rounds, _GUARDED)),
    Feature("hooks", "round", 50, hooks),
    Feature("OpenTelemetry: rounds", "round", 30, partial(telemetry, "{} rounds of 1 add")),
    Feature("OpenTelemetry: one round", "call", 50, partial(telemetry, "1 rounds of {} add")),
    Feature("sync tools", "call", 50, sync_tools),
    Feature("MCP: opening", "tool", 30, mcp_open),
    Feature("MCP: calls", "call", 20, mcp_calls),
    Feature("typed output", "record", 500, typed_output),
    Feature("defining tools", "tool", 50, defining_tools),
    Feature("tool set, over 10 rounds", "tool", 50, tool_set),
    Feature("background tasks and the task tool", "task", 50, tasks),
    Feature("subagents", "subagent", 50, subagents),
    Feature("pendings: pause and resume", "pending", 100, pendings),
    Feature("pendings: answered live, one by one", "pending", 100, live_pendings),
    Feature("steering", "message", 100, steering),
    Feature("compaction", "item", 500, compaction),
]
