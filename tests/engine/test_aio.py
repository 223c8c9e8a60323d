import asyncio
import contextlib
import contextvars

import pytest
import trio

from terzetto import Agent, Assignment, Context, aio, subagent, tool
from terzetto.events import CallProgress, Custom, PendingOpened, TaskStarted
from terzetto.stores import MemoryStore
from terzetto.testing import Reply, ScriptedModel, call
from tests.engine.loops import on_asyncio
from tests.scenes import collect, errors, outputs

user = contextvars.ContextVar("user")


@on_asyncio
async def test_every_kind_of_coroutine_runs_on_the_callers_loop_with_its_contextvars():
    loop, seen = asyncio.get_running_loop(), set()

    async def note(what):
        await asyncio.sleep(0)
        assert asyncio.get_running_loop() is loop
        seen.add((what, user.get()))

    async def guard():
        await note("validate")

    async def instructions(turn):
        await note("instructions")

    async def stop(steps):
        await note("stop")

    async def needs_approval(name, arguments, ctx):
        await note("approval")
        return False

    @tool(validate=guard)
    async def plain() -> str:
        """A coroutine."""
        await note("body")
        return "plain"

    @subagent(lifecycle="sync")
    async def helper():
        """A subagent."""
        await note("assignment")
        return Assignment(Agent("child"), "go")

    agent = Agent(
        "m", instructions=instructions, tools=[plain, helper], stop_when=stop, require_approval=needs_approval
    )
    model = ScriptedModel([call("plain"), call("helper")], "Done.", by_model={"child": ["helped"]})
    async with aio.open_engine(model) as engine:
        user.set("ada")
        result = await engine.run(agent, "go")

    assert outputs(result.conversation.items) == ["plain", "helped"]
    assert seen == {
        (what, "ada") for what in ["validate", "instructions", "stop", "approval", "body", "assignment"]
    }


@on_asyncio
async def test_a_generator_tool_stays_in_one_task_and_can_use_all_of_its_ctx():
    @tool
    async def work(ctx: Context):
        """Do a few things."""
        async with asyncio.timeout(5):
            ctx.set_shared(step=1)
            ctx.emit("step", ctx.shared["step"])
            yield "begun"
            yield (await ctx.run(Agent("child"), "go")).text

    model = ScriptedModel(call("work"), "Done.", by_model={"child": ["helped"]})
    async with aio.open_engine(model) as engine, engine.open_run(Agent("m", tools=[work]), "go") as run:
        events = await collect(run.events())

    assert [event.value for event in events if isinstance(event, Custom | CallProgress)] == [
        1,
        "begun",
        "helped",
    ]
    assert run.conversation.shared == {"step": 1}


@on_asyncio
async def test_a_background_tool_receives_messages():
    @tool(lifecycle="background", grace=0)
    async def listen(ctx: Context) -> str:
        """Wait for a word."""
        return await ctx.receive()

    model = ScriptedModel(call("listen"), otherwise="ok")
    async with aio.open_engine(model) as engine, engine.open_run(Agent("m", tools=[listen]), "go") as run:
        async for event in run.events():
            if isinstance(event, TaskStarted):
                assert await run.send_to_task(event.task_id, "plover")

    assert "plover" in model.requests[-1].items[-1].text


@on_asyncio
async def test_cancelling_the_caller_cancels_its_tool_and_waits_for_it():
    started, cleaned = asyncio.Event(), []

    @tool
    async def hang() -> str:
        """Never end."""
        try:
            started.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    async with aio.open_engine(ScriptedModel(call("hang")), store=MemoryStore()) as engine:
        caller = asyncio.create_task(engine.run(Agent("m", tools=[hang]), "go", conversation="c"))
        await started.wait()
        caller.cancel()
        with pytest.raises(asyncio.CancelledError):
            await caller

        assert cleaned
        assert len(errors((await engine.load("c")).items)) == 1


@on_asyncio
async def test_a_tool_that_times_out_or_is_cancelled_on_its_loop_fails_alone():
    @tool(timeout=0.02)
    async def slow() -> str:
        """Take too long."""
        await asyncio.sleep(60)

    @tool
    async def dropped() -> str:
        """Wait for something that is cancelled."""
        raise asyncio.CancelledError

    async with aio.open_engine(ScriptedModel([call("slow"), call("dropped")], "Oh well.")) as engine:
        result = await engine.run(Agent("m", tools=[slow, dropped]), "go")

    assert result.text == "Oh well."
    assert len(errors(result.conversation.items)) == 2


@on_asyncio
async def test_a_read_that_times_out_loses_no_text():
    async def slowly(request):
        await trio.sleep(0.05)
        return "one two three"

    pieces = []
    async with aio.open_engine(ScriptedModel(slowly)) as engine, engine.open_run(Agent("m"), "go") as run:
        text = run.text()
        while len(pieces) < 3:
            with contextlib.suppress(TimeoutError):
                pieces.append(await asyncio.wait_for(anext(text), 0.001))

    assert pieces == ["one", " two", " three"]


@on_asyncio
async def test_a_live_run_is_answered_and_then_cancelled():
    @tool(require_approval=True)
    async def pay() -> str:
        """Pay."""
        return "paid"

    model = ScriptedModel(call("pay"), Reply("Paid", delay=60))
    async with aio.open_engine(model) as engine:
        run = await engine.spawn(Agent("m", tools=[pay]), "go", on_pending="wait")
        async for event in run.events():
            if isinstance(event, PendingOpened):
                await run.answer(event.pending.approve())
            elif getattr(event, "text", "") == "Paid":
                run.cancel()
        result = await run.result()

    assert (result.status, outputs(result.conversation.items)) == ("cancelled", ["paid"])


@on_asyncio
async def test_a_batch_reads_async_inputs_on_the_callers_loop():
    async def inputs():
        for word in "ab":
            await asyncio.sleep(0)
            yield word

    model = ScriptedModel(otherwise=lambda request: request.items[0].text.upper())
    async with aio.open_engine(model) as engine, engine.map(Agent("m"), inputs()) as batch:
        assert sorted([item.result.text async for item in batch]) == ["A", "B"]


@on_asyncio
async def test_leaving_the_engine_stops_the_tools_of_spawned_runs():
    started = asyncio.Event()

    @tool
    async def hang() -> str:
        """Never end."""
        started.set()
        await asyncio.Event().wait()

    async with aio.open_engine(ScriptedModel(call("hang"))) as engine:
        run = await engine.spawn(Agent("m", tools=[hang]), "go")
        await started.wait()

    assert run.done
    assert asyncio.all_tasks() == {asyncio.current_task()}


@on_asyncio
async def test_a_task_is_read_and_cancelled_through_its_handle():
    @tool(lifecycle="background", grace=0)
    async def wait(ctx: Context) -> None:
        await asyncio.Event().wait()

    async with aio.open_engine(ScriptedModel(call("wait"), otherwise="Done.")) as engine:
        run = await engine.spawn(Agent("m", tools=[wait]), "Go")
        async with run.backpressure() as events:
            while not isinstance(started := await anext(events), TaskStarted):
                pass
        task = run.task(started.task_id)
        assert await task.send("hello")
        assert await task.cancel()
        await run.result()
        assert task.info.status == "cancelled"
