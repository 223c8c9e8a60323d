"""What a run awaits from outside, and the answers to it."""

from __future__ import annotations

from typing import Literal

from attrs import evolve, field, frozen

from .fingerprint import fingerprint
from .jsontext import Json, JsonObject

PendingKind = Literal["approval", "human", "manual", "deferred"]
Verb = Literal["approve", "reject", "resolve", "fail", "cancel", "expire"]


@frozen
class Answer:
    """The answer to one `Pending`. Build it from the pending, or here from its id alone.

    A deferred call can also be answered under the id that its tool gave to `ctx.defer`.

    Attributes:
        value: The result for `resolve`, and otherwise the reason.
        tool: If given, the answer is refused for a call of any other tool.
        digest: If given, the answer is refused for any other tool or arguments.
    """

    id: str
    verb: Verb
    value: Json = None
    tool: str | None = None
    digest: str | None = None
    signature: str | None = field(default=None, repr=False)

    @classmethod
    def approve(cls, id: str, *, signature: str | None = None) -> Answer:
        """As `Pending.approve`. An engine with a secret requires the pending's `signature`."""
        return cls(id, "approve", signature=signature)

    @classmethod
    def reject(cls, id: str, reason: str = "") -> Answer:
        """As `Pending.reject`."""
        return cls(id, "reject", reason)

    @classmethod
    def resolve(cls, id: str, value: object) -> Answer:
        """As `Pending.resolve`."""
        return cls(id, "resolve", value)

    @classmethod
    def fail(cls, id: str, error: str | Exception) -> Answer:
        """As `Pending.fail`."""
        return cls(id, "fail", str(error))

    @classmethod
    def cancel(cls, id: str, reason: str = "") -> Answer:
        """As `Pending.cancel`."""
        return cls(id, "cancel", reason)


@frozen
class Pending:
    """One thing awaited from outside.

    Attributes:
        path: The names of the subagents from the root down to the one that waits.
        arguments: What the tool will be given, defaults included.
        schema: The JSON Schema that a value for `resolve` must fit.
        task_id: The id that a deferred tool gave to `ctx.defer`.
        expires_at: Unix time after which no answer is accepted.
        signature: On an engine with a secret, what an approval must carry. It is never stored.
    """

    id: str
    kind: PendingKind
    path: tuple[str, ...]
    tool: str
    arguments: JsonObject
    schema: JsonObject | None = field(default=None, repr=False)
    task_id: str | None = None
    expires_at: float | None = None
    signature: str | None = field(default=None, repr=False, eq=False)

    @property
    def digest(self) -> str:
        return fingerprint(self.arguments, self.tool)

    def approve(self) -> Answer:
        """Let the call run on exactly these arguments."""
        return self._bind(Answer.approve(self.id, signature=self.signature))

    def reject(self, reason: str = "") -> Answer:
        """Refuse the call. The model is told the reason."""
        return self._bind(Answer.reject(self.id, reason))

    def resolve(self, value: object) -> Answer:
        """Give the result of a human, manual or deferred call."""
        return self._bind(Answer.resolve(self.id, value))

    def fail(self, error: str | Exception) -> Answer:
        """End such a call with an error, whose text the model is told."""
        return self._bind(Answer.fail(self.id, error))

    def cancel(self, reason: str = "") -> Answer:
        """End such a call as cancelled."""
        return self._bind(Answer.cancel(self.id, reason))

    def _bind(self, answer: Answer) -> Answer:
        return evolve(answer, digest=self.digest)
