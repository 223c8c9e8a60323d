"""Folds journals that come from outside, and so may not make sense or may stop at a crash."""

from collections.abc import Iterable, Iterator, Mapping

from . import records, routes
from .entries import Entry, Joined
from .errors import InvalidJournal
from .ledger import Ledger
from .usage import Usage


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


def settle_accounts(id: str, journals: Mapping[str, list[Entry]], ledger: Ledger) -> Iterator[Entry]:
    """After a crash, the entries that bring a journal up to date with what its children spent."""
    for key in sorted(ledger.unjoined):
        yield Joined(key, total_usage(id, journals, routes.join(ledger.route, key)))


def total_usage(id: str, journals: Mapping[str, list[Entry]], route: str = "") -> Usage:
    ledger = fold(journals.get(route, []), id, route)
    for entry in list(settle_accounts(id, journals, ledger)):
        ledger.apply(entry)
    return ledger.usage
