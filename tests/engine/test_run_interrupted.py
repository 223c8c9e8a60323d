"""Ctrl-C in a terminal agent: at a question, and before carrying on."""

from contextlib import nullcontext

import pytest
import trio

from terzetto import Agent, Conversation, PromptRejected, UnknownPending, events, open_engine, tool
from terzetto.hooks import Stop, UserPromptSubmit, UserPromptSubmitResult
from terzetto.protocol import notices
from terzetto.stores import MemoryStore
from terzetto.testing import Reply, ScriptedModel, call
from tests.playing import events_of, playing, told
from tests.scenes import nap, outline


@tool(require_approval=True)
async def wipe() -> str:
    return "wiped"


@tool(lifecycle="human")
async def ask() -> str | None:
    return None


@tool(lifecycle="manual")
async def click() -> str: ...


def cleaner(**options):
    child = Agent("m", name="cleaner", tools=[wipe], provider=ScriptedModel(call("wipe"), "clean"))
    return child.as_tool(**options)


@pytest.mark.parametrize(
    ("make", "arguments", "notice"),
    [
        (lambda: wipe, {}, notices.NOT_RUN),
        (lambda: ask, {}, notices.INTERRUPTED),
        (lambda: click, {}, notices.INTERRUPTED),
        (lambda: cleaner(lifecycle="sync"), {"prompt": "go"}, notices.INTERRUPTED),
    ],
    ids=["approval", "human", "manual", "subagent"],
)
async def test_an_interrupt_withdraws_a_question_that_holds_the_round(
    autojump_clock, make, arguments, notice
):
    asker = make()
    async with playing([asker], call(asker.name, arguments), on_pending="wait") as live:
        await trio.sleep(1)
        live.interrupt()
        with trio.fail_after(1):
            result = await live.result()
        [opened] = await events_of(live, events.PendingOpened)
        [closed] = await events_of(live, events.PendingClosed)
    assert (result.status, result.reason, list(result.pending)) == ("stopped", "interrupted", [])
    assert (closed.id, closed.answer) == (opened.pending.id, None)
    assert told(result) == [{"error": notice}]


async def test_steering_then_starts_the_next_request_and_a_late_yes_is_refused(autojump_clock):
    async with playing([wipe], call("wipe"), Reply("ok", delay=5), on_pending="wait") as live:
        await trio.sleep(1)
        [pending] = live.conversation.pending
        live.interrupt()
        await live.steer("instead")
        await trio.sleep(1)
        with pytest.raises(UnknownPending):
            await live.answer(pending.approve())
        result = await live.result()
    assert outline(result.conversation.items)[1:4] == ["call wipe", "error", "user: instead"]
    assert result.text == "ok"


@pytest.mark.parametrize("grace", [0, 5])
async def test_the_question_of_a_background_subagent_stays(autojump_clock, grace):
    async with playing([cleaner(grace=grace)], call("cleaner", prompt="go"), on_pending="wait") as live:
        await trio.sleep(1)
        live.interrupt()
        await trio.sleep(1)
        [pending] = live.conversation.pending
        await live.answer(pending.approve())
        result = await live.result()
    assert (result.status, result.usage.tool_calls) == ("complete", 2)


@pytest.mark.parametrize(
    ("step", "last"),
    [
        (call("nap", seconds=99), "error"),
        (Reply("Once upon", delay=99), f"user: {notices.ANSWER_AGAIN}"),
        (Reply(delay=99), "user: go"),
    ],
    ids=["in a call", "in the answer", "before it"],
)
async def test_continuing_with_no_input_gets_the_answer(autojump_clock, step, last):
    agent, model = Agent("m", tools=[nap]), ScriptedModel(step, "done")
    async with open_engine(model) as engine:
        live = await engine.spawn(agent, "go")
        await trio.sleep(1)
        live.interrupt()
        saved = (await live.result()).conversation.to_json()
        result = await engine.run(agent, conversation=Conversation.from_json(saved, trusted=True))
        again = await engine.run(agent, conversation=result.conversation)
    assert (result.status, result.text, again.text) == ("complete", "done", "done")
    assert outline(model.requests[1].items)[-1] == last


