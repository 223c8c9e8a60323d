"""Rounds, stop conditions, final answers and changing parameters."""

import attrs
import pytest

from terzetto import (
    Agent,
    Call,
    CallbackError,
    EmptyResponse,
    Image,
    InvalidOutput,
    Message,
    Only,
    Output,
    Reasoning,
    Text,
    Usage,
    UsageError,
    finish_reason_is,
    has_tool_call,
    max_cost,
    max_tokens_used,
    step_count_is,
    tool,
)
from terzetto.protocol import notices
from terzetto.testing import Reply, ScriptedModel, ScriptError, call
from tests.scenes import add, errors, nap, outline, outputs, run


def keeps_calling(request):
    return "done" if request.settings.tool_choice == "none" else call("add", a=len(request.items), b=1)


def choices(model):
    return [request.settings.tool_choice for request in model.requests]


async def test_a_follow_up_has_the_response_then_the_outputs_in_call_order(autojump_clock):
    model = ScriptedModel(
        [Reasoning("hm"), "On it.", call("nap", seconds=2), call("nap", seconds=1)], "Rested."
    )
    result = await run(model, Agent("m", tools=[nap]))
    assert (result.status, result.reason, result.text, result.output) == (
        "complete",
        None,
        "Rested.",
        "Rested.",
    )
    assert outline(model.requests[1].items) == [
        *("user: go", "reasoning", "assistant: On it."),
        *("call nap", "call nap", "output slept 2", "output slept 1"),
    ]
    assert result.usage == Usage(input_tokens=20, output_tokens=10, requests=2, tool_calls=2)
    assert [each.value for each in result.steps[0].results] == ["slept 2", "slept 1"]


async def test_a_conversation_continues_and_the_old_value_stays_as_it_was():
    model, agent = ScriptedModel("one", "two", "other"), Agent("m")
    first = await run(model, agent, "1")
    second = await run(model, agent, "2", conversation=first.conversation)
    fork = await run(model, agent, "3", conversation=first.conversation)
    assert outline(second.conversation.items) == ["user: 1", "assistant: one", "user: 2", "assistant: two"]
    assert outline(fork.conversation.items)[2:] == ["user: 3", "assistant: other"]
    assert len(first.conversation.items) == 2
    assert (second.usage.requests, second.conversation.usage.requests) == (1, 2)


async def test_continuing_a_finished_conversation_with_no_input_gives_its_answer_again():
    first = await run(ScriptedModel("one"), Agent("m"))
    again = await run(ScriptedModel(), Agent("m"), None, conversation=first.conversation)
    assert (again.status, again.text, again.usage.requests) == ("complete", "one", 0)


async def test_strings_and_images_make_one_user_message():
    model, image = ScriptedModel("A cat."), Image.from_bytes(b"png", "image/png")
    await run(model, Agent("m"), ["What is this?", image])
    assert model.requests[0].items == (Message("user", (Text("What is this?"), image)),)


async def test_missing_and_repeated_call_ids_are_replaced():
    one = '{"a": 1, "b": %d}'
    model = ScriptedModel(
        [Call("x", "add", one % 1), Call("x", "add", one % 2), Call("", "add", one % 3)],
        Call("x", "add", one % 4),
        "ok",
    )
    items = (await run(model, Agent("m", tools=[add]))).conversation.items
    ids = [item.call_id for item in items if isinstance(item, Call)]
    assert len(set(ids) - {""}) == 4
    assert [(item.call_id, item.content) for item in items if isinstance(item, Output)] == list(
        zip(ids, "2345", strict=True)
    )


async def test_a_broken_history_is_mended_once_and_no_tool_runs_again(caplog):
    broken = [Message("user", "hi"), Call("a", "add", "{}"), Output("ghost", "7"), Message("user", "well?")]
    model = ScriptedModel(otherwise="ok")
    result = await run(model, Agent("m", tools=[add]), broken)
    assert outline(model.requests[0].items) == ["user: hi", "call add", "error", "user: well?"]
    assert result.usage.tool_calls == 0
    assert len(caplog.records) == 2
    await run(model, Agent("m"), list(model.requests[0].items))
    assert model.requests[1].items == model.requests[0].items
    assert len(caplog.records) == 2


