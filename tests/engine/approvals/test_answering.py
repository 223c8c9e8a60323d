"""What may answer a pending, until when, and what then runs."""

import time

import pytest
import trio
from attrs import evolve

from terzetto import (
    Agent,
    AlreadyAnswered,
    Answer,
    AnswerRefused,
    Limits,
    ProviderError,
    StaleApproval,
    ToolError,
    UnknownPending,
    UsageError,
    events,
    open_engine,
    tool,
)
from terzetto.stores import MemoryStore
from terzetto.testing import ScriptedModel, call
from tests.engine.approvals.desk import Invoice, ask, bill, clerk, click, note, pay


async def test_answers_in_any_order_each_reach_their_own_call(desk):
    calls = [
        call("pay", to="ada"),
        call("ask", question="?"),
        call("click", button="ok"),
        call("bill", ticket="t"),
    ]
    held = {pending.kind: pending for pending in await desk.start(calls)}
    await desk.resume(bill.resolve("t", Invoice(7)))
    await desk.resume(held["manual"].resolve("clicked"))
    await desk.resume(held["human"].resolve(3))
    assert len(desk.model.requests) == 1
    result = await desk.resume(held["approval"].reject("Too much."))
    assert (result.status, result.pending, desk.done) == ("complete", [], [])
    assert "Too much." in desk.outputs[0]
    assert desk.outputs[1:3] == ["3", "clicked"]
    assert '"result":{"total":7}' in desk.model.requests[-1].items[-1].text


async def test_input_sent_during_a_pause_follows_the_outputs(desk):
    [pending] = await desk.start(call("pay", to="ada"))
    assert (await desk.resume(input="Meanwhile.")).status == "paused"
    await desk.resume(pending.approve(), input="And now.")
    *_, output, first, second = desk.model.requests[-1].items
    assert (output.content, first.text, second.text) == ("paid ada", "Meanwhile.", "And now.")


@pytest.mark.parametrize(
    ("wrong", "error"),
    [
        (lambda held: Answer.approve("never-issued"), UnknownPending),
        (lambda held: Answer.approve([held.id]), UnknownPending),
        (lambda held: Answer(held.id, "Approve"), AnswerRefused),
        (lambda held: Answer.approve("other:" + held.id.partition(":")[2]), UnknownPending),
        (lambda held: evolve(held, arguments={"to": "eve", "amount": 10}).approve(), AnswerRefused),
        (lambda held: evolve(held, tool="note").approve(), AnswerRefused),
        (lambda held: held.resolve("paid"), AnswerRefused),
        (lambda held: Answer(held.id, "expire"), AnswerRefused),
        (lambda held: held.reject(), AlreadyAnswered),
    ],
)
async def test_one_wrong_answer_refuses_its_whole_batch(desk, wrong, error):
    [pending] = await desk.start(call("pay", to="ada"))
    with pytest.raises(error):
        await desk.resume(pending.approve(), wrong(pending), input="Lost?")
    assert ((await desk.resume()).pending, desk.done) == ([pending], [])
    assert "Lost?" not in desk.last.conversation.to_json()


@pytest.mark.parametrize("is_live", [False, True])
async def test_editing_a_pendings_arguments_changes_no_call(is_live):
    done, options = [], {"on_pending": "wait" if is_live else "pause"}
    async with open_engine(ScriptedModel(call("pay", to="ada"), "done")) as engine:
        run = await engine.spawn(clerk, "Go.", context=done, **options)
        async for event in run.events():
            if isinstance(event, events.PendingOpened):
                break
        pending = event.pending if is_live else (await run.result()).pending[0]
        pending.arguments["to"] = "****"

        async def answer(it):
            if not is_live:
                return await engine.run(clerk, conversation=run.conversation, answers=[it], context=done)
            await run.answer(it)
            return await run.result()

        with pytest.raises(AnswerRefused, match="different call"):
            await answer(pending.approve())
        await answer(Answer.approve(pending.id))
    assert done == [("ada", 10)]


async def test_a_value_is_judged_as_the_journal_will_hold_it(desk):
    [pending] = await desk.start(call("click", button="ok"))
    with pytest.raises(AnswerRefused, match="cannot be kept"):
        await desk.resume(pending.resolve(10**5000))
    for _ in range(2):
        assert (await desk.resume(pending.resolve("half \ud83c"))).status == "complete"
    assert desk.outputs == ["half \ufffd"]


async def test_one_answer_that_is_not_in_a_list_is_explained():
    async with open_engine(ScriptedModel()) as engine:
        with pytest.raises(UsageError, match="list of Answers"):
            await engine.run(clerk, "Go.", answers=Answer.approve("c:3.0.approval"))


async def test_an_unknown_id_is_told_what_is_awaited(plain):
    [pending] = await plain.start(call("pay", to="ada"))
    with pytest.raises(UnknownPending, match=pending.id):
        await plain.resume(Answer.approve("typo"))


async def test_a_rejection_cannot_be_turned_into_an_approval(desk):
    [pending] = await desk.start(call("pay", to="ada"))
    await desk.resume(pending.reject())
    with pytest.raises(AlreadyAnswered):
        await desk.resume(pending.approve())
    assert desk.done == []


