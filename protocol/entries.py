"""The facts that a journal is made of. docs/journal.md describes how they are stored.

Whatever user code or the clock decided is among them, so that folding them calls neither.
"""

from typing import Literal, TypeAlias

from attrs import field, frozen

from .detection import Verdict
from .items import Content, Item
from .jsontext import Json, JsonObject
from .model import Response
from .pending import Answer, Pending
from .usage import Budget, Usage

Status = Literal["complete", "paused", "stopped", "cancelled", "failed"]
Purpose = Literal["initial", "resume", "tool_round", "final", "retry", "compaction", "repair"]
CallStatus = Literal["completed", "failed", "refused", "timed_out", "cancelled", "expired", "unknown"]


@frozen
class Began:
    """A run took the conversation up. A `fresh` one starts anew; any other continues the one before.

    Attributes:
        signer: Names the engine's secret, if it had one. From then on an approval takes a secret.
        root: If this is a remote subagent's own conversation, that of its whole tree.
        has_context: The run was given a context, which its unfinished calls will need too.
    """

    agent: str
    at: float
    fresh: bool
    key: str | None = None
    signer: str | None = None
    root: str | None = None
    has_context: bool = False


@frozen
class Input:
    """Items were accepted. They enter the history with the next request.

    One with a `key` that has been seen before is a repeat, and is not journaled.
    """

    items: tuple[Item, ...]
    key: str | None = None


@frozen
class Nudged:
    """The engine objects to a final answer, and asks again. Any `text` is said to the model."""

    objection: Literal["empty", "output", "hook"]
    text: str = ""
    asks: bool = True  # If not, the text waits for a later request.


@frozen
class Requested:
    """An attempt is being sent. Until it is answered, its usage is unknown.

    Attributes:
        forced: The forced tool choice that is configured, whether or not it has been relaxed.
        presumed: What it counts for in a token or cost budget until then, and after a crash for good.
    """

    purpose: Purpose
    forced: str | None = None
    escalated: bool = False
    presumed: Usage | None = None


@frozen
class Responded:
    """`presumed` takes the place of the request's, where the response does not say what it cost."""

    response: Response
    presumed: Usage | None = None


@frozen
class Charged:
    """An attempt ended without adding to the history: it was refused, or was a side request."""

    usage: Usage


@frozen
class Cut:
    """An attempt was cancelled after this much of its text had been shown."""

    text: str


@frozen
class Repaired:
    key: str
    name: str
    arguments: str


@frozen
class Admitted:
    """A background call passed its gate with these arguments, and is now a task."""

    key: str
    arguments: JsonObject
    at: float


@frozen
class Started:
    """A body is about to run. `arguments` are given if a hook changed the model's."""

    key: str
    arguments: JsonObject | None = None


@frozen
class Backgrounded:
    """A task outlasted its grace. The placeholder is its call's output, and its result comes late."""

    key: str
    placeholder: str


@frozen
class Finished:
    """A call has its outcome.

    Attributes:
        content: What the model is told.
        whole: The result as text, if `content` is something else: cut short, or mapped by the tool.
        is_json: Whether that text is JSON, and not a string that the tool returned.
        unread: The messages that a task was sent and did not read.
    """

    key: str
    status: CallStatus
    content: Content
    whole: str | None = None
    is_json: bool = False
    unread: int = 0


@frozen
class Paused:
    """A call of this loop, or of one below it, awaits an answer."""

    pending: Pending


@frozen
class Answered:
    answer: Answer


@frozen
class Reopened:
    """An approval could not be acted on, so its call is pending again."""

    id: str


@frozen
class Withdrawn:
    """The calls that awaited these pendings, somewhere below, are over."""

    ids: tuple[str, ...]


@frozen
class Sent:
    """A message for a task was accepted."""

    key: str
    message: Json


@frozen
class Spawned:
    child: str


@frozen
class Joined:
    """A child has stopped running. `usage` is all that it has ever spent."""

    child: str
    usage: Usage


@frozen
class Placed:
    """A child runs in another process, and its journal here is a copy.

    Attributes:
        allowance: What it has on loan from the budget, in answer to the `Wanted` whose id is `wanted`.
    """

    child: str
    wanted: str | None = None
    allowance: Budget | None = None


@frozen
class Wanted:
    """This loop is such a child. It gives up what is left of its allowance, and waits for this much."""

    id: str
    need: Budget


@frozen
class Allowed:
    """The parent's answer: what may be spent from now on, or else which of its limits is `spent`."""

    id: str
    allowance: Budget = field(factory=Budget)
    spent: str | None = None


@frozen
class Suspended:
    """A subagent has only pendings left, having read the first `seen` pieces of its mail.

    With a `reason` it has run out of budget instead, and waits for the next run.
    """

    key: str
    seen: int
    reason: str | None = None


@frozen
class StateChanged:
    """Keys were set in the state of one tool, or with no `tool` in the shared state."""

    changes: JsonObject
    tool: str | None = None


@frozen
class Reviewed:
    """The round was looked over, and the run goes on with these parameters changed."""

    params: JsonObject


@frozen
class Halted:
    """No more rounds. With a `final` turn the model is asked for its answer, after any `notice`."""

    reason: str
    final: bool = False
    notice: str = ""


@frozen
class Interrupted:
    """The request and the foreground calls were cancelled. The loop rests until there is news.

    Attributes:
        rests: Input that is queued does not count as news, since it is what the cancelled turn was for.
    """

    rests: bool = False


@frozen
class Dismissed:
    """The model has answered and its tasks are being cancelled. Their outcomes wait for the next request."""


@frozen
class Detected:
    verdict: Verdict


@frozen
class Compacted:
    """From now on these items are sent in place of the first `replaces` items that were."""

    items: tuple[Item, ...]
    replaces: int


@frozen
class Ended:
    status: Status
    at: float
    reason: str | None = None


Entry: TypeAlias = (
    Began
    | Input
    | Nudged
    | Requested
    | Responded
    | Charged
    | Cut
    | Repaired
    | Admitted
    | Started
    | Backgrounded
    | Finished
    | Paused
    | Answered
    | Reopened
    | Withdrawn
    | Sent
    | Spawned
    | Joined
    | Placed
    | Wanted
    | Allowed
    | Suspended
    | StateChanged
    | Reviewed
    | Halted
    | Interrupted
    | Dismissed
    | Detected
    | Compacted
    | Ended
)
