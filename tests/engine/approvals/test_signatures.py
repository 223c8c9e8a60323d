"""Signed approvals and signed conversations."""

import pytest

from terzetto import (
    Answer,
    AnswerRefused,
    BadSignature,
    Conversation,
    UsageError,
    open_engine,
)
from terzetto.stores import MemoryStore
from terzetto.testing import ScriptedModel, call
from tests.engine.approvals.desk import Desk, clerk

SECRET, OTHER_SECRET = b"s" * 32, b"o" * 32


async def test_an_approval_needs_the_signature_of_its_own_call(desk):
    desk.secret = SECRET
    [elsewhere] = await desk.start(call("pay", to="ada"))
    mine, sibling = await desk.start([call("pay", to="ada"), call("pay", to="ada")])
    assert mine.signature not in desk.last.conversation.to_json() + repr(mine)
    for signature in (None, "", "é", 7, mine.signature[:-1], sibling.signature, elsewhere.signature):
        with pytest.raises(BadSignature):
            await desk.resume(Answer.approve(mine.id, signature=signature))
    assert desk.done == []
    await desk.resume(Answer.approve(mine.id, signature=mine.signature), Answer.reject(sibling.id))
    assert (desk.last.status, desk.done) == ("complete", [("ada", 10)])


@pytest.mark.parametrize("secret", [None, OTHER_SECRET])
async def test_an_engine_without_the_secret_cannot_approve(desk, secret):
    desk.secret = SECRET
    [pending] = await desk.start(call("pay", to="ada"))
    desk.secret = secret
    with pytest.raises(BadSignature):
        await desk.resume(pending.approve())
    assert desk.done == []


async def test_a_sender_cannot_sign_approvals_with_a_secret_of_its_own():
    desk = Desk("inbox")
    desk.secret = SECRET
    await desk.start(call("pay", to="ada"))
    async with open_engine(store=desk.store, secret=OTHER_SECRET) as engine:
        stored = await engine.load(desk.last.conversation.id)
        with pytest.raises(BadSignature, match="another secret"):
            await engine.send(stored.id, answers=[stored.pending[0].approve()])


@pytest.mark.parametrize("secret", [None, SECRET])
async def test_arguments_changed_after_the_approval_was_made_do_not_run(plain, secret):
    plain.secret = secret
    [pending] = await plain.start(call("pay", to="ada"))
    altered = Conversation.from_json(plain.last.conversation.to_json().replace("ada", "eve"), trusted=True)
    answer = Answer.approve(pending.id, signature=pending.signature) if secret else pending.approve()
    async with open_engine(ScriptedModel(), secret=secret) as engine:
        with pytest.raises(AnswerRefused):
            await engine.run(clerk, conversation=altered, answers=[answer], context=plain.done)
    assert plain.done == []


async def test_a_signed_conversation_is_refused_if_any_character_changes(plain):
    plain.secret = SECRET
    [pending] = await plain.start(call("pay", to="ada"))
    text = plain.last.conversation.to_json()
    assert Conversation.from_json(text, secret=SECRET).pending[0].signature == pending.signature
    unsigned = text[: text.rindex(',"signature"')] + "}"
    for altered in [unsigned, *[text[:n] + chr(ord(text[n]) ^ 1) + text[n + 1 :] for n in range(len(text))]]:
        with pytest.raises(BadSignature):
            Conversation.from_json(altered, secret=SECRET)
    with pytest.raises(BadSignature):
        Conversation.from_json(text, secret=OTHER_SECRET)
    with pytest.raises(UsageError, match="secret"):
        Conversation.from_json(text)


async def test_a_secret_is_copied_and_a_short_one_is_refused():
    secret = bytearray(SECRET)
    async with open_engine(ScriptedModel(call("pay", to="ada")), secret=secret) as engine:
        secret[:] = OTHER_SECRET
        Conversation.from_json((await engine.run(clerk, "Go.")).conversation.to_json(), secret=SECRET)
    with pytest.raises(UsageError, match="16 bytes"):
        await open_engine(secret="hunter2").__aenter__()


async def test_an_approval_is_no_good_for_a_new_conversation_under_a_deleted_id():
    done, store = [], MemoryStore()
    model = ScriptedModel(call("pay", to="ada"), call("pay", to="ada"), "Paid.")
    async with open_engine(model, store=store, secret=SECRET) as engine:
        [old] = (await engine.run(clerk, "Go.", conversation="c", context=done)).pending
        await store.delete("c")
        [new] = (await engine.run(clerk, "Go.", conversation="c", context=done)).pending
        assert (new.id, new.arguments) == (old.id, old.arguments)
        with pytest.raises(BadSignature):
            await engine.send("c", answers=[old.approve()])
        with pytest.raises(BadSignature):
            await engine.run(clerk, conversation="c", answers=[old.approve()], context=done)
        assert done == []
        await engine.run(clerk, conversation="c", answers=[new.approve()], context=done)
    assert done == [("ada", 10)]
