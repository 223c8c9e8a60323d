import attrs
import pytest

from terzetto import Agent, Answer, AnswerRefused, Context, open_engine, tool
from terzetto.testing import ScriptedModel, call
from tests.playing import outputs, play, told


@attrs.frozen
class Choice:
    option: int


async def answered(tools, calls, *answerers):
    """Pause on these calls, then resume with what each answerer makes of its pending."""
    agent = Agent("m", tools=tools)
    async with open_engine(ScriptedModel(calls, otherwise="done")) as engine:
        paused = await engine.run(agent, "go")
        answers = [answer(pending) for answer, pending in zip(answerers, paused.pending, strict=True)]
        return await engine.run(agent, conversation=paused.conversation, answers=answers)


async def test_a_predicate_judges_what_the_body_would_get_and_cannot_change_it():
    judged = []

    async def is_risky(ctx: Context[str], paths, force):
        judged.append((ctx.context, list(paths), force))
        paths.append("/")
        return force

    @tool(require_approval=is_risky)
    async def remove(paths: list[int], force: bool = True):
        return paths

    result = await play(
        [remove], call("remove", paths=["1"], force="false"), call("remove", paths=[]), context="me"
    )
    assert judged == [("me", [1], False), ("me", [], True)]
    assert told(result) == [[1]]
    assert result.pending[0].arguments == {"paths": [], "force": True}


async def test_a_predicate_that_raises_refuses_the_call():
    @tool(require_approval=lambda: 1 / 0)
    async def remove():
        return "removed"

    assert told(await play([remove], call("remove"))) == [{"error": "remove failed with ZeroDivisionError."}]


async def test_a_default_with_no_json_form_survives_an_approval():
    unset = object()

    @tool(require_approval=True)
    async def rename(to: str = unset, note: str = None):  # noqa: RUF013
        return [to is unset, note]

    assert told(await answered([rename], call("rename"), lambda it: it.approve())) == [[True, None]]


async def test_a_human_tool_answers_what_it_can_and_pauses_for_the_rest():
    @tool(lifecycle="human", to_model_output=lambda result: f"option {result.option}")
    async def ask(options: int) -> Choice | None:
        return Choice(1) if options == 1 else None

    calls = [call("ask", options=1), call("ask", options=3)]
    result = await answered([ask], calls, lambda it: it.resolve(Choice(3)))
    assert outputs(result) == ["option 1", "option 3"]


@tool(lifecycle="manual")
def pick() -> Choice:
    raise AssertionError("a manual tool has no body")


async def test_a_manual_tool_is_typed_by_its_return_annotation():
    assert told(await answered([pick], call("pick"), lambda it: pick.resolve(it.id, Choice(2)))) == [
        {"option": 2}
    ]
    with pytest.raises(AnswerRefused, match="option: expected an integer"):
        pick.resolve("any", {"option": "two"})
    with pytest.raises(AnswerRefused, match="option"):
        await answered([pick], call("pick"), lambda it: Answer.resolve(it.id, {"option": "two"}))


async def test_an_answer_built_by_one_tool_does_not_settle_anothers_call():
    other = tool(lambda: None, name="other", lifecycle="manual")
    with pytest.raises(AnswerRefused):
        await answered([pick, other], call("other"), lambda it: pick.fail(it.id, "no"))


async def test_on_response_makes_the_result_from_an_answer_of_its_own_type():
    def choose(result: str, options):
        return Choice(options.index(result))

    @tool(lifecycle="human", on_response=choose)
    async def ask(options: list[str]) -> Choice | None: ...

    calls = [call("ask", options=["tea", "coffee"])] * 2
    result = await answered(
        [ask], calls, lambda it: ask.resolve(it.id, "coffee"), lambda it: it.resolve("milk")
    )
    assert told(result) == [{"option": 1}, {"error": "ask failed with ValueError."}]
