"""Watching, steering, interrupting and cancelling a run."""

import contextvars
import json

import pytest
import trio

from terzetto import (
    Agent,
    Context,
    Conversation,
    Lagged,
    Limits,
    ProviderError,
    Reasoning,
    Replay,
    Retracted,
    RunOver,
    UsageError,
    events,
    open_engine,
    tool,
)
from terzetto.protocol import notices
from terzetto.testing import Reply, ScriptedModel, call
from tests.scenes import add, collect, errors, nap, outline, run

OVERLOADED = ProviderError("overloaded", status=503, failure="transient")


@tool
async def count(ctx: Context):
    yield 1
    ctx.set_shared(counted=True)
    yield 2


async def test_every_view_can_be_read_during_and_after_the_run(autojump_clock):
    model = ScriptedModel([Reasoning("Let me count"), "One moment.", call("count")], "It is 2.")
    async with open_engine(model) as engine, engine.open_run(Agent("m", tools=[count]), "go") as live:
        during = await collect(live.events())
        assert await collect(live.events()) == during
        assert [event.seq for event in during] == list(range(1, len(during) + 1))
        assert (type(during[0]), type(during[-1])) == (events.RunStarted, events.RunEnded)
        assert await collect(live.text()) == ["One", " moment.", "It", " is", " 2."]
        assert "".join(await collect(live.reasoning())) == "Let me count"
        assert [each.name for each in await collect(live.calls())] == ["count"]
        assert [getattr(each, "value", None) for each in await collect(live.tool_stream())] == [
            None,
            None,
            1,
            2,
        ]
        assert [each.state for each in await collect(live.state())] == [{"counted": True}]
        items = (await live.result()).conversation.items[1:]
        assert await collect(live.messages()) == items
        updates = await collect(live.items())
        assert list({update.id: update.item for update in updates}.values()) == items
        assert {update.status for update in updates} == {"in_progress", "completed"}
        written = json.loads(json.dumps([events.to_json(event) for event in during]))
        assert {"type": "text_delta", "text": "One"}.items() <= next(
            it for it in written if it.get("text") == "One"
        ).items()


async def test_a_subscriber_can_leave_and_rejoin_and_the_run_goes_on(autojump_clock):
    model = ScriptedModel(call("nap", seconds=5), "ok")
    async with open_engine(model) as engine:
        live = await engine.spawn(Agent("m", tools=[nap]), "go")
        async for event in live.events():
            if event.seq == 3:
                break
        rest = await collect(live.events(after=3))
        assert [event.seq for event in rest] == list(range(4, 4 + len(rest)))
        assert (await live.result()).status == "complete"


def chatty(rounds):
    return ScriptedModel(*[["word " * 200, call("nap", seconds=n + 1)] for n in range(rounds)], "ok")


async def test_a_stalled_subscriber_gets_an_error_and_holds_nobody_up(autojump_clock):
    async with open_engine(chatty(20)) as engine:
        live = await engine.spawn(Agent("m", tools=[nap]), "go", replay=Replay(limit=100))
        stalled = live.events()
        seen = await collect(live.events())
        assert [event.seq for event in seen] == list(range(1, len(seen) + 1))
        with pytest.raises(Lagged):
            await anext(stalled)
        assert len(live._log._events) < 400


async def test_a_log_can_keep_only_what_is_unread(autojump_clock):
    async with open_engine(chatty(5)) as engine:
        live = await engine.spawn(Agent("m", tools=[nap]), "go", replay=Replay(keep="unread"))
        seen = await collect(live.events())
        late = await collect(live.events())
        assert len(late) < 50
        assert late == seen[len(seen) - len(late) :]


async def test_backpressure_holds_the_stream_back_but_not_cancellation(autojump_clock):
    model = chatty(5)
    async with open_engine(model) as engine, engine.open_run(Agent("m", tools=[nap]), "go") as live:
        async with live.backpressure(lag=10):
            await trio.sleep(1000)
            assert len(model.requests) == 1
            live.cancel()
            assert (await live.result()).status == "cancelled"