async def test_a_server_that_pauses_its_turn_is_asked_to_go_on():
    result = await run(ScriptedModel(Reply("Searching.", finish_reason="pause"), "Found."), Agent("m"))
    assert (result.status, result.text) == ("complete", "Found.")


@pytest.mark.parametrize("reason", ["length", "refusal", "content_filter"])
async def test_an_answer_that_was_cut_short_is_stopped(reason):
    result = await run(ScriptedModel(Reply("Well", finish_reason=reason)), Agent("m"))
    assert (result.status, result.reason, result.text) == ("stopped", reason, "Well")


async def test_a_call_cut_off_by_the_token_limit_never_runs():
    whole, cut = call("add", a=1, b=2), attrs.evolve(call("add", a=3, b=4), cut_off=True)
    result = await run(
        ScriptedModel(Reply(whole, cut, finish_reason="length"), "ok"), Agent("m", tools=[add])
    )
    assert outputs(result.conversation.items)[0] == "3"
    assert errors(result.conversation.items) == [notices.CUT_OFF]


class TestStopping:
    async def test_a_step_count_allows_exactly_that_many_rounds_then_a_final_turn(self):
        model = ScriptedModel(otherwise=keeps_calling)
        result = await run(
            model, Agent("m", instructions="Be brief.", tools=[add], stop_when=step_count_is(3))
        )
        assert (result.status, result.reason, result.text) == ("stopped", "step_count", "done")
        assert (len(result.steps), choices(model)) == (3, [None, None, None, "none"])
        first, last = model.requests[0], model.requests[-1]
        assert (last.settings.tools, last.settings.instructions) == (first.settings.tools, "Be brief.")
        assert last.items[-1] == Message("user", notices.FINAL_TURN)

    @pytest.mark.parametrize(("final_turn", "last"), [("Wrap up.", "user: Wrap up."), ("", "output 2")])
    async def test_the_final_turn_can_be_worded(self, final_turn, last):
        model = ScriptedModel(otherwise=keeps_calling)
        await run(model, Agent("m", tools=[add], stop_when=step_count_is(1), final_turn=final_turn))
        assert outline(model.requests[1].items)[-1] == last

    async def test_without_a_final_turn_the_history_is_still_paired(self):
        model = ScriptedModel(otherwise=keeps_calling)
        result = await run(model, Agent("m", tools=[add], stop_when=has_tool_call("add"), final_turn=False))
        assert (result.reason, outline(result.conversation.items)) == (
            "tool_call",
            ["user: go", "call add", "output 2"],
        )

    async def test_calls_in_the_final_turn_are_refused(self):
        model = ScriptedModel(call("add", a=1, b=1), call("add", a=2, b=2))
        result = await run(model, Agent("m", tools=[add], stop_when=step_count_is(1)))
        assert (result.status, errors(result.conversation.items)) == ("stopped", [notices.HALTED])

    @pytest.mark.parametrize(
        ("condition", "rounds"),
        [(max_tokens_used(25), 3), (max_cost(0.5), 2), (finish_reason_is("tool_calls"), 1)],
    )
    async def test_conditions_count_the_newest_response(self, condition, rounds):
        model = ScriptedModel(otherwise=lambda it: Reply(keeps_calling(it), usage=Usage(6, 4, cost=0.25)))
        assert len((await run(model, Agent("m", tools=[add], stop_when=condition))).steps) == rounds

    @pytest.mark.parametrize(
        ("condition", "value"),
        [(step_count_is, 0), (max_cost, "1"), (max_tokens_used, None), (finish_reason_is, "max_tokens")],
    )
    def test_a_condition_that_could_never_work_is_refused(self, condition, value):
        with pytest.raises(UsageError, match=condition.__name__):
            condition(value)

    async def test_any_condition_of_a_list_stops_and_names_the_reason(self):
        async def found_four(steps):
            return steps[-1].results[0].value == 4

        agent = Agent("m", tools=[add], stop_when=[step_count_is(9), found_four])
        result = await run(ScriptedModel(otherwise=keeps_calling), agent)
        assert (result.reason, len(result.steps)) == ("found_four", 2)

    async def test_with_no_condition_a_run_has_500_rounds(self):
        result = await run(ScriptedModel(otherwise=keeps_calling, record=False), Agent("m", tools=[add]))
        assert (result.reason, len(result.steps)) == ("step_count", 500)

    async def test_the_next_run_counts_its_rounds_anew(self):
        model, agent = (
            ScriptedModel(otherwise=keeps_calling),
            Agent("m", tools=[add], stop_when=step_count_is(2)),
        )
        first = await run(model, agent)
        assert len((await run(model, agent, conversation=first.conversation)).steps) == 2


