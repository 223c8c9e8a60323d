"""Folds journals that come from outside, and so may not make sense."""

from collections.abc import Iterable

from . import records, routes
from .entries import Entry
from .errors import InvalidJournal
from .ledger import Ledger


def fold(entries: Iterable[Entry], conversation_id: str, route: str, ledger: Ledger | None = None) -> Ledger:
    """Fold a journal or, onto its `ledger`, the rest of one. Raises `InvalidJournal`."""
    ledger = ledger or Ledger(route)
    try:
        for entry in entries:
            ledger.apply(entry)
    except (LookupError, AssertionError) as error:
        where = records.where(ledger.position, routes.identify(conversation_id, route))
        raise InvalidJournal(f"{where} does not follow from those before it") from error
    return ledger
