"""Budgets over a tree."""

import pytest
import trio

from terzetto import (
    Agent,
    Assignment,
    Budget,
    Conversation,
    Price,
    ProviderError,
    Usage,
    UsageError,
    open_engine,
    step_count_is,
    subagent,
    tool,
)
from terzetto.testing import Reply, ScriptedModel, call
from tests.playing import late, outputs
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


async def test_so_does_a_subagent_with_no_price_at_any_depth(autojump_clock):
    model = family(2, prices={"parent": Price(input=1, output=1)})
    with pytest.raises(UsageError, match="price of 'child'"):
        await run(model, Agent("parent", tools=[parent.as_tool()]), budget=Budget(cost=1))
    assert model.requests == []


async def test_a_subagent_that_a_function_chooses_raises_before_its_own_first_request(autojump_clock):
    @subagent(name="child")
    def choose(prompt: str):
        return Assignment(child, prompt)

    model = family(2, prices={"parent": Price(input=1, output=1)})
    with pytest.raises(UsageError, match="price of 'child'") as caught:
        await run(model, Agent("parent", tools=[choose]), budget=Budget(cost=1))
    assert (len(model.requests), caught.value.result.status) == (1, "failed")


@pytest.mark.parametrize("budget", [Budget(tokens=200_000), Budget(cost=0.2)])
@pytest.mark.parametrize("first_child", [5, 4000])
async def test_a_short_first_answer_does_not_let_a_wide_fan_out_past_the_budget(
    budget, first_child, autojump_clock
):
    class Reporting(ScriptedModel):
        reports_cost = True

    def answer(tokens):
        return Reply("found", usage=Usage(10, tokens, cost=(10 + tokens) / 1e6), delay=5)

    fan_out = Reply(*[call("child", prompt=str(n)) for n in range(300)], usage=Usage(10, 20, cost=1e-9))
    model = Reporting(by_model={"parent": [fan_out], "child": [answer(first_child)]}, otherwise=answer(4000))
    result = await run(model, parent, budget=budget)
    assert result.usage.total_tokens == pytest.approx(200_000, abs=4010)
    assert trio.current_time() <= 30, "the children still ran side by side"


@pytest.mark.parametrize("budget", [Budget(tokens=5000), Budget(cost=0.005)])
async def test_a_server_that_reports_no_usage_is_charged_by_size(budget, autojump_clock):
    model = ScriptedModel(otherwise=Reply("four" * 1000, usage=None), prices={"m": Price(input=1, output=1)})
    async with open_engine(model) as engine, engine.map(Agent("m"), ["x"] * 20, budget=budget) as batch:
        await collect(batch)
    assert len(model.requests) == batch.usage.unknown_requests == 4


async def test_the_clock_stops_a_run_and_a_larger_budget_resumes_it(autojump_clock):
    model, agent = ScriptedModel(call("nap", seconds=60), "ok"), Agent("m", tools=[nap])
    result = await run(model, agent, budget=Budget(seconds=5))
    assert (result.status, result.reason, trio.current_time()) == ("stopped", "budget_seconds", 5)
    assert (await run(model, agent, None, conversation=result.conversation)).text == "ok"


@pytest.mark.parametrize("budget", [Budget(requests=1), Budget(tool_calls=1), Budget(tokens=20)])
@pytest.mark.parametrize(("rounds", "status", "choice"), [(9, "complete", None), (1, "stopped", "none")])
async def test_a_run_that_ran_out_goes_on_as_it_would_have(budget, rounds, status, choice):
    model = ScriptedModel([call("add", a=1, b=1), call("add", a=2, b=2)], "ok")
    agent = Agent("m", tools=[add], stop_when=step_count_is(rounds))
    stopped = await run(model, agent, budget=budget)
    assert stopped.reason.startswith("budget_")
    result = await run(model, agent, None, conversation=stopped.conversation)
    assert (result.status, result.text, model.requests[1].settings.tool_choice) == (status, "ok", choice)


@pytest.mark.parametrize("lifecycle", ["background", "sync"])
@pytest.mark.parametrize(
    "budgets",
    [
        [Budget(requests=n) for n in (1, 4, 9)],
        [Budget(tokens=n) for n in (600, 3000)],
        [Budget(tool_calls=7)],
    ],
    ids=["requests", "tokens", "calls"],
)
async def test_subagents_that_ran_out_resume_in_place_at_any_depth(lifecycle, budgets, autojump_clock):
    middle = Agent("middle", name="middle", tools=[child.as_tool(lifecycle=lifecycle)])
    root = Agent("root", tools=[middle.as_tool(lifecycle=lifecycle)])

    def step(request):
        is_first, name = len(request.items) == 1, request.settings.model
        if name == "child":
            return looping(request) if len(request.items) < 5 else "found"
        if is_first:
            return call("middle", prompt="go") if name == "root" else [call("child", prompt="go")] * 3
        results = [each.get("result") for each in late(request)] or outputs(request)
        return "waiting" if "pending" in results[0] else "+".join(results)

    model, options = ScriptedModel(otherwise=step), {"input": "go"}
    for budget in budgets:
        stopped = await run(model, root, budget=budget, **options)
        assert (stopped.status, stopped.reason[:7]) == ("stopped", "budget_")
        saved = Conversation.from_json(stopped.conversation.to_json(), trusted=True)
        options = {"input": None, "conversation": saved}
    result = await run(model, root, **options)
    assert (result.status, result.text) == ("complete", "found+found+found")
    assert [request.settings.model for request in model.requests].count("child") == 9
    assert result.conversation.usage.requests == len(model.requests)


async def test_new_input_after_a_spent_budget_gives_up_on_the_subagents(autojump_clock):
    stopped = await run(model := family(2), parent, budget=Budget(requests=4))
    result = await run(model, parent, "never mind", conversation=stopped.conversation)
    assert ([each["status"] for each in late(result)], result.usage.requests) == (["cancelled"] * 2, 1)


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