class TestRetries:
    async def test_a_failed_attempt_is_retracted_and_the_next_model_answers(self, autojump_clock):
        half = Reply(
            "Wrong start", call("add", a=1, b=1), delay=1, error=ProviderError("cut", failure="transient")
        )
        model = ScriptedModel(by_model={"a": [half, OVERLOADED], "b": ["Right."]}, max_retries=1)
        async with (
            open_engine(model) as engine,
            engine.open_run(Agent("a", fallback=["b"], tools=[add]), "go") as live,
        ):
            reader = live.text()
            with pytest.raises(Retracted) as caught:
                await collect(reader)
            assert caught.value.text == "Wrong start"
            assert await collect(reader) == ["Right."]
            assert await collect(live.text()) == ["Right."]
            result = await live.result()
        assert outline(result.conversation.items) == ["user: go", "assistant: Right."]
        assert (result.usage.requests, result.usage.unknown_requests, result.usage.tool_calls) == (3, 1, 0)

    async def test_the_timeout_starts_again_for_each_attempt(self, autojump_clock):
        model = ScriptedModel(
            Reply("slow", delay=11), Reply(call("add", a=1, b=1), delay=9), Reply("ok", delay=9)
        )
        result = await run(model, Agent("m", tools=[add], limits=Limits(request_timeout=10)))
        assert (result.text, result.usage.requests) == ("ok", 3)

    async def test_an_error_is_plain_reaches_every_view_and_leaves_a_conversation_to_resume(
        self, autojump_clock
    ):
        model = ScriptedModel(call("add", a=1, b=1), ProviderError("bad key", status=401), "Two.")
        agent = Agent("m", tools=[add])
        async with open_engine(model) as engine:
            live = await engine.spawn(agent, "go")
            for view in (live.events(), live.text()):
                with pytest.raises(ProviderError, match="HTTP 401: bad key") as caught:
                    await collect(view)
            partial = caught.value.result
            assert (partial.status, partial.usage.input_tokens) == ("failed", 10)
            result = await engine.run(agent, conversation=partial.conversation)
        assert outline(result.conversation.items) == ["user: go", "call add", "output 2", "assistant: Two."]

    async def test_an_error_that_the_block_never_saw_is_raised_when_it_ends(self, autojump_clock):
        async with open_engine(ScriptedModel(ProviderError("no"))) as engine:
            with pytest.raises(ProviderError):
                async with engine.open_run(Agent("m"), "go"):
                    await trio.sleep(1)


class TestSteering:
    async def test_messages_enter_once_in_order_and_never_between_a_call_and_its_output(self, autojump_clock):
        model = ScriptedModel(call("nap", seconds=10), Reply("First.", delay=10), "Second.")
        async with open_engine(model) as engine, engine.open_run(Agent("m", tools=[nap]), "go") as live:
            await trio.sleep(5)
            await live.steer("a")
            await live.steer("a", key="k")
            await live.steer("a", key="k")
            await trio.sleep(10)
            await live.steer("b")
            result = await live.result()
            with pytest.raises(RunOver):
                await live.steer("late")
        assert outline(result.conversation.items) == [
            *("user: go", "call nap", "output slept 10", "user: a", "user: a"),
            *("assistant: First.", "user: b", "assistant: Second."),
        ]

    async def test_an_accepted_message_survives_cancellation(self, autojump_clock):
        model, agent = ScriptedModel(call("nap", seconds=10), "ok"), Agent("m", tools=[nap])
        async with open_engine(model) as engine:
            async with engine.open_run(agent, "go") as live:
                await trio.sleep(1)
                await live.steer("and this")
            saved = Conversation.from_json(live.conversation.to_json(), trusted=True)
            await engine.run(agent, conversation=saved)
        assert outline(model.requests[1].items) == ["user: go", "call nap", "error", "user: and this"]

    async def test_an_interrupt_ends_foreground_work_and_steering_starts_the_next_request(
        self, autojump_clock
    ):
        model = ScriptedModel([call("nap", seconds=1), call("nap", seconds=99)], call("add", a=1, b=1), "ok")
        async with open_engine(model) as engine, engine.open_run(Agent("m", tools=[nap, add]), "go") as live:
            await trio.sleep(2)
            live.interrupt()
            await live.steer("instead")
            result = await live.result()
        assert (result.status, trio.current_time()) == ("complete", 2)
        assert outline(result.conversation.items)[3:8] == [
            "output slept 1",
            "error",
            "user: instead",
            "call add",
            "output 2",
        ]

    async def test_an_interrupt_alone_stops_the_run_and_keeps_what_was_shown(self, autojump_clock):
        async with open_engine(ScriptedModel(Reply("Once upon", delay=99))) as engine:
            live = await engine.spawn(Agent("m"), "go")
            await trio.sleep(1)
            live.interrupt()
            result = await live.result()
        assert (result.status, result.reason, result.text) == ("stopped", "interrupted", "Once upon")


