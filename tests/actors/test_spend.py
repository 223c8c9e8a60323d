"""Budgets over a tree, and over a batch."""

import itertools

import pytest
import trio

from terzetto import Agent, Budget, Price, ProviderError, Usage, UsageError, open_engine, tool
from terzetto.testing import Reply, ScriptedModel, call
from tests.scenes import add, collect, errors, nap, run

child = Agent("child", name="child", tools=[add])
parent = Agent("parent", tools=[child.as_tool()])


def looping(request):
    return Reply(call("add", a=len(request.items), b=1), usage=Usage(400, 100), delay=1)


def family(children, **options):
    calls = [call("child", prompt=str(n)) for n in range(children)]
    first = Reply(*calls, usage=Usage(400, 100))
    return ScriptedModel(
        by_model={"parent": [first, *[Reply("ok", usage=Usage(400, 100))] * 9]}, otherwise=looping, **options
    )


async def test_a_tree_sends_no_more_requests_than_it_may(autojump_clock):
    model = family(5)
    result = await run(model, parent, budget=Budget(requests=3))
    assert (result.status, result.reason) == ("stopped", "budget_requests")
    assert len(model.requests) == result.usage.requests == 3
    assert result.usage.input_tokens == 1200


async def test_retries_count(autojump_clock):
    model = ScriptedModel(otherwise=ProviderError("busy", status=503, failure="transient"), max_retries=9)
    assert (await run(model, Agent("m"), budget=Budget(requests=2))).reason == "budget_requests"
    assert len(model.requests) == 2


async def test_calls_are_counted_exactly_within_one_round(autojump_clock):
    model = ScriptedModel([call("add", a=n, b=1) for n in range(5)])
    result = await run(model, child, budget=Budget(tool_calls=3))
    assert (result.reason, result.usage.tool_calls, len(errors(result.conversation.items))) == (
        "budget_tool_calls",
        3,
        2,
    )


@pytest.mark.parametrize("budget", [Budget(tokens=20_000), Budget(cost=0.02)])
async def test_tokens_and_dollars_overshoot_by_no_more_than_the_error_of_their_estimates(
    budget, autojump_clock
):
    model = family(10, prices=dict.fromkeys(["parent", "child"], Price(input=1, output=1)))
    result = await run(model, parent, budget=budget)
    assert result.status == "stopped"
    assert 19_000 <= result.usage.total_tokens <= 20_000
    assert result.usage.cost == pytest.approx(result.usage.total_tokens / 1e6)


async def test_a_cost_budget_with_no_source_of_prices_raises_before_any_request(autojump_clock):
    with pytest.raises(UsageError, match="price of 'parent'"):
        await run(ScriptedModel(), parent, budget=Budget(cost=1))


async def test_the_clock_stops_a_run_and_a_larger_budget_resumes_it(autojump_clock):
    model, agent = ScriptedModel(call("nap", seconds=60), "ok"), Agent("m", tools=[nap])
    result = await run(model, agent, budget=Budget(seconds=5))
    assert (result.status, result.reason, trio.current_time()) == ("stopped", "budget_seconds", 5)
    assert (await run(model, agent, None, conversation=result.conversation)).text == "ok"


async def test_spend_carries_over_a_pause(autojump_clock):
    @tool(require_approval=True)
    async def pay() -> str:
        return "paid"

    model, agent, budget = ScriptedModel(call("pay")), Agent("m", tools=[pay]), Budget(requests=1)
    paused = await run(model, agent, budget=budget)
    answers = [paused.pending[0].approve()]
    result = await run(model, agent, None, conversation=paused.conversation, answers=answers, budget=budget)
    assert (result.reason, result.usage.tool_calls, result.usage.requests) == ("budget_requests", 1, 0)


async def test_depth_is_limited(autojump_clock):
    model = ScriptedModel(call("child", prompt="go"), "ok")
    result = await run(model, parent, budget=Budget(depth=0))
    assert "at most 0 deep" in errors(result.conversation.items)[0]


def echo(request):
    text = request.items[0].text
    return ProviderError("bad input", status=400) if text == "3" else Reply(text, delay=1)


class TestMap:
    async def test_each_item_has_a_result_or_an_error(self, autojump_clock):
        async with open_engine(ScriptedModel(otherwise=echo)) as engine:
            async with engine.map(Agent("m"), map(str, range(9)), concurrency=4) as batch:
                items = sorted(await collect(batch), key=lambda item: item.index)
        assert [item.result.text if item.result else item.error.status for item in items] == [
            *"012",
            400,
            *"45678",
        ]
        assert (trio.current_time(), batch.usage.requests) == (2, 9)

    async def test_inputs_are_read_only_as_there_is_room(self, autojump_clock):
        counter = itertools.count(10)

        async with open_engine(ScriptedModel(otherwise=echo)) as engine:
            async with engine.map(Agent("m"), map(str, counter), concurrency=4) as batch:
                await anext(batch)
                await trio.sleep(100)
        assert next(counter) == 15

    async def test_one_budget_covers_all(self, autojump_clock):
        async with open_engine(ScriptedModel(otherwise="ok")) as engine:
            async with engine.map(Agent("m"), ["x"] * 9, budget=Budget(requests=4)) as batch:
                statuses = sorted(item.result.status for item in await collect(batch))
        assert statuses == ["complete"] * 4 + ["stopped"] * 5

    async def test_an_error_that_would_hit_every_item_halts_the_batch(self, autojump_clock):
        model = ScriptedModel("ok", otherwise=ProviderError("no credits", status=402))
        async with open_engine(model) as engine, engine.map(Agent("m"), ["x"] * 99, concurrency=1) as batch:
            assert (await anext(batch)).result.text == "ok"
            with pytest.raises(ProviderError, match="no credits"):
                await anext(batch)
        assert len(model.requests) == 2

    async def test_a_failing_source_raises_after_the_items_that_were_running(self, autojump_clock):
        async def source():
            yield "1"
            raise OSError("disk")

        async with (
            open_engine(ScriptedModel(otherwise=echo)) as engine,
            engine.map(Agent("m"), source()) as batch,
        ):
            assert (await anext(batch)).result.text == "1"
            with pytest.raises(OSError, match="disk"):
                await anext(batch)

    async def test_progress_is_drawn_on_request(self, capsys, autojump_clock):
        async with open_engine(ScriptedModel(otherwise="ok")) as engine:
            async with engine.map(Agent("m", name="[b]"), ["x"] * 3, progress=True) as batch:
                await collect(batch)
        drawn = capsys.readouterr().err
        assert "[b]" in drawn
        assert "3/3" in drawn
