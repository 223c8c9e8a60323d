import pytest

from terzetto import (
    Agent,
    CallbackError,
    Context,
    Only,
    Rule,
    ServerTool,
    Situation,
    ToolSet,
    UsageError,
    tool,
)
from terzetto.providers import Compatible
from terzetto.testing import ScriptedModel, call, open_server
from tests.scenes import add, errors, nap, outputs, run

CLOCK = ServerTool({"type": "openrouter:datetime"})
ADD, NAP = call("add", a=1, b=2), call("nap", seconds=0)
ALL = ToolSet([add, nap, CLOCK])


async def offers(*steps, **options):
    """The tools and the choice of each request, and the errors that the model was told."""
    result = await run(model := ScriptedModel(*steps, "done"), Agent("m", **options))
    seen = [([it.name for it in each.settings.tools], each.settings.tool_choice) for each in model.requests]
    return seen, errors(result.conversation.items)


def by_turn(*names):
    return lambda turn: names[turn.number]


class TestInAnAgent:
    async def test_tools_that_are_never_active_are_neither_sent_nor_run(self):
        seen, told = await offers(NAP, tools=[add, nap, CLOCK], active_tools=["add", "unknown"])
        assert seen[0] == (["add", CLOCK.name], None)
        assert told == ["There is no tool named 'nap'. Available tools: add."]
        assert (await offers(tools=[add], active_tools=[]))[0] == [([], None)]
        assert (await offers(tools=ALL.deactivate("nap", CLOCK.name)))[0] == [(["add"], None)]

    async def test_tools_that_come_and_go_are_narrowed_by_the_choice(self):
        seen, told = await offers(
            NAP, NAP, NAP, tools=[add, nap], active_tools=by_turn(["add"], None, [], "nap")
        )
        assert [choice for _, choice in seen] == [Only("add", "auto"), None, "none", Only("nap", "auto")]
        assert {tuple(tools) for tools, _ in seen} == {("add", "nap")}
        assert len(told) == 2

    async def test_server_tools_and_the_task_tool_stay_allowed(self):
        tools = [add, Agent("m", name="child").as_tool(), CLOCK]
        seen, _ = await offers(tools=tools, active_tools=lambda turn: ["child"])
        assert seen[0][1] == Only(["child", "openrouter:datetime", "task"], "auto")

    async def test_one_of_two_server_tools_of_a_type_is_taken_out(self):
        both = ToolSet([ServerTool({"type": "search"}, id) for id in "ab"])
        seen, _ = await offers(tools=both.deactivate_when("a", lambda turn: True))
        assert seen[0][0] == ["b"]

    @pytest.mark.parametrize("choice", ["required", Only(["add", "nap"])])
    async def test_a_forced_choice_is_narrowed_and_still_relaxes(self, choice):
        seen, _ = await offers(ADD, tools=[add, nap], tool_choice=choice, active_tools=by_turn("add", "nap"))
        assert [choice for _, choice in seen] == [Only("add"), Only("nap", "auto")]

    async def test_a_set_follows_the_state_from_turn_to_turn(self):
        @tool
        async def log_in(ctx: Context) -> str:
            ctx.set_shared(user="ada")
            return "welcome"

        tools = ToolSet([log_in, add]).activate_when("add", lambda turn: "user" in turn.shared)
        result = await run(ScriptedModel(ADD, call("log_in"), ADD, "done"), Agent("m", tools=tools))
        assert len(errors(result.conversation.items)) == 1
        assert outputs(result.conversation.items)[1:] == ["welcome", "3"]

    async def test_a_mutable_set_and_a_situation_are_read_anew(self):
        tools = ToolSet([add, nap], mutable=True).with_situations({"late": Situation(disabled="add")})
        tools.in_situation(by_turn(None, None, "late"))
        seen, _ = await offers(lambda _: tools.deactivate("nap") and ADD, ADD, tools=tools)
        assert [choice for _, choice in seen] == [None, Only("add", "auto"), "none"]

    async def test_a_rule_that_raises_fails_the_run(self):
        with pytest.raises(CallbackError, match="ToolSet"):
            await offers(tools=ALL.deactivate_when("add", lambda turn: 1 / 0))

    async def test_the_tools_on_the_wire_stay_the_same(self):
        agent = Agent("m", tools=[add, nap], active_tools=by_turn(["add"], ["nap"]))
        async with open_server([ADD, "done"]) as server:
            await run(Compatible(server.url, api="responses"), agent)
        first, second = (each.body for each in server.requests)
        assert first["tools"] == second["tools"]
        only_nap = [{"type": "function", "name": "nap"}]
        assert second["tool_choice"] == {"type": "allowed_tools", "mode": "auto", "tools": only_nap}


def test_a_resolution_says_what_is_on_and_why():
    tools = ALL.deactivate("add").activate_when("add", bool).deactivate_when("nap", bool)
    assert tools.resolve(False).enabled == ["nap", "server:openrouter:datetime"]
    resolved = tools.resolve(True)
    assert (resolved.tools, resolved.active_names, resolved.disabled) == ((add, CLOCK), ["add"], ["nap"])
    assert [it.reason for it in resolved.status.values()] == ["activate_when", "deactivate_when", "default"]


def test_changes_give_a_new_set_unless_it_is_mutable():
    assert (ALL.deactivate("add").resolve().disabled, ALL.resolve().disabled) == (["add"], [])
    mutable = ALL.clone(mutable=True)
    clone = mutable.clone()
    assert mutable.deactivate("add") is mutable
    assert (mutable.resolve().disabled, clone.resolve().disabled) == (["add"], [])


def test_a_situation_overlays_the_rules_that_it_mentions():
    conditional = {"nap": bool, CLOCK.name: Rule("deactivate_when", bool)}
    situations = {"open": Situation(enabled="add"), "maybe": Situation(conditional=conditional)}
    tools = ALL.deactivate("add", "nap").with_situations(situations)
    assert [it.reason for it in tools.resolve(situation="open").status.values()][:2] == [
        "situation",
        "deactivate",
    ]
    assert tools.resolve(True, situation="maybe").enabled == ["nap"]
    with pytest.raises(UsageError, match="no situation 'open'"):
        tools.with_situations({}).resolve(situation="open")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: ToolSet([add, add]),
        lambda: ToolSet([CLOCK, CLOCK]),
        lambda: ToolSet([print]),
        lambda: ALL.activate("absent"),
        lambda: ALL.deactivate_when("add", offers),
        lambda: ALL.with_situations({"x": Situation(enabled="add", disabled="add")}),
        lambda: ALL.with_situations({"x": Situation(enabled="absent")}),
        lambda: ALL.in_situation("absent"),
        lambda: Agent("m", tools=[ALL, add]),
        lambda: Agent("m", tools=[add], active_tools=[add]),
    ],
)
def test_mistakes_are_raised_where_they_are_written(mistake):
    with pytest.raises(UsageError):
        mistake()
