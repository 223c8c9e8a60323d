"""Pendings of subagents."""

import json

import pytest
import trio
from attrs import evolve

from terzetto import (
    Agent,
    Conversation,
    InvalidJournal,
    events,
    open_engine,
    tool,
)
from terzetto.testing import ScriptedModel, call
from tests.engine.approvals.desk import Invoice, bill, clerk, note


def three_levels(**options):
    manager = Agent("manager", name="manager", tools=[clerk.as_tool(**options)])
    return Agent("director", tools=[manager.as_tool(**options), note])


def three_scripts(*calls):
    return {
        "director": [call("manager", prompt="Go.")],
        "manager": [call("clerk", prompt="Go.")],
        "clerk": [calls],
    }


@pytest.mark.parametrize("lifecycle", ["background", "sync"])
async def test_every_kind_shows_at_the_root_from_two_levels_down(desk, lifecycle):
    calls = [
        call("pay", to="ada"),
        call("ask", question="?"),
        call("click", button="ok"),
        call("bill", ticket="t"),
    ]
    held = await desk.start(
        agent=three_levels(lifecycle=lifecycle), by_model=three_scripts(*calls, call("note"))
    )
    assert {pending.path for pending in held} == {("manager", "clerk")}
    held = {pending.kind: pending for pending in held}
    answers = [held["manual"].resolve("ok"), bill.resolve("t", Invoice(7)), held["approval"].approve()]
    for left, answer in zip((3, 2, 1), answers, strict=True):
        assert len((await desk.resume(answer)).pending) == left
    assert (await desk.resume(held["human"].resolve(1))).status == "complete"
    assert desk.done == ["note", ("ada", 10)]


async def test_a_live_approver_at_the_root_answers_a_grandchild_while_a_task_works(autojump_clock):
    done = []

    @tool(lifecycle="background")
    async def crawl() -> str:
        """Take long."""
        await trio.sleep(100)
        done.append("crawl")
        return "crawled"

    scripts = three_scripts(call("pay", to="ada")) | {
        "director": [[call("manager", prompt="Go."), call("crawl")]]
    }
    agent = evolve(three_levels(), tools=[*three_levels().tools, crawl])
    async with (
        open_engine(ScriptedModel(by_model=scripts, otherwise="done")) as engine,
        engine.open_run(agent, "Go.", context=done) as run,
    ):
        async for event in run.events():
            if isinstance(event, events.PendingOpened):
                await run.answer(event.pending.approve())
        assert (await run.result()).status == "complete"
    assert done == [("ada", 10), "crawl"]


async def test_approving_a_child_whose_journal_is_gone_is_an_error_and_no_restart(plain):
    [pending] = await plain.start(agent=three_levels(), by_model=three_scripts(call("pay", to="ada")))
    document = json.loads(plain.last.conversation.to_json())
    for route in [route for route in document["journals"] if route]:
        journals = {name: journal for name, journal in document["journals"].items() if name != route}
        broken = Conversation.from_json(json.dumps(document | {"journals": journals}), trusted=True)
        async with open_engine(ScriptedModel()) as engine:
            with pytest.raises(InvalidJournal, match="missing"):
                await engine.run(plain.agent, conversation=broken, answers=[pending.approve()], context=None)
