"""`engine.load` and `engine.send`, which reach a stored conversation without its lease."""

from __future__ import annotations

import contextlib

from .actors.desk import MAX_QUEUED_INPUT
from .actors.opening import Opening
from .actors.seat import fold
from .conversation import Conversation
from .host import Host
from .protocol import acceptance
from .protocol.entries import Answered, Input
from .protocol.errors import BadSignature, Busy, Refused, UsageError
from .protocol.ledger import Ledger
from .protocol.letters import Letter, anticipate
from .protocol.store import Store, Stored
from .shapes import check
from .stores.journals import Journals
from .stores.names import check_name


async def load(store: Store, host: Host, id: str) -> Conversation:
    stored = await store.read(id)
    journals = Journals(id, stored.records)
    return Conversation(id, journals, _with_letters(id, journals, stored), host.signer)


def _with_letters(id: str, journals: Journals, stored: Stored) -> Ledger:
    letters = [Letter.read(letter, id) for letter in stored.letters]
    return anticipate(fold(journals.get("", []), id, ""), letters)


async def post(store: Store, host: Host, id: str, message: Opening) -> None:
    if not (message.items or message.answers):
        raise UsageError("send needs input or answers")
    if message.key is not None:
        check_name(message.key, "a key")
    while True:
        stored = await store.read(id, route="")
        letter = _letter(message, _with_letters(id, Journals(id, stored.records), stored), host)
        if not letter.entries:
            return
        # If another letter got in first, this one must be checked against it.
        with contextlib.suppress(Busy):
            return await store.post(id, stored.taken + len(stored.letters), letter.write())


def _letter(message: Opening, ledger: Ledger, host: Host) -> Letter:
    """What is new in the message. The runner will trust it, so it is checked as the runner would."""
    signer = host.signer
    answers = acceptance.accept(message.answers, ledger, now=host.now(), signer=signer, check=check)
    for answer in answers:
        if answer.verb == "approve" and signer and ledger.signer not in (None, signer.name):
            raise BadSignature(f"{answer.id!r} was signed with another secret than this engine's", answer.id)
    entries: list[Answered | Input] = [Answered(answer) for answer in answers]
    if message.items and message.input_key not in ledger.keys:
        if len(ledger.queued) >= MAX_QUEUED_INPUT:
            raise Refused(f"{MAX_QUEUED_INPUT} messages are already waiting for the next request")
        entries.append(Input(message.items, message.input_key))
    return Letter(tuple(entries))
