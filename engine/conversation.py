"""`Conversation`: the journals of an agent and all its subagents, as a value."""

from __future__ import annotations

import copy
from collections.abc import Mapping

from .protocol import jsontext, records, routes
from .protocol.entries import Entry
from .protocol.errors import BadSignature, InvalidJournal, UnsupportedVersion, UsageError
from .protocol.folding import fold
from .protocol.items import Item
from .protocol.jsontext import JsonObject
from .protocol.ledger import Ledger
from .protocol.pending import Pending
from .protocol.signatures import Signer, handed_out
from .protocol.usage import Usage

_PURPOSE = b"conversation"
_SIGNED = ',"signature":"'


class Conversation:
    """A conversation at one moment. It never changes: a run that continues it gives a new one.

    Get one from `result.conversation`, `engine.load` or `from_json`.
    """

    __slots__ = ("_folded", "_signer", "id", "journals")

    def __init__(
        self,
        id: str,
        journals: Mapping[str, list[Entry]],
        ledger: Ledger | None = None,
        signer: Signer | None = None,
    ) -> None:
        self.id = id
        self.journals = journals
        self._folded = ledger
        self._signer = signer

    def __repr__(self) -> str:
        return f"<Conversation {self.id!r}>"

    @property
    def _ledger(self) -> Ledger:
        self._folded = self._folded or fold(self.journals.get("", []), self.id, "")
        return self._folded

    @property
    def items(self) -> list[Item]:
        """The root agent's whole history. Only a call that awaits an answer lacks its output."""
        return self._ledger.transcript()

    @property
    def pending(self) -> list[Pending]:
        """What is awaited, at any depth, in call order."""
        awaited = sorted(self._ledger.awaited.values(), key=lambda each: routes.call_order(each.id))
        return [handed_out(pending, self._ledger, self._signer) for pending in awaited]

    @property
    def usage(self) -> Usage:
        """What all its runs have spent."""
        return self._ledger.usage

    @property
    def shared(self) -> JsonObject:
        """What tools have put in `ctx.shared`."""
        return copy.deepcopy(self._ledger.state.get(None, {}))  # The original is the journal's.

    def to_json(self, *, secret: bytes | str | None = None) -> str:
        """The conversation as JSON text, signed with `secret` or its engine's. Nothing is hidden."""
        journals = {route: list(map(records.to_data, entries)) for route, entries in self.journals.items()}
        text = jsontext.dumps({"version": records.VERSION, "id": self.id, "journals": journals})
        signer = self._signer if secret is None else Signer(secret)
        return f'{text[:-1]}{_SIGNED}{signer.sign(_PURPOSE, text.encode())}"}}' if signer else text

    @classmethod
    def from_json(
        cls, data: str | bytes, *, secret: bytes | str | None = None, trusted: bool = False
    ) -> Conversation:
        """Read what `to_json` wrote.

        Whoever can edit a conversation can approve its calls. So give the `secret` that it was signed
        with, or say that it is `trusted` because it never left your hands.

        Raises:
            BadSignature: It is unsigned, or its text has changed.
            InvalidJournal: It is damaged, or from a newer release.
        """
        if secret is None and not trusted:
            raise UsageError("pass the secret= that the conversation was signed with, or trusted=True")
        if not isinstance(data, str | bytes):
            raise UsageError(f"from_json takes the text that to_json wrote, not {type(data).__name__}")
        signer = None if secret is None else Signer(secret)
        text = (
            (data.encode(errors="replace") if isinstance(data, str) else data)
            .removeprefix(b"\xef\xbb\xbf")
            .strip()
        )
        if signer:
            body, _, signature = text.rpartition(_SIGNED.encode())
            if not signer.verify(
                _PURPOSE, body + b"}", signature.removesuffix(b'"}').decode(errors="replace")
            ):
                raise BadSignature(
                    "the conversation is unsigned, was signed with another secret, or was altered"
                )
        id, stored = _fields(text)
        journals = {route: records.from_data(it, routes.identify(id, route)) for route, it in stored.items()}
        return cls(id, journals, fold(journals.get("", []), id, ""), signer)


def _fields(text: bytes) -> tuple[str, dict[str, list[JsonObject]]]:
    try:
        document = jsontext.decode(text, max_depth=None)
    except ValueError as error:
        raise InvalidJournal(f"the conversation is not valid JSON: {error}") from None
    if not isinstance(document, dict) or type(document.get("version")) is not int:
        raise InvalidJournal("the conversation is not a JSON object with a numeric 'version'")
    if document["version"] != records.VERSION:
        raise UnsupportedVersion(document["version"], records.VERSION)
    id, journals = document.get("id"), document.get("journals")
    if not isinstance(id, str):
        raise InvalidJournal("the conversation has no string 'id'")
    if not (isinstance(journals, dict) and all(isinstance(each, list) for each in journals.values())):
        raise InvalidJournal("the conversation's 'journals' is not an object of lists")
    return id, journals
