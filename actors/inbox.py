"""The root loop's side of a stored conversation's inbox."""

from __future__ import annotations

from collections.abc import Callable

from attrs import define, evolve, field

from ..protocol.entries import Answered, Entry, Input
from ..protocol.errors import PromptRejected
from ..protocol.letters import Letter, LetterEntry, is_news
from .opening import screen
from .seat import Seat
from .tree import logger


@define(eq=False)
class Inbox:
    """The writer adds letters, and stores `taken` together with the entries that they became."""

    taken: int
    letters: list[Letter] = field(factory=list)

    async def screened(self, seat: Seat) -> list[Letter]:
        """The letters so far, as `UserPromptSubmit` hooks leave them. They stay until they are taken."""
        return [await _screened(letter, seat) for letter in list(self.letters)]

    def take(self, letters: list[Letter], seat: Seat, record: Callable[[Entry], None]) -> None:
        for letter in letters:
            for entry in letter.entries:
                if is_news(entry, seat.ledger):
                    record(entry)
                elif isinstance(entry, Answered) and seat.ledger.answers.get(entry.answer.id) != entry.answer:
                    logger.warning("%r was settled while an answer to it was on its way", entry.answer.id)
        del self.letters[: len(letters)]
        self.taken += len(letters)


async def _screened(letter: Letter, seat: Seat) -> Letter:
    entries: list[LetterEntry] = []
    for entry in letter.entries:
        try:
            if isinstance(entry, Input):
                entry = evolve(entry, items=await screen(seat, entry.items))
            entries.append(entry)
        except PromptRejected as rejection:
            logger.warning("input sent to %r was rejected: %s", seat.session, rejection)
    return Letter(tuple(entries))
