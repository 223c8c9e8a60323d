import json

import pytest

from terzetto import Agent, Budget, ModelRepair, tool
from terzetto.hooks import PreToolUse
from terzetto.testing import ScriptedModel, call
from tests.playing import play
from tests.scenes import add, errors, outline, outputs, run

BAD = call("add", a="one", b=2)


@tool(require_approval=True)
async def pay(amount: int) -> str:
    return "paid"


async def repaired(repair, step, **options):
    return (await play([add, pay], step, agent={"repair": repair, **options})).conversation.items


@pytest.mark.parametrize("step", [BAD, call("add", "{a: 1"), call("plus", a=1, b=2)])
async def test_a_mended_call_meets_the_gate_and_is_what_the_history_keeps(step):
    asked, gated = [], []

    def repair(broken):
        asked.append(broken)
        return broken.mended({"a": 1, "b": 2}, name="add")

    _, mended, output, _ = await repaired(repair, step, hooks={PreToolUse: gated.append})
    [broken] = asked
    assert (outline(broken.messages), list(broken.tools)) == (["user: go"], ["add", "pay"])
    assert (mended.call_id, mended.name, output.content) == (broken.call.call_id, "add", "3")
    assert [it.tool_input for it in gated] == [json.loads(mended.arguments)]


async def test_a_sound_call_is_left_alone():
    asked = []
    assert outputs(await repaired(asked.append, call("add", a=1, b=2))) == ["3"]
    assert not asked


@pytest.mark.parametrize(
    "repair",
    [
        lambda broken: None,
        lambda broken: 1 / 0,
        lambda broken: {"a": 1, "b": 2},
        lambda broken: broken.mended(name="absent"),
        lambda broken: broken.mended({"a": 1}),
    ],
)
async def test_a_failed_repair_is_not_tried_again_and_keeps_the_first_error(repair):
    asked = []
    [told] = map(json.loads, outputs(await repaired(lambda it: asked.append(it) or repair(it), BAD)))
    assert (len(asked), told["code"]) == (1, "repair_failed")
    assert str(asked[0].error) in told["error"]


async def test_a_mended_call_that_needs_approval_is_neither_offered_nor_run():
    [error] = errors(await repaired(lambda broken: broken.mended({"amount": 1}, name="pay"), BAD))
    assert "needs approval is not repaired" in error


@pytest.mark.parametrize(
    ("reply", "expected"),
    [('```json\n{"a": 1, "b": 2}\n```', "output 3"), ('{"a": 1, "b": 2}', "output 3"), ("Sorry!", "error")],
)
async def test_the_stock_repair_asks_a_model_with_tools_off(reply, expected):
    model = ScriptedModel(BAD, "done", by_model={"small": [reply]})
    params = {"provider": {"data_collection": "deny"}, "max_output_tokens": 5}
    result = await run(model, Agent("m", tools=[add], repair=ModelRepair("small"), params=params))
    aside = model.requests[1]
    assert (aside.settings.tools, aside.settings.params) == ((), {"provider": {"data_collection": "deny"}})
    assert all(part in aside.items[0].text for part in (BAD.arguments, '"integer"', "Error: "))
    assert outline(result.conversation.items) == ["user: go", "call add", expected, "assistant: done"]
    assert (result.usage.requests, result.usage.input_tokens) == (3, 30)


async def test_a_repair_is_held_to_the_budget(caplog):
    agent = Agent("m", tools=[add], repair=ModelRepair())
    result = await run(ScriptedModel(BAD), agent, budget=Budget(requests=1))
    assert (result.reason, result.usage.requests, caplog.text) == ("budget_requests", 1, "")
