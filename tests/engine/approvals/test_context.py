"""A context is never stored, so whoever resumes must bring it."""

import pytest

from terzetto import Agent, Context, UsageError, open_engine, tool
from terzetto.stores import MemoryStore
from terzetto.testing import ScriptedModel, call


@tool(require_approval=True)
async def refund(ctx: Context[list[int]], amount: int) -> None:
    ctx.context.append(amount)


async def test_a_resume_that_forgets_it_does_not_use_the_approval_up():
    agent, refunds = Agent("m", tools=[refund]), []
    async with open_engine(ScriptedModel(call("refund", amount=5), "Done."), store=MemoryStore()) as engine:
        paused = await engine.run(agent, "Refund me.", conversation="chat", context=refunds)
        await engine.send("chat", answers=[paused.pending[0].approve()])
        with pytest.raises(UsageError, match="pass context= again"):
            await engine.run(agent, conversation="chat")
        await engine.run(agent, conversation="chat", context=refunds)
    assert refunds == [5]