class TestEmptyAnswers:
    @pytest.mark.parametrize(("second", "text"), [("Three.", "Three."), ([], "")])
    async def test_after_a_round_it_is_asked_for_once_more(self, second, text):
        model = ScriptedModel(call("add", a=1, b=2), [], second)
        result = await run(model, Agent("m", tools=[add]))
        assert (result.status, result.text, choices(model)) == ("complete", text, [None, None, "none"])
        assert model.requests[2].items == model.requests[1].items

    @pytest.mark.parametrize(("script", "allow_empty"), [([[]], True), ([call("add", a=1, b=2), []], False)])
    async def test_otherwise_it_raises(self, script, allow_empty):
        with pytest.raises(EmptyResponse, match="scripted") as caught:
            await run(ScriptedModel(*script), Agent("m", tools=[add], allow_empty=allow_empty))
        assert caught.value.result.status == "failed"


@attrs.frozen
class City:
    name: str
    people: int


class TestTypedAnswers:
    async def test_an_invalid_answer_is_asked_for_again_with_the_reason(self):
        model = ScriptedModel(
            '{"name": "Oslo", "people": 1.5}', '```json\n{"name": "Oslo", "people": 7}\n```'
        )
        assert (await run(model, Agent("m", output=City))).output == City("Oslo", 7)
        assert "people" in model.requests[1].items[-1].text
        assert model.requests[0].settings.output.schema["required"] == ["name", "people"]

    async def test_retries_are_bounded(self):
        model = ScriptedModel(otherwise="Oslo")
        with pytest.raises(InvalidOutput, match="not valid JSON"):
            await run(model, Agent("m", output=City))
        assert len(model.requests) == 3

    async def test_a_type_that_is_no_object_is_wrapped_for_the_server(self):
        model = ScriptedModel('{"value": [{"name": "Oslo", "people": 7}]}')
        assert (await run(model, Agent("m", output=list[City]))).output == [City("Oslo", 7)]
        assert model.requests[0].settings.output.schema["type"] == "object"

    async def test_a_truncated_answer_is_not_retried_and_has_no_output(self):
        result = await run(
            ScriptedModel(Reply('{"name": "Os', finish_reason="length")), Agent("m", output=City)
        )
        with pytest.raises(InvalidOutput, match="length"):
            _ = result.output


class TestToolChoice:
    @pytest.mark.parametrize(
        ("forced", "relaxed"),
        [("required", "auto"), (Only("add"), "auto"), (Only(["add", "nap"]), Only(["add", "nap"], "auto"))],
    )
    async def test_a_forced_choice_is_relaxed_once_it_has_produced_a_call(self, forced, relaxed):
        model, agent = (
            ScriptedModel(*[call("add", a=1, b=2), "ok"] * 2),
            Agent("m", tools=[add, nap], tool_choice=forced),
        )
        first = await run(model, agent)
        await run(model, agent, conversation=first.conversation)
        assert choices(model) == [forced, relaxed] * 2

    async def test_it_rearms_when_it_changes_or_after_an_unforced_turn(self):
        a, b = Only("add"), "required"
        model = ScriptedModel(*[keeps_calling] * 4, "ok")
        await run(model, Agent("m", tools=[add], tool_choice=lambda turn: [a, a, b, "auto", b][turn.number]))
        assert choices(model) == [a, "auto", b, "auto", b]


