"""Decides whether answers may be journaled. The root's ledger alone is enough for that."""

import itertools
from collections.abc import Callable, Iterable, Mapping

from attrs import evolve

from .errors import (
    AlreadyAnswered,
    AnswerRefused,
    BadSignature,
    InvalidArguments,
    InvalidJournal,
    UnknownPending,
)
from .jsontext import Json, JsonObject
from .ledger import Ledger
from .pending import Answer, Pending
from .signatures import Signer

_IDS_SHOWN = 10
_VERBS = {
    "approval": ("approve", "reject"),
    "human": ("resolve", "fail", "reject", "cancel"),
    "manual": ("resolve", "fail", "reject", "cancel"),
    "deferred": ("resolve", "fail", "cancel"),
}


def accept(
    answers: Iterable[Answer],
    ledger: Ledger,
    *,
    now: float,
    signer: Signer | None,
    check: Callable[[Json, JsonObject], None],
    posted: Mapping[str, Answer] = {},
) -> list[Answer]:
    """The answers that are new, each bound to its call. Raises `AnswerRefused` if any one is wrong.

    Args:
        check: Raises `InvalidArguments` if a value does not fit a schema.
        posted: Answers that are in the inbox, by id. They come first.
    """
    accepted: dict[str, Answer] = {}
    for answer in answers:
        pending = _pending_for(answer, ledger)
        if answer.verb == "approve":
            _verify(answer, pending, ledger, signer)
        standing = posted if pending.id in ledger.awaited else ledger.answers
        if earlier := accepted.get(pending.id) or standing.get(pending.id):
            if (earlier.verb, earlier.value) == (answer.verb, answer.value):
                continue
            state = "has expired" if earlier.verb == "expire" else f"was already answered ({earlier.verb})"
            raise AlreadyAnswered(f"{pending.id!r} {state}", pending.id)
        if pending.id not in ledger.awaited:
            raise UnknownPending(f"the call that awaited {pending.id!r} is over", pending.id)
        if pending.expires_at is not None and now >= pending.expires_at:
            raise AlreadyAnswered(f"{pending.id!r} has expired", pending.id)
        if answer.verb == "resolve" and pending.schema:
            try:
                check(answer.value, pending.schema)
            except InvalidArguments as error:
                message = f"the value for {pending.id!r} is no result of {pending.tool}: {error}"
                raise AnswerRefused(message, pending.id) from None
            except ValueError as error:
                raise InvalidJournal(f"the schema of {pending.id!r} is damaged: {error}") from None
        accepted[pending.id] = Answer(pending.id, answer.verb, answer.value, digest=pending.digest)
    return list(accepted.values())


def _verify(approval: Answer, pending: Pending, ledger: Ledger, signer: Signer | None) -> None:
    if signer and not signer.approves(pending, ledger, approval.signature):
        raise BadSignature(f"the approval of {pending.id!r} lacks a valid signature", pending.id)
    if ledger.signer and not signer:
        raise BadSignature(f"approving {pending.id!r} takes an engine that has the secret", pending.id)


def _pending_for(answer: Answer, ledger: Ledger) -> Pending:
    if not isinstance(answer.id, str):  # It may come straight from a webhook's JSON.
        raise UnknownPending(f"a pending's id is a str, not {answer.id!r:.80}")
    pending = ledger.pendings.get(answer.id) or ledger.pendings.get(ledger.deferred.get(answer.id, ""))
    if pending is None:
        awaited = ", ".join(map(repr, itertools.islice(ledger.awaited, _IDS_SHOWN))) or "nothing"
        raise UnknownPending(f"{answer.id!r} is not pending; the conversation awaits {awaited}", answer.id)
    if answer.tool not in (None, pending.tool) or answer.digest not in (None, pending.digest):
        raise AnswerRefused(f"the answer to {pending.id!r} was made for a different call", pending.id)
    if answer.verb not in _VERBS[pending.kind]:
        verbs = " or ".join(_VERBS[pending.kind])
        raise AnswerRefused(f"{pending.id!r} ({pending.kind}) takes {verbs}, not {answer.verb}", pending.id)
    return pending


def expiry(pending: Pending) -> Answer:
    return evolve(pending.cancel(), verb="expire")
