import io

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from terzetto import Agent, Call, Limits, Price, ProviderError, ToolError, open_engine, tool
from terzetto.cli.drawing import draw
from terzetto.cli.live import LiveScreen
from terzetto.cli.outline import Node, Outline
from terzetto.testing import Reply, ScriptedModel, call

STATES = ["queued", "running", "waiting", "done", "failed", "cancelled"]


def plain(outline, height=99, width=None):
    return [line.plain for line in draw(outline, height, width)]


async def test_a_run_and_its_journal_give_the_same_tree():
    @tool
    async def look(at: str) -> str:
        raise ToolError("Too dark.")

    @tool(require_approval=True)
    async def buy() -> None: ...

    scout = Agent("scout", name="scout", tools=[look, buy])
    lead = Agent("lead", name="lead", tools=[scout.as_tool(lifecycle="sync")])
    model = ScriptedModel(
        by_model={"lead": [call("scout", prompt="Go")], "scout": [call("look", at="it"), call("buy")]},
        prices={"lead": Price(100, 100), "scout": Price(100, 100)},
    )
    live = Outline("lead")
    async with open_engine(model) as engine, engine.open_run(lead, "Plan") as run:
        async for event in run.events():
            live.take(event)
    assert plain(live) == [
        "? lead  waiting  45 tokens $0.0045",
        '└─ ? scout prompt="Go"  waiting  30 tokens $0.0030',
        '   ├─ ✗ look at="it"  failed: Too dark.',
        "   └─ ? buy  waiting for approval",
        "2 agents, 3 calls, 45 tokens $0.0045",
    ]
    assert plain(Outline.of(run.conversation)) == plain(live)


def test_among_thousands_of_children_the_few_that_need_attention_are_shown():
    outline = Outline("lead")
    for number in range(5000):
        child = Node(outline.root)
        child.name = f"child{number}"
        child.become({1234: "waiting", 4321: "running"}.get(number, "failed" if number % 50 == 0 else "done"))
    lines = plain(outline, 12)
    assert len(lines) == 12
    assert {"├─ ? child1234  waiting", "├─ ● child4321", "├─ ✗ child0  failed"} < set(lines)
    assert lines[-2] == "└─ 4,991 more: 4,898 done, 93 failed"


@given(
    st.lists(st.tuples(st.integers(0, 99), st.sampled_from(STATES))), st.integers(2, 30), st.integers(1, 90)
)
def test_any_tree_fits_the_terminal_and_is_whole_if_it_can_be(growth, height, width):
    outline = Outline("lead")
    nodes = [outline.root]
    for parent, state in growth:
        nodes.append(node := Node(nodes[parent % len(nodes)]))
        node.name = "名前" * 20
        node.become(state, "A note")
    lines = draw(outline, height, width)
    assert len(lines) <= height
    assert max(line.cell_len for line in lines) <= width
    if len(nodes) < height:
        assert sum("名前" in line for line in plain(outline, height)) == len(growth)


@pytest.mark.parametrize(
    "hostile", ["[bold red]x[/] :smile: [/nothing]", "\x1b[2J\x1b]52;c;eA==\x07\x9b1m\u202e"]
)
async def test_what_a_model_writes_is_drawn_as_text(hostile, autojump_clock):
    console = Console(file=io.StringIO(), force_terminal=True, color_system=None, width=200)
    screen = LiveScreen("lead", console)
    failed = Reply("Void", error=ProviderError(hostile, failure="transient"))
    model = ScriptedModel([hostile, Call("", hostile, hostile)], failed, hostile)
    async with open_engine(model) as engine, engine.open_run(Agent("m"), "Hi") as run:
        async for event in run.events():
            screen.take(event)
    console.print(screen.frame())
    shown = console.file.getvalue()
    assert shown.count(ascii(hostile)[1:-1]) >= 4
    assert not {"\x1b", "\x07", "\x9b", "\u202e"} & set(shown)
    assert "Void" not in shown


async def test_calls_are_drawn_in_the_models_order_and_those_yet_to_start_are_counted(autojump_clock):
    @tool
    async def nap(n: int) -> None:
        await trio.sleep(10)

    agent = Agent("m", tools=[nap], limits=Limits(concurrency=11))
    model = ScriptedModel([call("nap", n=n) for n in range(30)])
    outline = Outline("lead")
    async with open_engine(model) as engine, engine.open_run(agent, "Rest") as run:
        with trio.move_on_after(1):
            async for event in run.events():
                outline.take(event)
    assert plain(outline)[1:-1] == [*(f"├─ ● nap n={n}" for n in range(11)), "└─ 19 more queued"]