class TestCancellation:
    async def test_finished_results_stay_and_the_next_turn_works(self, autojump_clock):
        ticks, cleaned = [], []

        @tool
        async def tick() -> None:
            try:
                while True:
                    ticks.append(await trio.sleep(1))
            finally:
                cleaned.append(True)

        model, agent = (
            ScriptedModel([call("add", a=1, b=2), call("tick")], "ok"),
            Agent("m", tools=[add, tick]),
        )
        async with open_engine(model) as engine:
            async with engine.open_run(agent, "go") as live:
                await trio.sleep(3.5)
            await trio.sleep(10)
            assert (len(ticks), cleaned) == (3, [True])
            assert (await live.result()).status == "cancelled"
            assert errors(live.conversation.items) == [notices.INTERRUPTED]
            await engine.run(agent, "next", conversation=live.conversation)
        assert outline(model.requests[1].items)[3:] == ["output 3", "error", "user: next"]

    @pytest.mark.parametrize(("input", "second"), [(None, "output slept 1"), ("never mind", "error")])
    async def test_a_call_that_had_not_started_runs_on_a_resume_but_not_after_new_input(
        self, input, second, autojump_clock
    ):
        model = ScriptedModel([call("nap", seconds=9), call("nap", seconds=1)], "ok")
        agent = Agent("m", tools=[nap], limits=Limits(concurrency=1))
        async with open_engine(model) as engine:
            async with engine.open_run(agent, "go") as live:
                await trio.sleep(2)
            await engine.run(agent, input, conversation=live.conversation)
        assert outline(model.requests[1].items)[3:5] == ["error", second]

    async def test_a_request_cut_short_counts_as_unknown_and_its_text_is_kept(self, autojump_clock):
        model = ScriptedModel(call("add", a=1, b=2), Reply("It is", delay=9), "It is 3.")
        agent = Agent("m", tools=[add])
        async with open_engine(model) as engine:
            async with engine.open_run(agent, "go") as live:
                await trio.sleep(1)
            usage = (await collect(live.events()))[-1].usage
            assert (usage.input_tokens, usage.requests, usage.unknown_requests) == (10, 2, 1)
            assert (await engine.run(agent, conversation=live.conversation)).text == "It is 3."
        assert outline(model.requests[2].items)[-2:] == ["assistant: It is", f"user: {notices.ANSWER_AGAIN}"]

    async def test_the_callers_scope_cancels_the_whole_tree(self, autojump_clock):
        child = Agent("child", name="child", tools=[nap])
        model = ScriptedModel(
            by_model={"m": [call("child", prompt="go"), "waiting"]},
            otherwise=lambda it: call("nap", seconds=len(it.items)),
        )
        async with open_engine(model) as engine:
            with trio.move_on_after(10) as scope:
                await engine.run(Agent("m", tools=[child.as_tool()]), "go")
            asked = len(model.requests)
            await trio.sleep(1000)
        assert (scope.cancelled_caught, len(model.requests)) == (True, asked)

    async def test_nothing_is_sent_under_a_scope_that_is_already_cancelled(self, autojump_clock):
        model = ScriptedModel("ok")
        async with open_engine(model) as engine:
            with trio.CancelScope() as scope:
                scope.cancel()
                await engine.run(Agent("m"), "go")
        assert (scope.cancelled_caught, model.requests) == (True, [])

    @pytest.mark.parametrize(
        "error", [KeyError(1), KeyboardInterrupt(), ExceptionGroup("mine", [KeyError(1)])]
    )
    async def test_what_a_block_raises_comes_out_bare(self, error, autojump_clock):
        with pytest.raises(type(error)) as caught:
            async with (
                open_engine(ScriptedModel(Reply("a", delay=9))) as engine,
                engine.open_run(Agent("m"), "go"),
            ):
                raise error
        assert caught.value is error

    async def test_so_does_a_keyboard_interrupt_in_a_tool(self, autojump_clock):
        @tool
        async def pressed() -> None:
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            await run(ScriptedModel(call("pressed")), Agent("m", tools=[pressed]))


async def test_a_spawned_run_has_its_callers_contextvars_and_ends_with_the_engine(autojump_clock):
    user = contextvars.ContextVar("user")

    @tool
    async def whoami() -> str:
        return user.get()

    async def request(engine, task_status):
        user.set("ada")
        task_status.started(await engine.spawn(Agent("m", tools=[whoami]), "go"))

    async with open_engine(ScriptedModel(call("whoami"), Reply("Hello", delay=1e9))) as engine:
        async with trio.open_nursery() as nursery:
            live = await nursery.start(request, engine)
        async for _ in live.text():
            break
    result = await live.result()
    assert result.status == "cancelled"
    assert outline(result.conversation.items)[2] == "output ada"
    with pytest.raises(UsageError, match="closed"):
        await engine.run(Agent("m"), "go")


async def test_subscribers_hear_how_a_run_ended_when_its_engine_is_cancelled(autojump_clock):
    with trio.move_on_after(5):
        async with open_engine(ScriptedModel(call("nap", seconds=60))) as engine:
            live = await engine.spawn(Agent("m", tools=[nap]), "go")
            await trio.sleep_forever()
    seen = await collect(live.events())
    assert [event.seq for event in seen] == list(range(1, len(seen) + 1))
    assert [(type(event), event.status) for event in seen if hasattr(event, "status")] == [
        (events.CallEnded, "cancelled"),
        (events.RunEnded, "cancelled"),
    ]