class TestChangingParameters:
    async def test_functions_are_asked_before_each_request(self):
        async def instructions(turn):
            return f"{turn.context} {turn.number}"

        model = ScriptedModel(keeps_calling, "ok")
        params = {"temperature": lambda turn: turn.number or None, "seed": 7}
        agent = Agent(lambda turn: f"m{turn.number}", instructions=instructions, tools=[add], params=params)
        await run(model, agent, context="turn")
        assert [
            (it.settings.model, it.settings.instructions, it.settings.params) for it in model.requests
        ] == [
            ("m0", "turn 0", {"seed": 7}),
            ("m1", "turn 1", {"seed": 7, "temperature": 1}),
        ]

    async def test_one_that_raises_fails_the_run_and_is_named(self):
        with pytest.raises(CallbackError, match="'temperature' raised ZeroDivisionError"):
            await run(ScriptedModel(), Agent("m", params={"temperature": lambda turn: 1 / 0}))

    async def test_a_tool_that_succeeded_adjusts_all_later_turns(self):
        @tool(
            next_turn_params={
                "instructions": lambda arguments, now: f"{now['instructions']} {arguments['name']}",
                "temperature": lambda arguments, now: None,
                "tool_choice": lambda arguments, now: Only(["add"], "auto"),
            }
        )
        async def learn(name: str) -> str:
            return "ok"

        calls = [call("learn", name="a"), call("learn", wrong=1), call("learn", name="b")]
        model = ScriptedModel(calls, keeps_calling, "ok")
        await run(
            model,
            Agent(lambda turn: "m", instructions="Know:", tools=[learn, add], params={"temperature": 1}),
        )
        for request in model.requests[1:]:
            assert (request.settings.instructions, request.settings.params) == ("Know: a b", {})
            assert request.settings.tool_choice == Only(["add"], "auto")
            assert request.settings.tools == model.requests[0].settings.tools

    async def test_a_tool_can_rewrite_what_is_sent_and_the_journal_keeps_all(self):
        @tool(
            next_turn_params={"input": lambda arguments, now: [*now["input"][1:], Message("user", "fresh")]}
        )
        async def forget() -> str:
            return "ok"

        model = ScriptedModel(call("forget"), "ok")
        result = await run(model, Agent("m", tools=[forget]))
        assert outline(model.requests[1].items) == ["call forget", "output ok", "user: fresh"]
        assert outline(result.conversation.items)[0] == "user: go"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": [add, add]}, "two tools named 'add'"),
        ({"tools": [len]}, "@tool"),
        ({"tools": [Agent("m")]}, "as_tool"),
        ({"tools": len}, "@tool"),
        ({"tools": [add], "tool_choice": Only("sub")}, "'sub'"),
        ({"tool_choice": "add"}, "Only"),
        ({"params": {"tools": []}}, "params cannot set tools"),
        ({"stop_when": 3}, "step_count_is"),
        ({"limits": {"concurrency": 1}}, "Limits"),
    ],
)
def test_a_wrong_agent_is_refused_where_it_is_written(options, message):
    with pytest.raises(UsageError, match=message):
        Agent("m", **options)


@pytest.mark.parametrize(
    ("input", "options", "message"),
    [
        ("go", {"budgets": 1}, "unknown option budgets"),
        ("go", {"budget": 2}, "Budget"),
        (None, {}, "needs input"),
        ([{"role": "user"}], {}, "formats"),
        ("go", {"conversation": "c1"}, "store"),
    ],
)
async def test_a_wrong_run_is_refused_at_once(input, options, message):
    with pytest.raises(UsageError, match=message):
        await run(ScriptedModel(), Agent("m"), input, **options)


async def test_a_script_with_a_step_too_few_or_too_many_fails():
    with pytest.raises(ScriptError, match="no step"):
        await run(ScriptedModel(), Agent("m"))
    with pytest.raises(ScriptError, match="never asked for"), ScriptedModel("one", "two") as model:
        await run(model, Agent("m"))
