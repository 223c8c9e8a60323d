"""Where one call stands, as the ledger keeps track of it."""

from __future__ import annotations

from attrs import define, frozen

from . import notices
from .entries import Finished
from .items import Call, Item, Output
from .jsontext import Json, JsonObject
from .model import Response
from .pending import Answer, Pending


@frozen
class Note:
    """A message for a task. Its `key` lets a restarted subagent tell which ones it has had."""

    key: str
    message: Json


@define(eq=False, weakref_slot=False)
class CallState:
    """One call, from its response to its outcome.

    Attributes:
        arguments: What passed the gate, if that has been journaled.
        admitted_at: When the call became a task.
        blocked: The loop detector's reason for refusing it.
        output: What the model was told: the outcome, or a placeholder.
        late: Whether that was a placeholder.
        pending: The latest thing that the call itself waited for, and `answer` the answer to it.
        mail: Notes for a task, and answers for pendings below it, oldest first.
        suspended: Whether the call is a subagent that waits for mail.
        below: The ids of the open pendings below it.
    """

    key: str
    call: Call
    arguments: JsonObject | None = None
    admitted_at: float | None = None
    started: bool = False
    repaired: bool = False
    blocked: str | None = None
    output: Output | None = None
    outcome: Finished | None = None
    late: bool = False
    pending: Pending | None = None
    answer: Answer | None = None
    mail: list[Note | Answer] | None = None
    suspended: bool = False
    below: set[str] | None = None

    @property
    def waits(self) -> bool:
        """Whether only something from outside can move the call on."""
        return self.suspended or (self.pending is not None and self.answer is None)

    @property
    def is_deferred(self) -> bool:
        return self.pending is not None and self.pending.kind == "deferred" and self.outcome is None

    def awaited_ids(self) -> tuple[str, ...]:
        """Of the open pendings, its own and those below it."""
        own = [self.pending.id] if self.pending and self.answer is None else []
        return (*own, *sorted(self.below or ()))

    def broken_off(self) -> Finished:
        """Its outcome if it is given up now."""
        # A manual call has no body here, but its client may have begun the work.
        has_begun = self.started or (self.pending is not None and self.pending.kind == "manual")
        return notices.failure(self.key, "cancelled", notices.INTERRUPTED if has_begun else notices.NOT_RUN)

    def post(self, mail: Note | Answer) -> None:
        if self.mail is None:
            self.mail = []
        self.mail.append(mail)
        self.suspended = False


@define(eq=False, weakref_slot=False)
class Round:
    """A response whose calls are not all answered yet. Its items enter the history when they are."""

    response: Response
    calls: list[CallState]
    missing: int  # How many have no output yet.

    def response_items(self) -> list[Item]:
        """With each call as it was repaired."""
        calls = iter(self.calls)
        return [next(calls).call if type(item) is Call else item for item in self.response.items]
