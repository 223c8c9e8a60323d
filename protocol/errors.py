"""Every error that Terzetto raises.

TerzettoError
├─ UsageError              a definition or an option is wrong
├─ ProviderError           a request failed, after its retries
├─ ModelError              the model's answer cannot be used
│  ├─ EmptyResponse
│  ├─ InvalidOutput
│  └─ ContextOverflow
├─ CallbackError           a function that steers the run raised
├─ PromptRejected
├─ ToolError               raised by tools; the model reads its text
│  ├─ InvalidArguments
│  ├─ ChildPaused
│  └─ McpError             in terzetto.mcp
│     ├─ ConnectionFailed
│     │  └─ Unauthorized
│     └─ CacheError
│        ├─ CacheWriteError
│        └─ StaleSnapshot
├─ Refused                 a message was not accepted, and changed nothing
│  ├─ RunOver
│  └─ AnswerRefused
│     ├─ UnknownPending
│     ├─ AlreadyAnswered
│     ├─ BadSignature
│     └─ StaleApproval
├─ StreamError
│  ├─ Lagged
│  └─ Retracted
├─ FleetError              in terzetto.fleet
│  ├─ FleetUnreachable
│  └─ RunFailed
└─ StoreError
   ├─ Busy
   ├─ Outdated
   ├─ LeaseLost
   ├─ UnknownConversation
   └─ InvalidJournal
      └─ UnsupportedVersion
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from .usage import Usage

Failure = Literal["permanent", "transient", "throttled", "overflow"]


class TerzettoError(Exception):
    """Base of every error raised.

    Attributes:
        result: If the error ended a run, the `Result` so far, whose conversation can be continued.
    """

    result: Any = None


class UsageError(TerzettoError, ValueError):
    """A definition or an option is wrong. The message says what to change."""


class ProviderError(TerzettoError):
    """A request failed.

    Attributes:
        message: The server's own words, if it sent any.
        status: The HTTP status, or None if there was no reply.
        code: The server's name for the error.
        failure: Whether another attempt can help.
        retry_after: The seconds that the server asked us to wait.
        window: The tokens that the model can take, if an overflow's error said so.
        usage: What the failed attempt used, if the server said so with its error.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        failure: Failure = "permanent",
        retry_after: float | None = None,
        window: int | None = None,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(message if status is None else f"HTTP {status}: {message}")
        self.message = message
        self.status = status
        self.code = code
        self.failure = failure
        self.retry_after = retry_after
        self.window = window
        self.usage = usage

    @property
    def retryable(self) -> bool:
        """Whether the same request may succeed later."""
        return self.failure in ("transient", "throttled")


class ModelError(TerzettoError):
    """The model answered, but the run cannot go on with what it said."""


class EmptyResponse(ModelError):
    """The model returned nothing."""


class InvalidOutput(ModelError):
    """The final answer did not fit the agent's `output` type, also after its retries."""


class ContextOverflow(ModelError):
    """The conversation does not fit the model's window, and compaction did not help."""


class CallbackError(TerzettoError):
    """A dynamic parameter, stop condition or hook raised. The original is the `__cause__`."""


class PromptRejected(TerzettoError):
    """A `UserPromptSubmit` hook refused the input."""


class ToolError(TerzettoError):
    """Raise this in a tool to tell the model what went wrong.

    Of any other exception the model learns only the type, since messages can hold secrets.
    """


class InvalidArguments(ToolError):
    """A value does not fit its type. The message has the path of each field at fault."""


class ChildPaused(ToolError):
    """A child of `ctx.run` needs an answer, and the run was not opened with `on_pending="wait"`."""


class Refused(TerzettoError):
    """A steering message or an answer was not accepted, and nothing changed."""


class RunOver(Refused):
    """The run ended before it could accept the message."""


class AnswerRefused(Refused):
    """An answer was not accepted. If it came in a batch, none of the batch was."""

    def __init__(self, message: str, pending_id: str = "") -> None:
        super().__init__(message)
        self.pending_id = pending_id


class UnknownPending(AnswerRefused):
    """The conversation awaits nothing under this id."""


class AlreadyAnswered(AnswerRefused):
    """The pending has expired, or has been given a different answer."""


class BadSignature(AnswerRefused):
    """An approval or a conversation is unsigned, forged or altered."""


class StaleApproval(AnswerRefused):
    """The approved call's tool is gone or no longer accepts it. The call is still pending."""


class StreamError(TerzettoError):
    """A subscriber cannot go on. The run itself is not affected."""


class Lagged(StreamError):
    """A subscriber asked for events that the log no longer holds."""


class Retracted(StreamError):
    """Text already handed to this reader belonged to an attempt that failed.

    Attributes:
        text: The text to take back. The reader can then be iterated again, and gives the retry.
    """

    def __init__(self, text: str = "") -> None:
        super().__init__(f"the last {len(text)} characters came from an attempt that failed")
        self.text = text


class FleetError(TerzettoError):
    """The workers cannot run a conversation, and the message says why. It can be resumed once they can."""


class FleetUnreachable(FleetError):
    """The Temporal server does not answer."""


class RunFailed(FleetError):
    """A run failed on a worker, whose log has the error.

    Attributes:
        kind: The name of that error's type.
    """

    def __init__(self, message: str, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind


class StoreError(TerzettoError):
    """The store failed. Nothing unjournaled has started, and the conversation can be resumed."""


class Busy(StoreError):
    """Another runner holds the conversation.

    Attributes:
        retry_after: The seconds until its lease lapses, unless it is renewed.
    """

    def __init__(self, message: str, *, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Outdated(StoreError):
    """The stored conversation has moved on since this value of it was made. Load it again."""


class LeaseLost(StoreError):
    """Another runner took the conversation over, or it was deleted."""


class UnknownConversation(StoreError):
    """The store has no conversation with this id."""


class InvalidJournal(StoreError):
    """A stored conversation is damaged or incomplete. It is left as it is."""


class UnsupportedVersion(InvalidJournal):
    """A conversation was written in a format that this release does not know."""

    def __init__(self, found: object, supported: int, subject: str = "the conversation") -> None:
        super().__init__(
            f"{subject} has format version {found}, and this release reads version {supported}: "
            "upgrade terzetto"
        )
        self.found = found
        self.supported = supported
