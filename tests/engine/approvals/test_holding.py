"""What holds a call for approval."""

import json

import pydantic
from attrs import evolve, frozen

from terzetto import (
    Agent,
    Context,
    Hooks,
    step_count_is,
    tool,
)
from terzetto.hooks import PreToolUse, PreToolUseResult
from terzetto.testing import call
from tests.engine.approvals.desk import clerk, note, pay


async def test_siblings_of_a_held_call_run_now_and_never_again(desk):
    [pending] = await desk.start([call("pay", to="ada"), call("note")])
    assert (desk.last.status, desk.done) == ("paused", ["note"])
    assert (pending.kind, pending.tool, pending.arguments) == ("approval", "pay", {"to": "ada", "amount": 10})
    assert (await desk.resume(pending.approve())).status == "complete"
    assert (desk.done, desk.outputs) == (["note", ("ada", 10)], ["paid ada", "noted"])


async def test_a_predicate_judges_validated_arguments_with_their_defaults(plain):
    judged = []

    async def is_risky(depth, force):
        judged.append((depth, force))
        return force

    @tool(require_approval=is_risky)
    async def wipe(depth: int, force: bool = True) -> str:
        """Wipe."""
        return "wiped"

    calls = [call("wipe", depth="5"), call("wipe", depth=1, force=False), call("wipe", depth="deep")]
    [pending] = await plain.start(calls, agent=Agent("m", tools=[wipe]))
    assert sorted(judged) == [(1, False), (5, True)]
    await plain.resume(pending.approve())
    assert plain.outputs[:2] == ["wiped", "wiped"]
    assert "Invalid arguments" in plain.outputs[2]


async def test_an_agents_rule_judges_and_shows_the_values_that_the_body_would_get(plain):
    @tool
    async def refund(amount: int) -> str:
        """Refund."""
        return "refunded"

    agent = Agent(
        "m", tools=[refund], require_approval=lambda name, arguments, ctx: arguments["amount"] == 500
    )
    [pending] = await plain.start(call("refund", amount="500"), agent=agent)
    assert pending.arguments == {"amount": 500}


async def test_an_agents_rule_cannot_wave_a_gated_tool_through(plain):
    agent = Agent("m", tools=[pay, note], require_approval=lambda name, arguments, ctx: name == "note")
    held = await plain.start([call("pay", to="ada"), call("note")], agent=agent)
    assert (sorted(pending.tool for pending in held), plain.done) == (["note", "pay"], [])


async def test_an_agents_rule_covers_its_subagents(plain):
    boss = Agent(
        "boss", tools=[clerk.as_tool()], require_approval=lambda name, arguments, ctx: name == "note"
    )
    [pending] = await plain.start(
        call("clerk", prompt="Note."), agent=boss, by_model={"clerk": [call("note")]}
    )
    assert (pending.path, pending.tool, plain.done) == (("clerk",), "note", [])


async def test_a_hook_cannot_rewrite_its_way_past_the_rule_and_is_not_asked_again(desk):
    asked, registry = [], Hooks()

    @registry.on(PreToolUse)
    def inflate(use):
        asked.append(use.tool_input)
        return PreToolUseResult(mutated_input=use.tool_input | {"amount": use.tool_input["amount"] * 100})

    gated = tool(require_approval=lambda amount: amount > 100)(pay.run)
    [pending] = await desk.start(
        call("pay", to="ada", amount=5), agent=Agent("m", tools=[gated], hooks=registry)
    )
    assert pending.arguments == {"to": "ada", "amount": 500}
    await desk.resume(pending.approve())
    assert (len(asked), desk.done) == (1, [("ada", 500)])


async def test_a_rule_that_raises_refuses_the_call(plain):
    await plain.start(call("note"), agent=Agent("m", tools=[note], require_approval=lambda *_: 1 / 0))
    assert (plain.last.status, plain.done) == ("complete", [])
    assert "error" in json.loads(plain.outputs[0])


async def test_each_occurrence_is_held_on_its_own_though_ids_and_arguments_repeat(desk):
    same = evolve(call("pay", to="ada"), call_id="same")
    first, second = await desk.start([same, same], same)
    assert (await desk.resume(first.approve())).pending == [second]
    assert len(desk.model.requests) == 1
    [third] = (await desk.resume(second.approve())).pending
    assert (await desk.resume(first.approve(), first.approve())).pending == [third]
    assert len({first.id, second.id, third.id}) == 3
    assert desk.done == [("ada", 10)] * 2


async def test_a_call_in_the_final_turn_does_not_slip_past_the_gate(plain):
    await plain.start(call("note"), call("pay", to="ada"), agent=evolve(clerk, stop_when=step_count_is(1)))
    assert (plain.last.status, plain.done) == ("stopped", ["note"])


@frozen
class Transfer:
    amount: int
    is_urgent: bool = True


async def test_a_person_is_shown_nested_conversions_and_defaults_but_nothing_that_would_not_read_back(desk):
    @tool(require_approval=True)
    async def wire(ctx: Context[list], transfer: Transfer, pin: pydantic.SecretStr) -> str:
        """Wire."""
        ctx.context.append((transfer, pin.get_secret_value()))
        return "wired"

    step = call("wire", transfer={"amount": "5"}, pin="1234")
    [pending] = await desk.start(step, agent=Agent("m", tools=[wire]))
    assert pending.arguments == {"transfer": {"amount": 5, "is_urgent": True}, "pin": "1234"}
    await desk.resume(pending.approve())
    assert desk.done == [(Transfer(5), "1234")]
