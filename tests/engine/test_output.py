"""What reaches the caller as `result.output`, and a tool as its arguments."""

from dataclasses import dataclass
from decimal import Decimal

import pydantic
import pytest

from terzetto import Agent, Budget, InvalidOutput, open_engine, step_count_is, tool
from terzetto.testing import Reply, ScriptedModel, call
from tests.playing import playing
from tests.scenes import add

LONG = ["12345678901234567.89", "1.000000000000000001", "19.90", "1e-400"]


@dataclass
class Sum:
    amount: Decimal
    rate: float


class ModelledSum(pydantic.BaseModel):
    amount: Decimal
    rate: float


async def run(agent, *steps, **options):
    async with open_engine(ScriptedModel(*steps)) as engine:
        return await engine.run(agent, "Go.", **options)


@pytest.mark.parametrize("kind", [Sum, ModelledSum])
@pytest.mark.parametrize("digits", LONG)
async def test_a_decimal_keeps_every_digit_of_a_number(kind, digits):
    result = await run(Agent("m", output=kind), f'{{"amount": {digits}, "rate": {digits}}}')
    assert result.output == kind(amount=Decimal(digits), rate=float(digits))


@pytest.mark.parametrize("digits", LONG)
async def test_so_does_an_argument_through_an_approval(digits):
    paid = []

    @tool(require_approval=True)
    async def pay(amount: Decimal) -> None:
        paid.append(amount)

    agent = Agent("m", tools=[pay])
    paused = await run(agent, call("pay", f'{{"amount": {digits}}}'))
    async with open_engine(ScriptedModel("Paid.")) as engine:
        await engine.run(agent, conversation=paused.conversation, answers=[paused.pending[0].approve()])
    assert paid == [Decimal(digits)]


@pytest.mark.parametrize("kind", [str, int])
async def test_half_an_answer_is_no_output(kind):
    result = await run(Agent("m", output=kind), Reply("123", finish_reason="length"))
    assert result.text == "123"
    with pytest.raises(InvalidOutput, match=r"stopped \(length\)"):
        _ = result.output


async def test_nor_is_the_silence_of_a_run_with_no_budget():
    result = await run(Agent("m"), budget=Budget(requests=0))
    with pytest.raises(InvalidOutput, match="budget_requests"):
        _ = result.output


async def test_a_final_turn_is():
    result = await run(Agent("m", tools=[add], stop_when=step_count_is(1)), call("add", a=1, b=2), "Three.")
    assert (result.status, result.output) == ("stopped", "Three.")


@pytest.mark.parametrize("rejected", ["three", Reply()], ids=["invalid", "empty"])
async def test_a_reply_is_not_an_answer_that_is_asked_for_again(rejected):
    async with playing([add], call("add", a=1, b=2), rejected, "3", agent={"output": int}) as live:
        assert (await live.reply()).output == 3