@pytest.mark.parametrize("make_store", [MemoryStore, lambda: None])
async def test_but_repeating_the_key_does_not_undo_the_interrupt(autojump_clock, make_store):
    async with open_engine(ScriptedModel(Reply("Once", delay=99)), store=make_store()) as engine:
        live = await engine.spawn(Agent("m"), "go", key="k")
        await trio.sleep(1)
        live.interrupt()
        first = await live.result()
        repeated = await engine.run(Agent("m"), "go", key="k", conversation=first.conversation)
    assert repeated.reason == "interrupted"


async def test_an_interrupt_before_the_request_is_sent_stops_it_and_keeps_the_input(autojump_clock):
    async def slow(turn):
        await trio.sleep(10)

    agent, model = Agent("m", instructions=slow), ScriptedModel("done")
    async with open_engine(model) as engine:
        live = await engine.spawn(agent, "go")
        await trio.sleep(1)
        live.interrupt()
        stopped = await live.result()
        assert (stopped.reason, model.requests, trio.current_time()) == ("interrupted", [], 1)
        result = await engine.run(agent, conversation=stopped.conversation)
    assert outline(result.conversation.items) == ["user: go", "assistant: done"]


async def test_but_steering_from_just_before_an_interrupt_starts_the_next_request(autojump_clock):
    async with playing([nap], call("nap", seconds=99)) as live:
        await trio.sleep(1)
        await live.steer("instead")
        live.interrupt()
        assert ((await live.result()).text, trio.current_time()) == ("done", 1)


async def run_the_tests(stop):
    await trio.sleep(20)


async def test_an_interrupt_cancels_a_stop_hook(autojump_clock):
    async with playing([], agent={"hooks": {Stop: run_the_tests}}) as live:
        await trio.sleep(1)
        live.interrupt()
        assert ((await live.result()).reason, trio.current_time()) == ("interrupted", 1)


async def test_steering_is_accepted_while_a_stop_hook_runs(autojump_clock):
    async with playing([], "first", agent={"hooks": {Stop: run_the_tests}}) as live:
        await trio.sleep(1)
        await live.steer("more")
        assert trio.current_time() == 1
        result = await live.result()
    assert outline(result.conversation.items)[1:] == ["assistant: first", "user: more", "assistant: done"]


async def fail_when_cancelled(_):
    async def untidy():
        try:
            await trio.sleep_forever()
        finally:
            raise OSError("in the clean-up")

    async with trio.open_nursery() as nursery:
        nursery.start_soon(untidy)
        nursery.start_soon(trio.sleep_forever)


@pytest.mark.parametrize("stop", ["interrupt", "cancel"])
@pytest.mark.parametrize(
    "options", [{"instructions": fail_when_cancelled}, {"hooks": {Stop: fail_when_cancelled}}]
)
async def test_a_callback_that_fails_as_it_is_cancelled_is_logged_and_spares_the_engine(
    autojump_clock, caplog, options, stop
):
    async with open_engine(ScriptedModel(otherwise="done")) as engine:
        live = await engine.spawn(Agent("m", **options), "go")
        await trio.sleep(1)
        getattr(live, stop)()
        assert (await live.result()).status == ("stopped" if stop == "interrupt" else "cancelled")
    assert "in the clean-up" in caplog.text


@pytest.mark.parametrize("is_rejected", [False, True])
async def test_the_run_waits_for_steering_that_a_hook_is_screening(autojump_clock, is_rejected):
    async def moderate(submitted):
        await trio.sleep(1)
        return UserPromptSubmitResult(reject=is_rejected and submitted.prompt == "instead")

    async with playing([], Reply(delay=99), agent={"hooks": {UserPromptSubmit: moderate}}) as live:
        await trio.sleep(5)
        live.interrupt()
        with pytest.raises(PromptRejected) if is_rejected else nullcontext():
            await live.steer("instead")
        assert ((await live.result()).text, trio.current_time()) == ("" if is_rejected else "done", 6)
