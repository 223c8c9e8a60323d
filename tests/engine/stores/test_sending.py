"""Many letters to one conversation, from an engine that remembers what it has read."""

import pytest
import trio

from terzetto import (
    Agent,
    AlreadyAnswered,
    Refused,
    StaleApproval,
    events,
    open_engine,
    posting,
)
from terzetto.stores import MemoryStore
from terzetto.testing import ScriptedModel, call
from tests.engine.stores.office import treasurer

PAYEES = 50


class Metered(MemoryStore):
    rows_read = 0

    async def read(self, id, **part):
        stored = await super().read(id, **part)
        self.rows_read += len(stored.records) + len(stored.letters)
        return stored


def payroll(count=PAYEES):
    return ScriptedModel([call("pay", to=str(n)) for n in range(count)], otherwise="done")


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("at_once", [False, True])
async def test_answers_sent_singly_read_each_row_once(effects, is_live, at_once):
    async with open_engine(payroll(), store=(store := Metered())) as engine:
        options = {"conversation": "c", "context": effects}
        run = await engine.spawn(treasurer, "Go.", on_pending="wait" if is_live else "pause", **options)
        held = []
        async for event in run.events():
            held += [event.pending] if isinstance(event, events.PendingOpened) else []
            if is_live and len(held) == PAYEES:
                break

        async def approve(pending):
            await engine.send("c", answers=[pending.approve()])

        async with trio.open_nursery() as nursery:
            for pending in held:
                nursery.start_soon(approve, pending) if at_once else await approve(pending)
        result = await (run.result() if is_live else engine.run(treasurer, **options))

    assert (result.status, len(effects.lines())) == ("complete", PAYEES)
    assert store.rows_read <= len(result.conversation.journals[""]) + PAYEES


async def test_a_sender_sees_what_others_have_sent_since_it_last_looked(make_store):
    async with open_engine(payroll(2), store=make_store()) as one, open_engine(store=make_store()) as other:
        first, second = (await one.run(treasurer, "Go.", conversation="c")).pending
        await one.send("c", answers=[first.approve()])
        await other.send("c", input="Once.", answers=[second.reject()], key="k")
        with pytest.raises(AlreadyAnswered):
            await one.send("c", answers=[second.approve()])
        await one.send("c", input="Once.", answers=[first.approve()], key="k")
        assert [summary.unread for summary in await one.store.list()] == [2]


async def test_a_sender_forgets_a_conversation_whose_id_is_used_again():
    model = ScriptedModel(call("pay", to="ada"), call("pay", to="eve"))
    async with open_engine(model, store=MemoryStore()) as engine:
        [old] = (await engine.run(treasurer, "Go.", conversation="c")).pending
        await engine.send("c", input="Hurry.")
        await engine.store.delete("c")
        await trio.sleep(0.002)
        [new] = (await engine.run(treasurer, "Go.", conversation="c")).pending
        assert new.id == old.id
        with pytest.raises(Refused, match="different call"):
            await engine.send("c", answers=[old.approve()])


async def test_an_approval_that_a_live_run_could_not_use_can_be_sent_again(effects):
    async with open_engine(payroll(1), store=MemoryStore()) as engine:
        [pending] = (await engine.run(treasurer, "Go.", conversation="c")).pending
        run = await engine.spawn(Agent("treasurer"), conversation="c", on_pending="wait")
        await engine.send("c", answers=[pending.approve()])
        await engine.send("c", input="Hurry.")
        with pytest.raises(StaleApproval):
            await run.result()
        await engine.send("c", answers=[pending.approve()])
        await engine.run(treasurer, conversation="c", context=effects)
    assert effects.lines() == ["pay 0 10"]


async def test_a_full_inbox_refuses_input_and_still_takes_answers(monkeypatch):
    monkeypatch.setattr(posting, "MAX_QUEUED_INPUT", 2)
    async with open_engine(payroll(1), store=MemoryStore()) as engine:
        [pending] = (await engine.run(treasurer, "Go.", conversation="c")).pending
        await engine.send("c", input="one")
        await engine.send("c", input="two")
        with pytest.raises(Refused, match="already waiting"):
            await engine.send("c", input="three")
        await engine.send("c", answers=[pending.reject()])
        await engine.run(treasurer, conversation="c")
        await engine.send("c", input="three")
