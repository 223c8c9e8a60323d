"""A stored batch that is run again, by the same program or by another."""

from dataclasses import dataclass

import pytest
import trio

from terzetto import Agent, Budget, Price, Usage, UsageError, open_engine
from terzetto.providers import Compatible
from terzetto.stores import MemoryStore
from terzetto.testing import Reply, ScriptedModel, open_server
from tests.scenes import collect

AGENT = Agent("m", instructions="Summarise.")


@dataclass
class Gist:
    text: str


async def run_batch(model, store, inputs, agent=AGENT, **options):
    async with (
        open_engine(model, store=store) as engine,
        engine.map(agent, inputs, key="night", **options) as batch,
    ):
        return await collect(batch), batch.usage


@pytest.mark.parametrize("budget", [Budget(tokens=3500), Budget(cost=0.0035)])
async def test_requests_that_were_broken_off_count_against_the_budget(budget, autojump_clock):
    store = MemoryStore()
    model = ScriptedModel(otherwise=Reply("never", delay=60), prices={"m": Price(input=1, output=1)})
    for _ in range(10):
        with trio.move_on_after(1):
            await run_batch(model, store, ["word " * 800], budget=budget)
    assert len(model.requests) == 3


async def test_so_do_answers_that_report_no_usage():
    store = MemoryStore()
    model = ScriptedModel(otherwise=Reply("ok", usage=None))
    for _ in range(3):
        _, usage = await run_batch(model, store, ["word " * 700] * 10, budget=Budget(tokens=3000))
    assert len(model.requests) == usage.unknown_requests == 3
    assert usage.total_tokens == 0
    assert 2500 < usage.presumed_tokens <= 3000


async def test_nothing_is_presumed_of_a_request_whose_usage_is_known():
    model = ScriptedModel(otherwise=Reply("ok", usage=Usage(5, 5)))
    _, usage = await run_batch(model, MemoryStore(), list("abc"), budget=Budget(tokens=10**6))
    assert usage == Usage(15, 15, requests=3)


async def test_usage_includes_what_an_unfinished_item_spent_before():
    store, model = MemoryStore(), ScriptedModel(otherwise=Reply("no JSON", usage=Usage(5, 5)))
    for _ in range(2):
        _, usage = await run_batch(model, store, ["a"], Agent("m", output=Gist))
    assert usage.total_tokens == 10 * len(model.requests) > 30


async def test_a_quota_holds_across_a_restart():
    store = MemoryStore()
    async with open_server(lambda request: "ok") as server:
        provider = Compatible(server.url, requests_per_minute=5)
        await run_batch(provider, store, list("abc"))
        async with (
            open_engine(provider, store=store) as engine,
            engine.map(AGENT, list("abcdefgh"), key="night") as batch,
        ):
            for _ in range(5):
                await anext(batch)
            with trio.move_on_after(0.3):
                await anext(batch)
    assert len(server.requests) == 5


@pytest.mark.parametrize(
    "other", [Agent("m", instructions="Translate."), Agent("m", instructions="Summarise.", output=Gist)]
)
async def test_another_task_is_not_given_the_results_of_the_first(other):
    store, model = MemoryStore(), ScriptedModel(otherwise="gist")
    await run_batch(model, store, ["a"])
    with pytest.raises(UsageError, match="use a new key"):
        await run_batch(model, store, ["a"], other)
    await run_batch(model, store, ["a", "b"], Agent("cheaper", instructions="Summarise."))
    assert len(model.requests) == 2


async def test_nor_is_another_tenant_who_chose_the_same_key():
    store, model = MemoryStore(), ScriptedModel(otherwise="Acme's figures")
    await run_batch(model, store, ["a"], labels={"tenant": "acme"})
    with pytest.raises(UsageError, match="'bolt/night'"):
        await run_batch(model, store, ["a"], labels={"tenant": "bolt"})
    async with open_engine(model, store=store) as engine:
        for _ in range(2):
            await engine.run(AGENT, "Mine?", key="order-1", labels={"tenant": "acme"})
        with pytest.raises(UsageError, match="label 'tenant'") as refusal:
            await engine.run(AGENT, "Mine?", key="order-1", labels={"tenant": "bolt"})
    assert "acme" not in str(refusal.value)
    assert [it.labels["tenant"] for it in await store.list()] == ["acme", "acme"]


async def test_a_batch_that_ran_out_spends_no_more_when_it_is_run_again():
    store, model = MemoryStore(), ScriptedModel(otherwise=Reply("ok", usage=Usage(5, 995)))
    for _ in range(2):
        _, usage = await run_batch(model, store, list("abcdef"), budget=Budget(tokens=3500))
        assert usage.total_tokens == 3000
