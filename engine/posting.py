"""`engine.load` and `engine.send`, which reach a stored conversation without its lease."""

from __future__ import annotations

import contextlib
from collections import deque

import trio

from .actors.desk import MAX_QUEUED_INPUT
from .actors.opening import Opening, check_is_root
from .conversation import Conversation
from .host import Host
from .protocol import acceptance, records
from .protocol.entries import Answered, Input
from .protocol.errors import BadSignature, Busy, Refused, UsageError
from .protocol.folding import fold
from .protocol.ledger import Ledger
from .protocol.letters import Letter, anticipate
from .protocol.pending import Answer
from .protocol.store import Store, Stored
from .shapes import check
from .stores.journals import Journals, fold_root
from .stores.names import check_name


async def load(store: Store, host: Host, id: str) -> Conversation:
    stored = await store.read(id)
    journals = await Journals.read(id, stored.records)
    letters = [Letter.read(letter, id) for letter in stored.letters]
    return Conversation(id, journals, anticipate(await fold_root(id, journals), letters), host.signer)


class Postbox:
    """Posts to one conversation. It keeps what it has read, so that a late letter costs no more."""

    def __init__(self, store: Store, host: Host, id: str) -> None:
        self._store = store
        self._host = host
        self._id = id
        self._view = _View(id)
        # Senders that all raced for the next number would each have to try again for every other.
        self._queue = trio.Lock()

    async def post(self, message: Opening) -> None:
        if not (message.items or message.answers):
            raise UsageError("send needs input or answers")
        if message.key is not None:
            check_name(message.key, "a key")
        async with self._queue:
            while True:
                await self._catch_up()
                letter = self._letter(message)
                if not letter.entries:
                    return
                # If another letter got in first, this one must be checked against it.
                with contextlib.suppress(Busy):
                    return await self._store.post(self._id, self._view.posted, letter.write())

    async def _catch_up(self) -> None:
        view, self._view = self._view, _View(self._id)  # A view that damage left half updated is not kept.
        stored = await self._store.read(
            self._id, route="", first_record=view.length, first_letter=view.posted
        )
        # Under another lease the conversation may be another, that has the id of a deleted one.
        if view.fence not in (None, stored.fence) or view.length > stored.length:
            return await self._catch_up()
        view.add(stored)
        self._view = view

    def _letter(self, message: Opening) -> Letter:
        """What is new in the message. The runner will trust it, so it is checked as the runner would."""
        view, ledger, signer = self._view, self._view.ledger, self._host.signer
        check_is_root(self._id, ledger)
        answers = acceptance.accept(
            message.answers, ledger, now=self._host.now(), signer=signer, check=check, posted=view.answers
        )
        for answer in answers:
            if answer.verb == "approve" and signer and ledger.signer not in (None, signer.name):
                raise BadSignature(
                    f"{answer.id!r} was signed with another secret than this engine's", answer.id
                )
        entries: list[Answered | Input] = [Answered(answer) for answer in answers]
        if message.items and message.input_key not in ledger.keys and message.input_key not in view.keys:
            if len(ledger.queued) + view.items >= MAX_QUEUED_INPUT:
                raise Refused(f"{MAX_QUEUED_INPUT} messages are already waiting for the next request")
            entries.append(Input(message.items, message.input_key))
        return Letter(tuple(entries))


class _View:
    """The root's journal and the inbox, as far as they have been read.

    Attributes:
        answers: Those in the inbox, as `keys` and `items` are of the input there.
    """

    def __init__(self, id: str) -> None:
        self._id = id
        self._letters: deque[Letter] = deque()
        self.ledger = Ledger()
        self.fence: int | None = None
        self.length = self.posted = self.items = 0
        self.answers: dict[str, Answer] = {}
        self.keys: set[str] = set()

    def add(self, stored: Stored) -> None:
        entries = records.read(stored.records, self._id, self.ledger.position)
        fold(entries, self._id, "", self.ledger)
        while self._letters and self.posted - len(self._letters) < stored.taken:
            self._forget(self._letters.popleft())
        for letter in stored.letters:
            self._note(Letter.read(letter, self._id))
        self.posted = max(self.posted, stored.taken) + len(stored.letters)
        self.fence, self.length = stored.fence, stored.length

    def _note(self, letter: Letter) -> None:
        self._letters.append(letter)
        for entry in letter.entries:
            if isinstance(entry, Answered):
                self.answers[entry.answer.id] = entry.answer
            elif isinstance(entry, Input):
                self.items += len(entry.items)
                self.keys |= {entry.key} if entry.key else set()

    def _forget(self, letter: Letter) -> None:
        for entry in letter.entries:
            if isinstance(entry, Answered):
                self.answers.pop(entry.answer.id, None)
            elif isinstance(entry, Input):
                self.items -= len(entry.items)
                self.keys -= {entry.key}