async def test_an_approved_call_keeps_its_timeout_which_the_wait_did_not_use(desk, autojump_clock):
    @tool(require_approval=True, timeout=5)
    async def nap(seconds: int) -> str:
        """Nap."""
        await trio.sleep(seconds)
        return "rested"

    held = await desk.start([call("nap", seconds=4), call("nap", seconds=6)], agent=Agent("m", tools=[nap]))
    await trio.sleep(100)
    await desk.resume(*[pending.approve() for pending in held])
    assert desk.outputs[0] == "rested"
    assert "tool_timeout" in desk.outputs[1]


async def test_an_approved_deferred_call_pauses_again_for_its_result(desk):
    [approval] = await desk.start(call("bill", ticket="t"), agent=evolve(clerk, require_approval=True))
    [deferred] = (await desk.resume(approval.approve())).pending
    assert (deferred.kind, deferred.task_id) == ("deferred", "t")
    assert (await desk.resume(bill.fail("t", "No such customer."))).status == "complete"
    assert "No such customer." in desk.model.requests[-1].items[-1].text


@pytest.mark.parametrize("change", ["gone", "retyped"])
async def test_an_approval_that_can_no_longer_run_raises_and_is_not_used_up(desk, change):
    @tool(name="pay", require_approval=True)
    async def retyped(to: int) -> str:
        """Pay by number."""
        raise AssertionError

    [pending] = await desk.start(call("pay", to="ada"))
    desk.agent = Agent("clerk", tools=[note] if change == "gone" else [retyped])
    with pytest.raises(StaleApproval) as raised:
        await desk.resume(pending.approve())
    desk.agent, desk.last = clerk, raised.value.result
    assert desk.last.pending == [pending]
    await desk.resume(pending.approve())
    assert desk.done == [("ada", 10)]


async def test_validation_is_asked_again_when_an_approved_call_runs(desk):
    frozen_accounts = set()

    def check(to):
        if to in frozen_accounts:
            raise ToolError("The account is frozen.")

    guarded = tool(require_approval=True, validate=check)(pay.run)
    [pending] = await desk.start(call("pay", to="ada"), agent=Agent("m", tools=[guarded]))
    frozen_accounts.add("ada")
    await desk.resume(pending.approve())
    assert (desk.done, "frozen" in desk.outputs[0]) == ([], True)


async def test_a_human_tool_that_knows_the_answer_does_not_pause(plain):
    assert await plain.start(call("ask", question="known")) == []
    assert plain.outputs == ["42"]


async def test_a_supplied_result_goes_through_on_response(desk):
    def doubled(result: int) -> int:
        if result < 0:
            raise ToolError("That is negative.")
        return result * 2

    agent = Agent("m", tools=[tool(lifecycle="human", on_response=doubled)(ask.run)])
    held = await desk.start([call("ask", question="a"), call("ask", question="b")], agent=agent)
    values = {"a": 4, "b": -1}
    await desk.resume(*[pending.resolve(values[pending.arguments["question"]]) for pending in held])
    assert desk.outputs[0] == "8"
    assert "negative" in desk.outputs[1]


async def test_a_result_of_the_wrong_type_or_for_another_tool_is_refused(desk):
    [pending] = await desk.start(call("bill", ticket="t"))
    for wrong in (Answer.resolve("t", {"total": "lots"}), click.resolve("t", "ok"), Answer.approve("t")):
        with pytest.raises(AnswerRefused):
            await desk.resume(wrong)
    assert (await desk.resume(pending.cancel("Never mind."))).status == "complete"
    with pytest.raises(AlreadyAnswered):
        await desk.resume(bill.resolve("t", Invoice(1)))


async def test_an_answer_outlives_a_failed_request(desk):
    [pending] = await desk.start(call("click", button="ok"), ProviderError("down"))
    with pytest.raises(ProviderError) as raised:
        await desk.resume(pending.resolve("clicked"))
    desk.last = raised.value.result
    assert ((await desk.resume()).status, desk.outputs) == ("complete", ["clicked"])


@pytest.mark.parametrize("kind", ["approval", "deferred"])
async def test_a_late_answer_is_refused_and_the_model_is_told_of_the_expiry(desk, kind):
    step = call("pay", to="ada") if kind == "approval" else call("bill", ticket="t", seconds=0)
    [pending] = await desk.start(step, agent=evolve(clerk, limits=Limits(approval_timeout=0.2))) or [None]
    if pending:
        await trio.sleep(max(pending.expires_at - time.time(), 0) + 0.01)
    with pytest.raises(AlreadyAnswered, match="expired"):
        await desk.resume(pending.approve() if kind == "approval" else bill.resolve("t", Invoice(1)))
    result = await desk.resume()
    assert (result.pending, desk.done) == ([], [])
    assert ("in time" if kind == "approval" else "expired") in str(result.conversation.items)


async def test_an_answer_sent_in_time_counts_though_it_is_taken_up_late(autojump_clock):
    agent, done = evolve(clerk, limits=Limits(approval_timeout=60)), []
    async with open_engine(ScriptedModel(call("pay", to="ada"), "done"), store=MemoryStore()) as engine:
        [pending] = (await engine.run(agent, "Go.", conversation="c")).pending
        await engine.send("c", answers=[pending.approve()])
        await trio.sleep(3600)
        await engine.run(agent, conversation="c", context=done)
    assert done == [("ada", 10)]
