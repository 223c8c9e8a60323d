"""Runs on a store: ids, values, keys, leases and the inbox."""

import pytest
import trio
import trio.testing

from terzetto import (
    Agent,
    AlreadyAnswered,
    Answer,
    Budget,
    Busy,
    Context,
    LeaseLost,
    Message,
    Outdated,
    ProviderError,
    StoreError,
    UnknownConversation,
    UnknownPending,
    UsageError,
    events,
    open_engine,
    tool,
)
from terzetto.protocol.store import Append
from terzetto.stores import MemoryStore
from terzetto.testing import ScriptedModel, call
from tests.engine.stores import office

chat = Agent("model")


def echo():
    return ScriptedModel(otherwise=lambda request: f"re: {request.items[-1].text}")


def said(conversation):
    return [item.text for item in conversation.items if isinstance(item, Message) and item.role == "user"]


class Held:
    """A tool that says when it has started, and ends when it is told."""

    def __init__(self, **options):
        self.started, self.may_end, self.keys = trio.Event(), trio.Event(), []

        @tool(**options)
        async def hold(ctx: Context) -> str:
            """Wait."""
            self.keys.append(ctx.idempotency_key)
            self.started.set()
            await self.may_end.wait()
            return "held"

        self.agent = Agent("model", tools=[hold])


class Unrenewed:
    """A store whose engine never gets round to renewing its leases, like a frozen process."""

    lease = 1e6

    def __init__(self, store):
        self._store = store

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        pass


async def test_a_conversation_continues_by_id_in_another_engine(make_store):
    async with open_engine(echo(), store=make_store()) as engine:
        await engine.run(chat, "one", conversation="c", labels={"user": "ada"})
    async with open_engine(model := echo(), store=(store := make_store())) as engine:
        result = await engine.run(chat, "two", conversation="c")
        assert (await engine.load("c")).items == result.conversation.items
    assert [item.text for item in model.requests[0].items] == ["one", "re: one", "two"]
    assert (result.usage.requests, result.conversation.usage.requests) == (1, 2)
    [summary] = await store.list()
    assert (summary.id, summary.status, summary.labels, summary.is_live) == (
        "c",
        "complete",
        {"user": "ada"},
        False,
    )


async def test_an_unknown_id_is_not_created_without_input():
    async with open_engine(echo(), store=(store := MemoryStore())) as engine:
        for attempt in (engine.run(chat, conversation="x"), engine.load("x"), engine.send("x", input="hi")):
            with pytest.raises(UnknownConversation, match="'x'"):
                await attempt
        with pytest.raises(UnknownPending):
            await engine.run(chat, "hi", conversation="x", answers=[Answer.approve("x:1.0.approval")])
    assert await store.list() == []


@pytest.mark.parametrize("bad", ["", "a\0b", "line\nbreak", "\ud800", "x" * 257, 7])
@pytest.mark.parametrize("option", ["conversation", "key", "parent", "labels"])
async def test_a_name_that_a_store_could_choke_on_is_refused(bad, option):
    async with open_engine(echo(), store=MemoryStore()) as engine:
        with pytest.raises(UsageError, match="printable"):
            await engine.run(chat, "hi", **{option: {"user": bad} if option == "labels" else bad})


async def test_what_needs_a_store_says_so():
    async with open_engine(echo()) as engine:
        for attempt in (
            engine.run(chat, "hi", conversation="c"),
            engine.run(chat, "hi", labels={"a": "b"}),
            engine.send("c", input="hi"),
            engine.load("c"),
        ):
            with pytest.raises(UsageError, match="store"):
                await attempt
    with pytest.raises(UsageError, match="SQLiteStore"):
        await open_engine(store="state.db").__aenter__()


async def test_of_two_turns_on_one_value_the_second_is_refused_before_it_asks():
    async with open_engine(model := echo(), store=MemoryStore()) as engine:
        shared = (await engine.run(chat, "one")).conversation
        await engine.run(chat, "mine", conversation=shared)
        with pytest.raises(Outdated):
            await engine.run(chat, "yours", conversation=shared)
        assert len(model.requests) == 2
        assert said((await engine.run(chat, "yours", conversation=shared.id)).conversation) == [
            "one",
            "mine",
            "yours",
        ]


async def test_a_value_that_went_another_way_is_refused():
    async with open_engine(echo(), store=MemoryStore()) as engine, open_engine(echo()) as storeless:
        shared = (await engine.run(chat, "one")).conversation
        await engine.run(chat, "here", conversation=shared)
        fork = (await storeless.run(chat, "there", conversation=shared)).conversation
        with pytest.raises(Outdated, match="another way"):
            await engine.run(chat, conversation=fork)


async def test_a_value_is_imported_whole_and_its_replay_repeats_no_call(effects):
    async with open_engine(office.model(effects)) as engine:
        paused = await engine.run(office.director, "Go.", context=effects)
    options = {
        "conversation": paused.conversation,
        "answers": [paused.pending[0].approve()],
        "context": effects,
    }
    async with open_engine(office.model(effects), store=MemoryStore()) as engine:
        for _ in range(2):
            assert (await engine.run(office.director, **options)).text == "director is done"
        assert len((await engine.load(paused.conversation.id)).journals) == 3
    assert effects.lines().count("pay ada 10") == 1


