"""Generated trees of local and remote agents, under handovers, cancellation and tight budgets."""

import itertools
from collections import Counter

import trio
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st
from trio.testing import MockClock

from terzetto import Agent, Budget, Context, events, open_engine, tool
from terzetto.scopes import open_background
from terzetto.stores import MemoryStore
from terzetto.testing import Reply, ScriptedModel
from tests.engine.fleet import depot
from tests.engine.fleet.depot import delegate, plan, step
from tests.engine.fleet.simulated import SimulatedTemporal
from tests.scenes import collect, nap

DEPTH = 3


async def act(ctx: Context[list], name: int) -> int:
    """Have an effect, and take a while."""
    ctx.context.append(name)
    await trio.sleep(name % 3 / 2)
    return name


work, risky = tool(name="work")(act), tool(name="risky", require_approval=True)(act)


def agents(*, remote):
    """From the root down. `far` is remote if any is, and `near` never is."""
    levels = [Agent("m", name="level0", tools=[work, risky], loop_detection=False)]
    for level in range(1, DEPTH + 1):
        below = [
            levels[0].as_tool(name=it, remote=remote and it == "far", lifecycle="sync")
            for it in ("far", "near")
        ]
        levels.insert(0, evolve(levels[0], name=f"level{level}", tools=[work, risky, *below]))
    return levels


def rounds(depth):
    calls = st.sampled_from(["work", "work", "risky"])
    if depth:
        calls |= st.tuples(st.sampled_from(["far", "far", "near"]), rounds(depth - 1))
    return st.lists(st.lists(calls, min_size=1, max_size=3), min_size=1, max_size=2)


def numbered(tree, names):
    def call(it):
        return step(it, name=next(names)) if isinstance(it, str) else delegate(it[0], *numbered(it[1], names))

    return [[call(it) for it in calls] for calls in tree]


async def play(prompt, *, remote, budget=None, handovers=(), cancel_after=None):
    """Run to the end, approving everything and lifting the budget once it is spent."""
    effects, results, seen, fleet, store = [], [], [], SimulatedTemporal(), MemoryStore(lease=3600)
    model = ScriptedModel(otherwise=lambda request: slowly(depot.reply(request)))
    levels = agents(remote=remote)

    async def disturb():
        for delay, choice in handovers:
            await trio.sleep(delay)
            fleet.hand_over(choice)

    async with (
        open_engine(model, store=store, fleet=fleet) as engine,
        open_engine(model, store=store, fleet=fleet) as worker,
        open_background() as nursery,
    ):
        fleet.serve(nursery, worker, levels, lambda _: effects)
        nursery.start_soon(disturb)
        options = {"conversation": "root", "context": effects}
        while not results or results[-1].status not in ("complete", "cancelled"):
            if results and results[-1].status == "stopped":
                budget = None
            answers = [pending.approve() for pending in results[-1].pending] if results else []
            with trio.fail_after(3000):
                run = await engine.spawn(
                    levels[0], None if results else prompt, answers=answers, budget=budget, **options
                )
                if cancel_after is not None:
                    await trio.sleep(cancel_after)
                    run.cancel()
                results.append(await run.result())
            seen += await collect(run.events())
            assert all(workflow.ended.is_set() for workflow in fleet.workflows.values())
    return effects, results, seen, len(model.requests)


def slowly(said):
    return Reply(*said if isinstance(said, list) else [said], delay=0.3)


def simulate(prompt, **options):
    return trio.run(lambda: play(prompt, **options), clock=MockClock(autojump_threshold=0))


def assert_paired(seen):
    for start, end in ((events.RunStarted, events.RunEnded), (events.CallStarted, events.CallEnded)):
        count = [
            Counter((it.route, it.path, getattr(it, "key", "")) for it in seen if type(it) is kind)
            for kind in (start, end)
        ]
        assert count[0] == count[1]


prompts = rounds(DEPTH).map(lambda tree: plan(*numbered(tree, itertools.count())))
handovers = st.lists(st.tuples(st.floats(0, 2), st.integers(0, 5)), max_size=6)
limits = st.none() | st.integers(1, 20)
QUICK = settings(max_examples=settings().max_examples // 4)


@QUICK
@given(prompts, handovers, limits, st.random_module())
def test_placement_and_handovers_change_no_outcome_and_break_no_budget(prompt, handovers, requests, schedule):
    local_effects, local, _, local_requests = simulate(prompt, remote=False)
    effects, results, seen, sent = simulate(
        prompt, remote=True, handovers=handovers, budget=Budget(requests=requests)
    )

    assert (results[-1].text, sorted(effects)) == (local[-1].text, sorted(local_effects))
    assert results[-1].conversation.usage == local[-1].conversation.usage
    assert sum(result.usage.requests for result in results) == sent == local_requests
    stops = [result.conversation.usage.requests for result in results if result.status == "stopped"]
    assert stops == ([requests] if requests and requests < sent else [])
    assert_paired(seen)


@QUICK
@given(prompts, handovers, limits, st.floats(0, 5), st.random_module())
def test_a_cancelled_tree_leaves_nothing_running_and_counts_all_it_spent(
    prompt, handovers, calls, delay, schedule
):
    options = {"handovers": handovers, "budget": Budget(tool_calls=calls), "cancel_after": delay}
    effects, results, seen, sent = simulate(prompt, remote=True, **options)

    assert len(effects) == len(set(effects))
    assert results[-1].conversation.usage.requests == sent
    assert results[0].usage.tool_calls <= (calls or results[0].usage.tool_calls)
    assert_paired(seen)


async def test_a_parent_that_changes_hands_remembers_what_it_has_lent(autojump_clock):
    def napping(seconds):
        return delegate("far", [step("nap", seconds=seconds)], *[[step("work", name=0)]] * 40)

    child = Agent("m", name="child", tools=[nap, work], loop_detection=False)
    parent = Agent("m", name="parent", tools=[child.as_tool(name="far", remote=True, lifecycle="sync")])
    fleet, model = SimulatedTemporal(), ScriptedModel(otherwise=depot.reply)
    async with open_engine(model, store=MemoryStore(), fleet=fleet) as engine, open_background() as nursery:
        fleet.serve(nursery, engine, [parent, child], lambda _: [])
        # One child sleeps on its loan while the other, under the next parent, takes all that is free.
        id = await engine.fleet.submit(parent, plan([napping(100), napping(10)]), budget=Budget(requests=32))
        await trio.sleep(5)
        fleet.workflows[id].shift.hand_over()
        result = await engine.fleet.result(id)

    assert (result.reason, result.usage.requests, len(model.requests)) == ("budget_requests", 32, 32)
