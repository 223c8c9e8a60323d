"""Deferred tools: work that goes on elsewhere, and whose result is given later."""

import time

import attrs
import pytest
import trio

from terzetto import (
    Agent,
    AlreadyAnswered,
    Answer,
    AnswerRefused,
    Context,
    Conversation,
    Deferral,
    Refused,
    TaskPolicy,
    ToolError,
    UnknownPending,
    open_engine,
    tool,
)
from terzetto.testing import ScriptedModel, call
from tests.playing import about_task, late, play, playing, told
from tests.scenes import add, nap, run


@attrs.frozen
class Ruling:
    signed: bool


@tool(lifecycle="deferred", ack="Sent to legal.", poll_after=60)
async def review(ctx: Context, ticket: str | None = None, how: dict | None = None) -> Ruling | Deferral:
    if ticket == "known":
        return Ruling(True)
    if ticket == "lost":
        raise ToolError("No such contract.")
    return ctx.defer(ticket, **how or {})


clerk = Agent("m", tools=[review, add])


async def paused_on(*tickets):
    result = await run(ScriptedModel([call("review", ticket=each) for each in tickets]), clerk)
    return Conversation.from_json(result.conversation.to_json(), trusted=True)


async def resumed(conversation, *answers, steps=("done",), input=None):
    return await run(ScriptedModel(*steps), clerk, input, conversation=conversation, answers=answers)


@pytest.mark.parametrize("policy", ["drain", "cancel"])
async def test_the_round_finishes_and_the_run_pauses_with_no_further_request(autojump_clock, policy):
    model = ScriptedModel([call("review", ticket="T-1"), call("add", a=1, b=2)])
    result = await run(model, Agent("m", tools=[review, add], tasks=TaskPolicy(on_run_end=policy)))
    (pending,) = result.pending
    assert (result.status, pending.kind, pending.task_id) == ("paused", "deferred", "T-1")
    assert pending.schema["required"] == ["signed"]
    placeholder, three = told(result)
    assert (placeholder["task_id"], placeholder["poll_after"], three) == ("T-1", 60, 3)
    assert placeholder["note"].startswith("Sent to legal.")


async def test_a_deferral_overrides_the_tools_ack_and_interval(autojump_clock):
    (placeholder,) = told(await play([review], call("review", how={"ack": "Queued.", "poll_after": 5})))
    assert (placeholder["note"][:7], placeholder["poll_after"]) == ("Queued.", 5)


async def test_a_plain_result_or_an_error_is_ordinary(autojump_clock):
    result = await play([review], [call("review", ticket="known"), call("review", ticket="lost")])
    assert (result.status, told(result)) == ("complete", [{"signed": True}, {"error": "No such contract."}])


async def test_a_bad_id_or_the_wrong_lifecycle_is_an_error_output(autojump_clock):
    calls = [call("review", ticket=""), call("review", ticket="x" * 257), call("plain")]
    empty, long, plain = told(await play([review, tool(review.run, name="plain")], calls))
    assert empty == long
    assert "1 to 256 characters" in long["error"]
    assert 'lifecycle="deferred"' in plain["error"]


async def test_an_id_is_used_once_in_a_conversation(autojump_clock):
    steps = call("review", ticket="T-1"), "done"
    result = await resumed(await paused_on("T-1"), review.resolve("T-1", Ruling(True)), steps=steps)
    assert "new to the conversation" in told(result)[1]["error"]


async def test_an_ack_that_raises_does_not_undo_the_deferral(autojump_clock):
    result = await play(
        [tool(review.run, lifecycle="deferred", ack=lambda: 1 / 0)], call("review", ticket="T-1")
    )
    assert (result.status, told(result)[0]["status"]) == ("paused", "pending")


async def test_a_batch_settles_tasks_by_their_own_ids_or_their_pendings(autojump_clock):
    conversation = await paused_on("T-1", "T-2", None)
    answers = (
        review.resolve("T-1", Ruling(True)),
        review.fail("T-2", "Lost."),
        conversation.pending[2].cancel("Moot."),
    )
    result = await resumed(conversation, *answers)
    settled = {each["status"]: each.get("result") or each["error"] for each in late(result)}
    assert settled.pop("cancelled").endswith("Moot.")
    assert (result.status, settled) == ("complete", {"completed": {"signed": True}, "failed": "Lost."})


