"""`engine.map`."""

import gc
import itertools
import weakref
from contextlib import asynccontextmanager

import pytest
import trio

from terzetto import Agent, Budget, ProviderError, UsageError, open_engine, tool
from terzetto.stores import MemoryStore
from terzetto.testing import Reply, ScriptedModel, call
from tests.scenes import add, collect


def echo(request):
    text = request.items[0].text
    return ProviderError("bad input", status=400) if text == "3" else Reply(text, delay=1)


@asynccontextmanager
async def mapping(step, inputs, agent=None, **options):
    async with (
        open_engine(ScriptedModel(otherwise=step, record=False)) as engine,
        engine.map(agent or Agent("m"), inputs, **options) as batch,
    ):
        yield batch


def outcomes(items):
    items = sorted(items, key=lambda item: item.index)
    return [item.error.status if item.error else item.result.reason or item.result.text for item in items]


async def test_each_item_has_a_result_or_an_error(autojump_clock):
    async with mapping(echo, map(str, range(9)), concurrency=4) as batch:
        assert outcomes(await collect(batch)) == [*"012", 400, *"45678"]
    assert (trio.current_time(), batch.usage.requests) == (2, 9)


async def test_an_input_of_the_wrong_type_fails_alone(autojump_clock):
    async with mapping(echo, [{"text": "a"}, "b"]) as batch:
        wrong, right = await collect(batch)
    assert (type(wrong.error), right.result.text) == (UsageError, "b")


@pytest.mark.parametrize("inputs", ["one", b"one", None, {"id": "text"}])
async def test_what_is_not_many_inputs_is_refused_at_once(inputs):
    with pytest.raises(UsageError, match="map"):
        async with mapping(echo, inputs):
            pass


async def test_inputs_are_read_only_as_there_is_room(autojump_clock):
    counter = itertools.count(10)
    async with mapping(echo, map(str, counter), concurrency=4) as batch:
        await anext(batch)
        await trio.sleep(100)
    assert next(counter) == 15


async def test_nothing_is_kept_of_an_item_that_has_been_read():
    def step(request):
        return call("add", a=1, b=2) if len(request.items) == 1 else "3"

    async with mapping(step, itertools.repeat("x"), Agent("m", tools=[add]), concurrency=4) as batch:
        read = [weakref.ref((await anext(batch)).result.steps[0].response) for _ in range(200)]
        gc.collect()
        assert sum(each() is not None for each in read) <= 4


async def test_an_item_that_pauses_is_given_as_paused_and_frees_its_place():
    agent = Agent("m", tools=[tool(add.run, require_approval=True)])
    async with mapping(call("add", a=1, b=2), ["a", "b", "c"], agent, concurrency=1) as batch:
        assert [len(item.result.pending) async for item in batch] == [1, 1, 1]


async def test_one_budget_covers_all(autojump_clock):
    async with mapping("ok", ["x"] * 9, budget=Budget(requests=4)) as batch:
        assert sorted(outcomes(await collect(batch))) == ["budget_requests"] * 5 + ["ok"] * 4


async def test_so_does_one_clock(autojump_clock):
    async with mapping(echo, ["x"] * 6, concurrency=2, budget=Budget(seconds=1.5)) as batch:
        assert outcomes(await collect(batch)) == ["x"] * 2 + ["budget_seconds"] * 4
    assert (trio.current_time(), batch.usage.requests) == (1.5, 4)


async def test_a_stored_batch_has_one_budget_however_often_and_in_whatever_order_it_is_run():
    model, inputs = ScriptedModel(otherwise="ok"), list("abcde")
    async with open_engine(model, store=MemoryStore()) as engine:
        for requests in (2, 2, 4, 5):
            inputs.reverse()
            budget = Budget(requests=requests)
            async with engine.map(Agent("m"), inputs, key="nightly", budget=budget) as batch:
                assert outcomes(await collect(batch)).count("ok") == len(model.requests) == requests


async def test_items_cancelled_by_leaving_are_accounted_for(autojump_clock):
    def step(request):
        return call("add", a=1, b=2) if len(request.items) == 1 else Reply("3", delay=99)

    async with mapping(step, ["x"] * 3, Agent("m", tools=[add])) as batch:
        await trio.sleep(1)
    assert (batch.usage.requests, batch.usage.unknown_requests, batch.usage.input_tokens) == (6, 3, 30)


@pytest.mark.parametrize("refusal", [{"status": 401}, {"status": 402}, {"code": "insufficient_quota"}])
async def test_an_error_that_would_hit_every_item_halts_the_batch_and_loses_none(refusal, autojump_clock):
    def step(request):
        return echo(request) if request.items[0].text < "2" else ProviderError("no credits", **refusal)

    counter, items = itertools.count(), []
    async with mapping(step, map(str, counter), concurrency=3) as batch:
        with pytest.raises(ProviderError, match="no credits"):  # noqa: PT012
            async for item in batch:
                items.append(item)
    assert (outcomes(items), next(counter)) == (["0", "1", refusal.get("status")], 3)


async def test_a_halt_does_not_wait_for_an_idle_source(autojump_clock):
    send, receive = trio.open_memory_channel(1)
    send.send_nowait("x")
    async with mapping(ProviderError("bad key", status=401), receive) as batch:
        with trio.fail_after(1), pytest.raises(ProviderError):
            await collect(batch)


async def test_a_failing_source_raises_after_the_items_that_were_running(autojump_clock):
    async def source():
        yield "1"
        raise OSError("disk")

    async with mapping(echo, source()) as batch:
        assert (await anext(batch)).result.text == "1"
        with pytest.raises(OSError, match="disk"):
            await anext(batch)


async def test_progress_is_drawn_on_request_and_leaves_piped_output_alone(
    capsys, monkeypatch, autojump_clock
):
    monkeypatch.setenv("FORCE_COLOR", "1")  # Makes rich take standard error for a terminal.
    async with mapping(echo, list("123"), Agent("m", name="[b]"), progress=True) as batch:
        async for _ in batch:
            print("a row")
    printed, drawn = capsys.readouterr()
    assert printed == "a row\n" * 3
    assert all(piece in drawn for piece in ("[b]", "3/3", "1 failed"))


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_document_that_cannot_be_read_fails_alone(tmp_path, is_async, autojump_clock):
    saved = {
        "good": "Café".encode(),
        "old": "Café".encode("cp1252"),
        "empty": b"",
        "blank": b"\xef\xbb\xbf\r\n",
    }
    for name, data in saved.items():
        (tmp_path / name).write_bytes(data)

    def read(path):
        return path.read_text("utf-8")

    async def fetch(path):
        return read(path)

    paths = [tmp_path / name for name in (*saved, "gone")]
    async with mapping(echo, paths, prompt=fetch if is_async else read) as batch:
        ended = {it.input.name: type(it.error) if it.error else it.result.output async for it in batch}
    assert ended == {
        "good": "Café",
        "old": UnicodeDecodeError,
        "empty": UsageError,
        "blank": UsageError,
        "gone": FileNotFoundError,
    }
    assert batch.usage.requests == 1


async def test_a_path_is_not_taken_for_its_text(tmp_path):
    async with mapping(echo, [tmp_path]) as batch:
        [item] = await collect(batch)
    assert "give map a prompt=" in str(item.error)
