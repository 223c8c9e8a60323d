"""A remote subagent behaves as a local one does."""

import json

import pytest
import trio
from attrs import evolve

from terzetto import Agent, Answer, Budget, Limits, Refused, StaleApproval, UsageError, events, tool
from terzetto.fleet import FleetError
from terzetto.hooks import Hooks, PreToolUse, PreToolUseResult
from tests.engine.fleet import depot
from tests.engine.fleet.depot import ENDLESS, boss, delegate, loader, packer, plan, step
from tests.scenes import collect, errors, outputs, run

NOTES = [[step("note", text=f"{n}")] for n in range(20)]


def all_local():
    local = evolve(
        loader,
        tools=[*depot.TOOLS, *[packer.as_tool(name=it, lifecycle="sync") for it in ("packer", "nearby")]],
    )
    return evolve(boss, tools=[packer.as_tool(lifecycle="sync"), local.as_tool(lifecycle="sync")])


async def test_results_ids_usage_and_events_are_those_of_a_local_tree(site):
    prompt = plan(
        [delegate("loader", [delegate("packer", [step("where")])], [delegate("nearby", [step("where")])])]
    )
    journaled = (
        events.RunStarted,
        events.RunEnded,
        events.InputAccepted,
        events.RequestStarted,
        events.RequestEnded,
    )
    journaled += (events.CallStarted, events.CallEnded, events.CallOutput)

    async def observe(engine, agent):
        async with engine.open_run(agent, prompt, conversation="trip", labels=site.labels) as live:
            seen = [it for it in await collect(live.events()) if isinstance(it, journaled)]
            result = await live.result()
        await engine.store.delete("trip")
        assert await engine.store.list() == []
        return result.text, result.usage, [(type(it), it.path) for it in seen], seen[-1]

    async with site.worker(), site.engine() as engine:
        remote, local = await observe(engine, boss), await observe(engine, all_local())

    assert remote[1:] == local[1:]
    assert [answer.split()[::2] for answer in remote[0].split(" | ")] == [
        ["trip", "loader/packer"],
        ["trip", "loader/packer"],
    ]


async def test_a_call_deep_in_remote_children_is_answered_under_its_own_key(site):
    child = delegate("packer", [step("where"), step("ask", question="Which?")])
    async with site.worker(), site.engine() as engine:
        paused = await engine.run(
            boss, plan([delegate("loader", [child])]), conversation="trip", labels=site.labels
        )
        [pending] = paused.pending
        result = await engine.run(boss, conversation="trip", answers=[Answer.resolve(pending.id, "That.")])

    assert (paused.status, pending.path) == ("paused", ("loader", "packer"))
    assert result.text == f"trip {pending.id[:-1]}0 loader/packer | That."
    assert (paused.usage.requests, result.usage.requests) == (3, 3)


async def test_a_remote_task_is_checked_steered_answered_and_cancelled(site):
    steered = delegate("later", [step("hold", text="a"), step("pay", to="ada")])
    prompt = plan([steered, delegate("later", [step("hold", text="b")])])
    async with site.worker(), site.engine() as engine:
        async with engine.open_run(boss, prompt, labels=site.labels, on_pending="wait") as live:
            await site.until(lambda: live.pending and len(site.done("hold")) == 2)
            first, second = [task.id for task in live.tasks()]
            assert live.task(first).status()["current_activity"] == "calling hold, pay"

            assert await live.send_to_task(first, "Hurry.")
            await live.answer(live.pending[0].approve())
            assert await live.cancel_task(second)
            await site.until(lambda: site.done("pay") and site.done("cut"))
            site.open_door()
            await live.result()

            assert live.task(first).result()["result"] == "held a | paid ada | Hurry."
            assert live.task(second).info.status == "cancelled"
    assert site.done("cut") == ["b"]


async def test_only_the_root_lets_an_approval_expire(site):
    hasty = evolve(packer, limits=Limits(approval_timeout=1))
    async with site.worker(hasty), site.engine() as engine:
        prompt = plan([delegate("packer", [step("pay", to="ada")])])
        async with engine.open_run(boss, prompt, labels=site.labels, on_pending="wait") as live:
            result = await live.result()

    assert "Nobody approved this call in time" in result.text
    assert site.effects.lines() == []


async def test_a_child_that_fails_leaves_its_siblings_alone(site):
    prompt = plan([delegate("packer", NOTES[0], 400), delegate("packer", NOTES[1])])
    async with site.worker(), site.engine() as engine:
        result = await engine.run(boss, prompt, labels=site.labels)

    assert errors(result.conversation.items) == ["packer failed with RunFailed."]
    assert (outputs(result.conversation.items)[1], result.usage.requests) == ("noted 1", 6)


async def test_parents_that_wait_leave_their_slots_to_their_children(site):
    prompt = plan([delegate("loader", [delegate("packer", each)]) for each in NOTES[:3]])
    async with site.worker(runs=1), site.engine() as engine:
        result = await engine.fleet.run(boss, prompt, labels=site.labels, budget=Budget(requests=14))

    assert (result.status, result.text) == ("complete", "noted 0 | noted 1 | noted 2")


@pytest.mark.parametrize(
    ("limit", "amount", "spent"),
    [
        ("requests", 25, lambda usage: usage.requests),
        ("tool_calls", 25, lambda usage: usage.tool_calls),
        ("tokens", 1500, lambda usage: usage.total_tokens),
        ("cost", 1.5, lambda usage: usage.cost),
    ],
)
async def test_a_budget_holds_across_workers(site, limit, amount, spent):
    prompt = plan([delegate("packer", ENDLESS), delegate("loader", [delegate("packer", ENDLESS)] * 2)])
    async with site.worker(), site.engine() as engine:
        result = await engine.run(boss, prompt, labels=site.labels, budget=Budget(**{limit: amount}))

    assert f"budget_{limit}" in (result.reason or result.text)
    assert spent(result.usage) <= amount
    assert len(site.done("note")) > 10
    if limit in ("requests", "tool_calls"):
        assert spent(result.usage) == amount