async def test_a_repeated_key_returns_its_own_result_even_after_later_runs():
    async with open_engine(model := echo(), store=(store := MemoryStore())) as engine:
        first = await engine.run(chat, "one", key="order-1")
        id = first.conversation.id
        await engine.run(chat, "two", conversation=id, key="order-2")
        log = (await store.read(id)).records
        again = await engine.run(chat, "ignored", key="order-1")
        async with engine.open_run(chat, conversation=id, key="order-2") as run:
            assert (await run.result()).text == "re: two"
        assert (await store.read(id)).records == log
    assert (again.status, again.text, again.usage) == ("complete", "re: one", first.usage)
    assert again.conversation.items == first.conversation.items
    assert len(model.requests) == 2


async def test_a_repeated_key_resumes_a_failed_run_and_adds_no_input():
    async with open_engine(ScriptedModel(ProviderError("down"), "up"), store=MemoryStore()) as engine:
        with pytest.raises(ProviderError):
            await engine.run(chat, "one", key="k")
        result = await engine.run(chat, "one", key="k")
    assert (result.text, said(result.conversation)) == ("up", ["one"])


async def test_a_second_runner_is_busy_for_as_long_as_the_first_lives(make_store):
    held = Held()
    async with (
        open_engine(ScriptedModel("hi", call("hold"), "done"), store=make_store(lease=0.6)) as one,
        open_engine(echo(), store=make_store(lease=0.6)) as other,
    ):
        await one.run(chat, "hello", conversation="c", key="early")
        run = await one.spawn(held.agent, "go", conversation="c")
        await held.started.wait()
        await trio.sleep(0.7)
        for engine in (one, other):
            with pytest.raises(Busy) as raised:
                await engine.run(held.agent, "me too", conversation="c")
        assert 0 < raised.value.retry_after <= 0.601
        assert (await other.run(chat, conversation="c", key="early")).text == "hi"
        held.may_end.set()
        assert (await run.result()).status == "complete"


@pytest.mark.parametrize("retry_safe", [False, True])
async def test_a_takeover_repeats_only_what_is_retry_safe_and_fences_the_first_runner_off(retry_safe):
    store, frozen, fresh = MemoryStore(lease=0.05), Held(), Held(retry_safe=retry_safe)
    fresh.may_end.set()
    async with (
        open_engine(first := ScriptedModel(call("hold")), store=Unrenewed(store)) as one,
        open_engine(second := ScriptedModel("done"), store=store) as other,
    ):
        run = await one.spawn(frozen.agent, "go", conversation="c")
        await frozen.started.wait()
        await trio.sleep(0.06)
        result = await other.run(fresh.agent, conversation="c")
        frozen.may_end.set()
        with pytest.raises(LeaseLost):
            await run.result()
        assert (await other.load("c")).items == result.conversation.items
    assert len(first.requests) == 1
    assert fresh.keys == (frozen.keys if retry_safe else [])
    assert ("held" if retry_safe else "outcome is unknown") in second.requests[0].items[-1].content


async def test_deleting_a_conversation_cancels_its_run_and_takes_its_children(autojump_clock):
    held, store = Held(), MemoryStore()
    async with open_engine(ScriptedModel("hi", call("hold")), store=store) as engine:
        await engine.run(chat, "hi", conversation="parent")
        run = await engine.spawn(held.agent, "go", parent="parent")
        await held.started.wait()
        await store.delete("parent")
        with pytest.raises(LeaseLost, match="deleted"):
            await run.result()
    assert await store.list() == []


async def test_cancelling_everything_still_stores_the_end_and_frees_the_lease(make_store):
    held = Held()
    with trio.CancelScope() as everything:
        async with open_engine(ScriptedModel(call("hold")), store=make_store()) as engine:
            run = await engine.spawn(held.agent, "go", conversation="c")
            await held.started.wait()
            await run.steer("and this")
            everything.cancel()
            await trio.sleep_forever()
    assert [(it.status, it.is_live) for it in await make_store().list()] == [("cancelled", False)]
    async with open_engine(echo(), store=make_store()) as engine:
        assert said((await engine.run(held.agent, conversation="c")).conversation) == ["go", "and this"]
    assert len(held.keys) == 1


@pytest.mark.parametrize("ticks", range(12))
async def test_a_run_cancelled_as_it_starts_leaves_no_lease_behind(ticks):
    async with open_engine(echo(), store=MemoryStore()) as engine:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: engine.run(chat, "one", conversation="c"))
            for _ in range(ticks):
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()
        assert (await engine.run(chat, "two", conversation="c")).text == "re: two"


