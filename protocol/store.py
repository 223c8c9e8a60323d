"""What an engine needs of a store. docs/stores.md says how to write and test one.

A conversation is one id with one log, an inbox and a lease. The log holds the journals of its whole
tree, interleaved in the order they were written, so every prefix of it is a state that the tree was
once in. A store never looks inside a record or a letter.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NoReturn, Protocol, Self, TypeAlias

from attrs import field, frozen

from .entries import Status
from .errors import StoreError

StoredStatus: TypeAlias = Status | Literal["running"]
Record: TypeAlias = tuple[str, bytes]  # A journal's route, and one of its entries.


@frozen
class Summary:
    """One line of a listing.

    Attributes:
        status: How the last run ended. One that is "running" but not live has crashed.
        is_live: Whether a runner holds its lease.
        unread: The letters in its inbox.
        created_at: Unix time, as is `updated_at`, which follows the log and the inbox.
    """

    id: str
    status: StoredStatus
    labels: Mapping[str, str]
    parent: str | None
    is_live: bool
    unread: int
    created_at: float
    updated_at: float


@frozen
class Stored:
    """A conversation at one moment.

    Attributes:
        letters: The inbox, oldest first. Letters are numbered from 0, and those before `taken` have left it.
        fence: The number of the latest lease. It grows with each, even across a deletion.
        length: That of the whole log, however few of its records were asked for.
    """

    records: Sequence[Record]
    letters: Sequence[bytes]
    taken: int
    fence: int
    length: int


@frozen
class Acquire:
    """Take the lease and add these labels. Gives `Stored`, or else `Busy` or `UnknownConversation`.

    Attributes:
        parent: The conversation whose deletion also deletes this one. It counts only on creation.
    """

    id: str
    labels: Mapping[str, str] = field(factory=dict)
    parent: str | None = None
    create: bool = True


@frozen
class Append:
    """Extend the log and renew the lease. Gives the letters still in the inbox, or else `LeaseLost`.

    A lease that has lapsed is still good if nobody else has taken it.

    Attributes:
        position: The length that the log must have.
        taken: The letters before this number are dealt with, and leave the inbox.
        is_last: Give the lease up, if that leaves the inbox empty.
    """

    id: str
    fence: int
    position: int
    records: Sequence[Record] = ()
    status: StoredStatus | None = None
    taken: int = 0
    is_last: bool = False


@frozen
class Release:
    """Give the lease up, if it is still this one, whatever the inbox holds. Gives None.

    However a lease is given up, a conversation with no record and no letter goes with it.
    """

    id: str
    fence: int


Change: TypeAlias = Acquire | Append | Release
Outcome: TypeAlias = Stored | Sequence[bytes] | StoreError | None


class Store(Protocol):
    """Where conversations are kept. Every method raises `StoreError` if the store itself fails.

    Connections are kept inside `async with`, which nests. Outside it each call makes its own.
    """

    @property
    def lease(self) -> float:
        """The seconds for which a lease lasts unless it is renewed."""

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *exception: object) -> None: ...

    async def commit(self, changes: Sequence[Change]) -> Sequence[Outcome]:
        """Make the changes in order, in one durable transaction, and give the outcome of each.

        A change that is refused has its error as its outcome, and does not hinder the others.
        """

    async def read(
        self, id: str, *, route: str | None = None, first_record: int = 0, first_letter: int = 0
    ) -> Stored:
        """A conversation, or a part of it. Raises `UnknownConversation`.

        Args:
            route: Leave out the records of other journals.
            first_record: Leave out those before this position in the log.
            first_letter: Leave out the letters before this number.
        """

    async def tails(self, positions: Sequence[tuple[str, int]]) -> Sequence[Sequence[Record]]:
        """For each id, its records from that position on, in one transaction. An unknown id has none."""

    async def post(self, id: str, number: int, letter: bytes) -> None:
        """Add a letter to the inbox. Raises `UnknownConversation`, or `Busy` if `number` is not the next."""

    async def watch(self, notify: Callable[[str], None]) -> NoReturn:
        """Call `notify` with the id of each conversation that has letters or gets one, until cancelled."""

    async def list(
        self,
        *,
        id: str | None = None,
        status: StoredStatus | None = None,
        labels: Mapping[str, str] | None = None,
        parent: str | None = None,
        limit: int | None = None,
    ) -> Sequence[Summary]:
        """The conversations that match all that is given, most recently updated first."""

    async def delete(self, id: str) -> bool:
        """Delete a conversation and all that descend from it, live or not. False if there was none."""

    async def erase(self, *, labels: Mapping[str, str]) -> int:
        """Delete all that have these labels, leaving as little trace as the database allows. Gives how many.

        Raises `UsageError` if there are no labels, as that would match every conversation.
        """
