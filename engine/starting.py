"""How a run gets its conversation and its lease: by id, by value or by key."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Mapping, MutableMapping, Sequence

from attrs import frozen

from .actors.opening import Opening, is_final
from .conversation import Conversation
from .protocol import records
from .protocol.entries import Began, Ended, Entry
from .protocol.errors import Busy, Outdated, UsageError
from .protocol.store import Acquire, Record, Summary
from .stores.journals import Journals
from .stores.keeper import Keeper
from .stores.lease import Lease
from .stores.names import check_labels, check_name

BATCH_LABEL = "terzetto.batch"


@frozen
class Start:
    """What a run starts from.

    Attributes:
        is_over: The run's key names one that has ended, and these journals stop where it did.
    """

    id: str
    journals: MutableMapping[str, list[Entry]]
    lease: Lease | None = None
    is_over: bool = False


def check_same_owner(key: str, stored: Summary, labels: Mapping[str, str]) -> None:
    """Two tenants may well choose one key."""
    for name, value in labels.items():
        if stored.labels.get(name, value) != value:
            raise UsageError(
                f"the key {key!r} was used with another value of the label {name!r}. "
                f"Keys are shared by the whole store, so make this one your own, such as {f'{value}/{key}'!r}"
            )


def new_id(key: str | None = None) -> str:
    return "conv_" + (hashlib.sha256(key.encode()).hexdigest()[:32] if key else uuid.uuid4().hex)


def start_unstored(
    conversation: Conversation | str | None, opening: Opening, labels: Mapping[str, str], parent: str | None
) -> Start:
    if opening.key is not None:
        check_name(opening.key, "a key")
    if not isinstance(conversation, Conversation | None):
        raise UsageError("conversation must be a Conversation; to pass an id, open the engine with a store")
    if labels or parent:
        raise UsageError("labels and parent describe a stored conversation: open the engine with a store")
    if conversation:
        return Start(conversation.id, {route: list(each) for route, each in conversation.journals.items()})
    if not opening.items:
        raise UsageError("a run needs input, or a conversation to continue")
    return Start(new_id(), {})


async def start_stored(
    keeper: Keeper,
    conversation: Conversation | str | None,
    opening: Opening,
    labels: Mapping[str, str],
    parent: str | None,
) -> Start:
    """Take the conversation's lease, which the caller must release, unless the run is over already."""
    if opening.key is not None:
        check_name(opening.key, "a key")
    id = conversation.id if isinstance(conversation, Conversation) else conversation
    if id is None:
        if not (opening.items or opening.key):
            raise UsageError("a run needs input, or a conversation or key to continue")
        id = new_id(opening.key)
    check_name(id)
    check_labels(labels)
    if parent is not None:
        check_name(parent)
    if conversation is None and opening.key and labels and BATCH_LABEL not in labels:
        for stored in await keeper.store.list(id=id):
            check_same_owner(opening.key, stored, labels)
    value = conversation if isinstance(conversation, Conversation) else None
    try:
        lease = await keeper.acquire(Acquire(id, dict(labels), parent, create=bool(opening.items or value)))
    except Busy:
        # A result that is final can be given while a later run holds the conversation.
        if opening.key:
            log = (await keeper.store.read(id)).records
            if over := _if_over(id, log, Journals(id, log), opening):
                return over
        raise
    try:
        log = lease.log
        journals = await Journals.read(id, log)
        over = _if_over(id, log, journals, opening) if opening.key else None
        if value and not over:
            _reconcile(value, journals, lease, opening)
    except BaseException:
        await lease.release()
        raise
    if over:
        await lease.release()
    return over or Start(id, journals, lease)


def _if_over(id: str, log: Sequence[Record], journals: Journals, opening: Opening) -> Start | None:
    """The conversation as the key's run left it, if that has reached its end or a later one has begun."""
    root = journals.get("", [])
    start, end = _began_at(root, opening), None
    if start is None:
        return None
    for position in range(start + 1, len(root)):
        entry = root[position]
        if isinstance(entry, Ended):
            end = position
        elif isinstance(entry, Began) and entry.fresh:
            break
    else:
        if not (isinstance(root[-1], Ended) and is_final(root[-1])):
            return None
    if end is None:
        return None
    cut = [index for index, (route, _) in enumerate(log) if not route][end]
    left = Journals(id, log[: cut + 1])
    left[""] = root[: end + 1]
    return Start(id, left, is_over=True)


def _began_at(root: list[Entry], opening: Opening) -> int | None:
    key = opening.run_key
    return next((n for n, it in enumerate(root) if key and isinstance(it, Began) and it.key == key), None)


def _reconcile(value: Conversation, journals: Journals, lease: Lease, opening: Opening) -> None:
    """Store what only the value has, as after a failed store. Refuse input on top of an outdated one."""
    given, stored = value.journals.get("", []), journals.get("", [])
    if not all(map(_is_same, given, stored)):
        raise Outdated(f"{value.id!r} went another way in the store than in this value; use engine.load")
    # Answers name their calls and a key names its run, so those are safe whatever has happened since.
    if len(given) < len(stored) and opening.items and _began_at(stored, opening) is None:
        raise Outdated(
            f"{value.id!r} has moved on since this value was made; pass its id, or use engine.load"
        )
    if len(given) > len(stored):
        # The root goes last, so that the log still ends where the run did.
        for route in sorted(value.journals, reverse=True):
            journal = journals.setdefault(route, [])
            for entry in value.journals[route][len(journal) :]:
                lease.write(route, len(journal), entry)
                journal.append(entry)


def _is_same(given: Entry, stored: Entry) -> bool:
    # A tuple inside a JSON value comes back as a list.
    return given == stored or records.write(given) == records.write(stored)