async def test_a_run_that_outlives_its_engine_fails_and_frees_its_lease(nursery):
    held, store, errors = Held(), MemoryStore(), []

    async def stray(engine):
        with pytest.raises(StoreError, match="closed") as raised:
            await engine.run(held.agent, "go")
        errors.append(raised.value)

    async with open_engine(ScriptedModel(call("hold")), store=store) as engine:
        nursery.start_soon(stray, engine)
        await held.started.wait()
    held.may_end.set()
    await trio.testing.wait_all_tasks_blocked()
    assert errors
    assert [summary.is_live for summary in await store.list()] == [False]


async def test_a_live_run_takes_up_what_another_engine_sends(make_store, effects):
    async with (
        open_engine(office.model(effects), store=make_store(lease=3000)) as engine,
        open_engine(store=make_store()) as webhook,
        engine.open_run(office.director, "Go.", context=effects, on_pending="wait") as run,
    ):
        async for event in run.events():
            if isinstance(event, events.PendingOpened):
                await webhook.send(run.id, input="Hurry.", answers=[Answer.approve(event.pending.id)])
        result = await run.result()
    assert result.status == "complete"
    assert said(result.conversation).count("Hurry.") == effects.lines().count("pay ada 10") == 1


async def test_letters_enter_once_in_order_and_ahead_of_the_next_runs_input(make_store):
    async with open_engine(echo(), store=(store := make_store())) as engine:
        await engine.run(chat, "zero", conversation="c")
        for text in ("one", "two", "one"):
            await engine.send("c", input=text, key=text)
        assert [summary.unread for summary in await store.list()] == [2]
        assert said(await engine.load("c")) == ["zero", "one", "two"]
        await engine.run(chat, "three", conversation="c")
        await engine.send("c", input="two", key="two")
        assert [summary.unread for summary in await store.list()] == [0]
        await engine.send("c", input="four")
        result = await engine.run(chat, conversation="c")
    assert (result.text, said(result.conversation)) == ("re: four", ["zero", "one", "two", "three", "four"])


async def test_of_opposite_answers_sent_at_once_exactly_one_is_accepted(make_store, effects):
    async with open_engine(office.model(effects), store=make_store()) as engine:
        [pending] = (await engine.run(office.cashier, "Go.", conversation="c", context=effects)).pending
        accepted, refused = [], []

        async def send(answer):
            try:
                await engine.send("c", answers=[answer])
                accepted.append(answer)
            except AlreadyAnswered:
                refused.append(answer)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(send, pending.approve())
            nursery.start_soon(send, pending.reject())
        assert (len(accepted), len(refused)) == (1, 1)
        with pytest.raises(AlreadyAnswered):
            await engine.run(office.cashier, conversation="c", answers=refused, context=effects)
        assert (await engine.run(office.cashier, conversation="c", context=effects)).status == "complete"
    assert ("pay ada 10" in effects.lines()) == (accepted[0].verb == "approve")


async def test_a_letter_that_beats_the_release_is_answered_by_the_same_run():
    class LastMoment(MemoryStore):
        async def commit(self, changes):
            if any(isinstance(change, Append) and change.is_last for change in changes):
                await engine.send("c", input="wait", key="once")
            return await super().commit(changes)

    async with open_engine(echo(), store=(store := LastMoment())) as engine:
        result = await engine.run(chat, "one", conversation="c")
    assert (result.text, result.usage.requests) == ("re: wait", 2)
    assert [(summary.unread, summary.is_live) for summary in await store.list()] == [(0, False)]


async def test_many_runs_share_their_commits():
    class Counting(MemoryStore):
        commits = 0

        async def commit(self, changes):
            self.commits += 1
            return await super().commit(changes)

    async with open_engine(echo(), store=(store := Counting())) as engine:
        async with engine.map(chat, map(str, range(200)), concurrency=200) as batch:
            assert len([item.result.text async for item in batch]) == 200
    assert store.commits < 200


async def test_a_map_picks_up_after_a_crash_without_paying_again():
    store, inputs = MemoryStore(lease=0.1), ["a", "b", "a", "stuck", "c"]

    async def stall(request):
        return await trio.sleep_forever() if request.items[-1].text == "stuck" else "early"

    async with (
        open_engine(ScriptedModel(otherwise=stall), store=Unrenewed(store)) as crashed,
        crashed.map(chat, inputs, key="nightly", concurrency=1) as lost,
    ):
        for _ in range(3):
            await anext(lost)
        await trio.testing.wait_all_tasks_blocked(0.01)
        async with open_engine(model := echo(), store=store) as engine:
            async with engine.map(chat, reversed(inputs), key="nightly") as batch:
                texts = sorted([(item.input, item.result.text) async for item in batch])
            async with engine.map(
                chat, [*inputs, "d"], key="nightly", budget=Budget(requests=6), concurrency=1
            ) as batch:
                statuses = [item.result.status async for item in batch]
    assert texts == [("a", "early"), ("a", "early"), ("b", "early"), ("c", "re: c"), ("stuck", "re: stuck")]
    assert len(model.requests) == 2
    assert statuses == ["complete"] * 5 + ["stopped"]
