"""What `engine.send` leaves in a conversation's inbox."""

from collections.abc import Iterable
from typing import TypeAlias

from attrs import frozen

from . import records
from .entries import Allowed, Answered, Entry, Input
from .errors import InvalidJournal
from .ledger import Ledger

LetterEntry: TypeAlias = Answered | Input | Allowed


@frozen
class Letter:
    """Entries for the root's journal. Their sender has checked them, against the letters before too."""

    entries: tuple[LetterEntry, ...]

    def write(self) -> bytes:
        return b"\n".join(map(records.write, self.entries))

    @classmethod
    def read(cls, data: bytes, conversation_id: str) -> "Letter":
        lines = data.split(b"\n") if isinstance(data, bytes) else [data]
        found = records.read([("", line) for line in lines], f"{conversation_id} (inbox)")
        entries = tuple(entry for entry in found if isinstance(entry, LetterEntry))
        if len(entries) < len(found):
            raise InvalidJournal(f"a letter to {conversation_id!r} holds more than answers and input")
        return cls(entries)


def is_news(entry: Entry, ledger: Ledger) -> bool:
    """Whether an entry of a letter still has something to add."""
    if isinstance(entry, Answered):
        return entry.answer.id in ledger.awaited
    if isinstance(entry, Allowed):
        return ledger.wanted is not None and ledger.wanted.id == entry.id
    return isinstance(entry, Input) and entry.key not in ledger.keys


def anticipate(ledger: Ledger, letters: Iterable[Letter]) -> Ledger:
    """Bring a scratch ledger to where it will be once these letters are taken up."""
    for letter in letters:
        for entry in letter.entries:
            if is_news(entry, ledger):
                ledger.apply(entry)
    return ledger