async def test_the_model_hears_of_one_result_while_another_is_still_out(autojump_clock):
    result = await resumed(await paused_on("T-1", "T-2"), review.resolve("T-2", Ruling(False)))
    assert (result.status, result.text, [each.task_id for each in result.pending]) == (
        "paused",
        "done",
        ["T-1"],
    )


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        (Answer.resolve("T-9", {"signed": True}), UnknownPending),
        (Answer.resolve("T-2", {"signed": "maybe"}), AnswerRefused),
        (add.resolve("T-2", 3), AnswerRefused),
        (Answer.approve("T-2"), AnswerRefused),
        (review.fail("T-1", "Also this."), AlreadyAnswered),
    ],
)
async def test_one_wrong_answer_refuses_the_whole_batch(autojump_clock, wrong, error):
    calls = [call("review", ticket="T-1"), call("review", ticket="T-2")]
    async with playing([review], calls, on_pending="wait") as live:
        await trio.sleep(1)
        with pytest.raises(error):
            await live.answer(review.resolve("T-1", Ruling(True)), wrong)
        assert len(live.pending) == 2


async def test_a_result_for_a_tool_that_is_gone_is_not_used_up(autojump_clock):
    conversation, answer = await paused_on("T-1"), review.resolve("T-1", Ruling(True))
    with pytest.raises(AnswerRefused, match="review") as caught:
        await run(ScriptedModel("done"), Agent("m"), None, conversation=conversation, answers=[answer])
    result = await resumed(caught.value.result.conversation, answer)
    assert late(result)[0]["result"] == {"signed": True}


async def test_a_repeated_answer_changes_nothing_and_a_different_one_raises(autojump_clock):
    answer = review.resolve("T-1", Ruling(True))
    first = await resumed(await paused_on("T-1"), answer)
    again = await resumed(first.conversation, answer, steps=())
    assert again.conversation.items == first.conversation.items
    with pytest.raises(AlreadyAnswered):
        await resumed(first.conversation, review.resolve("T-1", Ruling(False)))


async def test_expiry_is_enforced_in_a_live_run(autojump_clock):
    steps = call("review", ticket="T-1", how={"expires_at": time.time() + 100})
    async with playing([review], steps, on_pending="wait") as live:
        assert late(await live.result())[0]["status"] == "expired"
    assert (trio.current_time(), live.tasks()[0].status) == (pytest.approx(100, abs=5), "failed")


async def test_expiry_is_enforced_on_resuming(autojump_clock):
    model = ScriptedModel(call("review", ticket="T-1", how={"expires_at": time.time() + 100}), "too late")
    async with open_engine(model) as engine:
        paused = await engine.run(clerk, "go")
        await trio.sleep(200)
        with pytest.raises(AlreadyAnswered, match="expired"):
            await engine.run(
                clerk, conversation=paused.conversation, answers=[review.resolve("T-1", Ruling(True))]
            )
        result = await engine.run(clerk, conversation=paused.conversation)
    assert (late(result)[0]["status"], result.text) == ("expired", "too late")


async def test_the_conversation_goes_on_meanwhile_and_the_model_can_only_look_at_the_task(autojump_clock):
    steps = about_task(view="logs"), about_task(action="steer", message="hurry"), about_task(action="cancel")
    steps += about_task(action="wait"), "still waiting"
    result = await resumed(await paused_on("T-1"), steps=steps, input="Any news?")
    _, status, steered, cancelled, waited = told(result)
    assert (status["mode"], status["status"], status["logs"], "note" in status) == (
        "defer",
        "working",
        [],
        True,
    )
    assert (steered["error"], cancelled["error"], waited["status"]) == (
        "not_steerable",
        "not_cancellable",
        "working",
    )
    assert (result.status, result.text) == ("paused", "still waiting")


async def test_code_cannot_send_to_a_deferred_task_but_can_cancel_it_beside_a_running_one(autojump_clock):
    tools = [review, tool(nap.run, lifecycle="background")]
    async with playing(
        tools, [call("review", ticket="T-1"), call("nap", seconds=9)], on_pending="wait"
    ) as live:
        await trio.sleep(1)
        with pytest.raises(Refused):
            await live.send_to_task("T-1", "hurry")
        assert await live.cancel_task("T-1")
        assert [each["status"] for each in late(await live.result())] == ["cancelled", "completed"]
