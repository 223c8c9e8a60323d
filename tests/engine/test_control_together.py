"""The guarantees, with hooks, repair, compaction, tool sets and detection all switched on."""

import itertools
from collections import Counter

import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from terzetto import (
    Agent,
    Compaction,
    Context,
    Conversation,
    LoopDetection,
    LoopGuard,
    ModelRepair,
    ProviderError,
    Usage,
    open_engine,
    step_count_is,
    tool,
)
from terzetto.hooks import PreToolUse, PreToolUseResult, SessionEnd, SessionStart
from terzetto.protocol import history
from terzetto.protocol.events import HistoryCompacted
from terzetto.protocol.shrinking import tokens
from terzetto.testing import Reply, ScriptedModel, call

WINDOW = 1500
FORBIDDEN = 13

calls = st.builds(
    lambda name, n: call(name, n=n),
    st.sampled_from(["work", "work", "gated", "slow", "absent"]),
    st.sampled_from([1, 2, 9, FORBIDDEN, "broken"]),
)


@settings(max_examples=120)
@given(
    rounds=st.lists(st.lists(calls, min_size=1, max_size=4), min_size=3, max_size=14),
    repairs=st.lists(st.sampled_from([1, FORBIDDEN, '"worse"']), min_size=1, max_size=3),
    cancellations=st.lists(st.integers(1, 40), max_size=3),
    most_rounds=st.integers(2, 14),
    window=st.sampled_from([None, WINDOW]),
    strict=st.booleans(),
)
def test_the_guarantees_hold(rounds, repairs, cancellations, most_rounds, window, strict):
    script, repairs = list(rounds), itertools.cycle(repairs)
    ran, passed, sessions, sent = [], {}, Counter(), []

    async def body(ctx: Context, n: int) -> str:
        ran.append((ctx.call.call_id, n))
        await trio.sleep(1)
        return "x" * 15 * n

    async def guard(use):
        await trio.sleep(0.3)
        n = use.tool_input["n"]
        if n == FORBIDDEN or not isinstance(n, int):
            return PreToolUseResult(block=True)
        passed[use.call_id] = n + 100
        return PreToolUseResult(mutated_input={"n": n + 100})

    def respond(request):
        if request.settings.model == "repair":
            return Reply(f'{{"n": {next(repairs)}}}', delay=0.7)
        if request.settings.model == "summary":
            return Reply("Work was done.", delay=0.7)
        assert history.mend(request.items) == (tuple(request.items), [])
        sent.append(request)
        if tokens(request.items) > WINDOW:
            return ProviderError("too long", status=400, failure="overflow")
        # The final turn gets calls too, as from a model that ignores its tool choice.
        return Reply(*script.pop(0) if script else ["done"], usage=Usage(tokens(request.items), 5), delay=0.7)

    agent = Agent(
        "m",
        tools=[
            tool(name="work")(body),
            tool(name="gated", require_approval=True)(body),
            tool(name="slow", lifecycle="background")(body),
        ],
        active_tools=lambda turn: None if turn.number % 3 else ["work", "gated"],
        hooks={
            PreToolUse: guard,
            SessionStart: lambda _: sessions.update(["start"]),
            SessionEnd: lambda _: sessions.update(["end"]),
        },
        repair=ModelRepair("repair"),
        compaction=Compaction(window, model="summary"),
        loop_detection=LoopDetection.strict() if strict else LoopDetection(observe=1, steer=2, stop=4),
        loop_guard=LoopGuard,
        stop_when=step_count_is(most_rounds),
    )
    model = ScriptedModel(otherwise=respond)

    async def play():
        options, compactions = {"input": "go"}, 0
        for seconds in itertools.chain(cancellations, itertools.repeat(10**6)):
            async with open_engine(model) as engine, engine.open_run(agent, **options) as live:
                with trio.move_on_after(seconds / 3):
                    await live.result()
                live.cancel()
                result = await live.result()
                compactions += sum([isinstance(it, HistoryCompacted) async for it in live.events(after=0)])
            if result.status in ("complete", "stopped"):
                return result, compactions
            saved = Conversation.from_json(result.conversation.to_json(), trusted=True)
            options = {"conversation": saved, "answers": [it.approve() for it in result.pending]}

    result, compactions = trio.run(play, clock=trio.testing.MockClock(autojump_threshold=0))

    items = result.conversation.items
    assert history.mend(items) == (tuple(items), []), "paired"
    assert all(passed.get(id) == n for id, n in ran), "gated"
    assert len(ran) == len(set(ran)), "once"
    assert result.conversation.usage.requests == len(model.requests), "accounted"
    rewritten = sum(b.items[: len(a.items)] != a.items for a, b in itertools.pairwise(sent))
    assert rewritten <= compactions, "stable"
    assert len({repr(each.settings.tools) for each in sent}) == 1, "stable"
    assert sessions["start"] == sessions["end"]