async def test_one_child_may_use_the_whole_budget(site):
    prompt = plan([delegate("packer", *NOTES[:6]), delegate("packer")])
    async with site.worker(), site.engine() as engine:
        result = await engine.run(boss, prompt, labels=site.labels, budget=Budget(requests=10, tool_calls=8))

    assert (result.status, errors(result.conversation.items), len(site.done("note"))) == ("complete", [], 6)


async def test_depth_counts_from_the_real_root(site):
    prompt = plan([delegate("loader", [delegate("nearby")])])
    async with site.worker(), site.engine() as engine:
        result = await engine.run(boss, prompt, labels=site.labels, budget=Budget(depth=1))

    assert "at most 1 deep" in result.text


def forbid_secrets(call):
    return PreToolUseResult(block="No secrets.") if call.tool_input.get("text") == "secret" else None


def notes_need_approval(name, arguments, ctx):
    return name == "note"


guarded = evolve(boss, hooks={PreToolUse: forbid_secrets}, require_approval=notes_need_approval)
RISKY = plan(
    [delegate("loader", [delegate("packer", [step("note", text="secret"), step("note", text="plain")])])]
)


async def test_the_guards_of_the_root_hold_two_workers_down(site):
    async with site.worker(guarded, loader, packer), site.engine() as engine:
        paused = await engine.run(guarded, RISKY, labels=site.labels)
        assert site.effects.lines() == []
        [pending] = paused.pending
        result = await engine.run(guarded, conversation=paused.conversation.id, answers=[pending.approve()])

    assert result.text == json.dumps({"error": "No secrets."}, separators=(",", ":")) + " | noted plain"


@pytest.mark.parametrize("served", [[boss], []], ids=["without them", "not at all"])
async def test_a_child_is_refused_if_workers_serve_its_guarded_parent(site, served):
    async with site.worker(*served, loader, packer), site.engine() as engine:
        with pytest.raises(
            FleetError, match=r"handler forbid_secrets of boss, .* notes_need_approval of boss"
        ):
            await engine.run(guarded, RISKY, labels=site.labels)

    assert site.effects.lines() == []


async def test_a_guard_that_is_added_too_late_stops_the_run(site):
    hooks = Hooks()
    prompt = plan([delegate("packer", [step("hold", text="a")])])
    async with site.worker(), site.engine() as engine:
        live = await engine.spawn(evolve(boss, hooks=hooks), prompt, labels=site.labels)
        await site.until(lambda: site.done("hold"))
        hooks.on(PreToolUse, forbid_secrets)
        with pytest.raises(FleetError, match="a hook was added"):
            await live.result()

    assert site.done("cut") == ["a"]


async def test_an_unknown_child_fails_the_run_until_a_worker_serves_it(site):
    prompt = plan([delegate("packer", NOTES[0])])
    async with site.engine() as engine:
        async with site.worker(Agent("m", name="other")):
            with pytest.raises(FleetError, match="serve no agent named 'packer', only other"):
                await engine.run(boss, prompt, conversation="trip", labels=site.labels)
        async with site.worker():
            assert (await engine.run(boss, conversation="trip")).text == "noted 0"


async def test_a_child_stays_remote_when_its_tool_no_longer_is(site):
    prompt = plan([delegate("packer", [step("pay", to="ada")])])
    async with site.worker(), site.engine() as engine:
        paused = await engine.run(boss, prompt, conversation="trip", labels=site.labels)
        result = await engine.run(all_local(), conversation="trip", answers=[paused.pending[0].approve()])
        [child] = await engine.store.list(parent="trip")

    assert (result.text, child.status) == ("paid ada", "complete")


async def test_a_child_is_reached_only_through_its_root(site):
    async with site.worker(), site.engine() as engine:
        await engine.run(
            boss, plan([delegate("packer", [step("pay", to="ada")])]), conversation="trip", labels=site.labels
        )
        [child] = await engine.store.list(parent="trip")
        answers = [pending.approve() for pending in (await engine.load(child.id)).pending]
        with pytest.raises(Refused, match="is a remote subagent of 'trip'"):
            await engine.send(child.id, answers=answers)
        with pytest.raises(Refused, match="is a remote subagent of 'trip'"):
            await engine.run(packer, conversation=child.id, answers=answers, context=site.effects)

    assert site.effects.lines() == []


async def test_an_approval_that_a_worker_cannot_act_on_is_not_used_up(site):
    async with site.engine() as engine:
        async with site.worker():
            prompt = plan([delegate("packer", [step("pay", to="ada")])])
            paused = await engine.run(boss, prompt, conversation="trip", labels=site.labels)
        answers = [paused.pending[0].approve()]
        async with site.worker(evolve(packer, tools=[tool(name="pay", require_approval=True)(pay_by_card)])):
            with pytest.raises(StaleApproval):
                await engine.run(boss, conversation="trip", answers=answers)
        async with site.worker():
            assert (await engine.run(boss, conversation="trip", answers=answers)).text == "paid ada"


async def pay_by_card(card: int) -> str:
    """Take other arguments than the tool that was approved."""


async def test_a_remote_tool_needs_a_fleet():
    with pytest.raises(UsageError, match=r"open_engine\(fleet="), trio.fail_after(10):
        await run(depot.MODEL, boss, plan([delegate("packer")]))
