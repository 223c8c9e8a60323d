"""What subscribers see. Every event can be taken apart with `match`."""

from typing import Any, Literal

from attrs import field, frozen

from .detection import Verdict
from .entries import CallStatus, Purpose, Status
from .items import Call, Item, Output
from .jsontext import Json, JsonObject
from .model import Response
from .pending import Answer, Pending
from .usage import Usage


@frozen
class Origin:
    """An agent's place in its tree.

    Attributes:
        path: The names of the subagents from the root down. The root's is empty.
        route: Tells apart agents with the same path, and is the same after a resume.
    """

    path: tuple[str, ...] = ()
    route: str = ""


class Event:
    """Base of all events.

    Attributes:
        seq: Counts the tree's events from 1, without gaps.
    """

    # The broadcaster sets these once, before any subscriber has the event.
    __slots__ = ("seq", "stamp")
    seq: int
    stamp: tuple[Origin, float]

    @property
    def path(self) -> tuple[str, ...]:
        """The names of the subagents that lead to its agent. It is empty at the root."""
        return self.stamp[0].path

    @property
    def route(self) -> str:
        """Tells that agent from others with the same path."""
        return self.stamp[0].route

    @property
    def at(self) -> float:
        """Unix time."""
        return self.stamp[1]


@frozen
class RunStarted(Event):
    """The root or a subagent began, or took up where it had paused."""

    agent: str
    conversation_id: str


@frozen
class RunEnded(Event):
    """An agent ended or paused. `usage` is what it and those below it spent since its `RunStarted`."""

    status: Status
    reason: str | None
    usage: Usage


@frozen
class InputAccepted(Event):
    """Input or steering was journaled. It enters the history with the next request."""

    items: tuple[Item, ...]


@frozen
class Throttled(Event):
    """A request waits: for a slot, a quota, a cooldown, its share of the budget or a retry."""

    reason: str
    seconds: float | None = None


@frozen
class RequestStarted(Event):
    """One attempt. It ends in `RequestEnded` or `RequestRetracted`."""

    turn: int
    model: str
    purpose: Purpose


@frozen
class RequestEnded(Event):
    """An attempt ended. If it was cancelled `response` is None, and its text so far stays in the history."""

    turn: int
    purpose: Purpose
    response: Response | None


@frozen
class RequestRetracted(Event):
    """The attempt failed, and every delta since its `RequestStarted` is void."""

    turn: int
    purpose: Purpose
    error: str
    status: int | None = None


@frozen
class TextDelta(Event):
    """A piece of the answer. `index` tells apart the items of one response, here and in the other deltas."""

    text: str
    index: int = 0


@frozen
class ReasoningDelta(Event):
    """A piece of the model's visible thinking."""

    text: str
    index: int = 0


@frozen
class ArgumentsStarted(Event):
    """The model has begun to write a call. The deltas with its `index` belong to it."""

    call_id: str
    tool: str
    index: int = 0


@frozen
class ArgumentsDelta(Event):
    """A piece of a call's arguments, as raw JSON text."""

    text: str
    index: int = 0


@frozen
class WireEvent(Event):
    """An event as the server sent it. Made only for runs opened with `Replay(wire=True)`."""

    data: JsonObject


@frozen
class CallStarted(Event):
    """A body is running. `key` is the call's name in its agent's journal, and unlike `call_id` is ours."""

    key: str
    call: Call
    arguments: JsonObject
    source: str = "client"


@frozen
class CallProgress(Event):
    """A body yielded or logged a value."""

    key: str
    call: Call
    value: Any


@frozen
class CallEnded(Event):
    """A body has ended: once for each `CallStarted`.

    Attributes:
        status: `"paused"` if the call awaits an answer, or will be taken up again by a resume.
        value: The result as the tool returned it, whole.
        error: What the body raised.
    """

    key: str
    call: Call
    status: CallStatus | Literal["paused"]
    value: Any = None
    error: BaseException | None = field(default=None, eq=False)


@frozen
class CallOutput(Event):
    """What the model will be told: once for each call, refused ones and placeholders included."""

    key: str
    call: Call
    output: Output


@frozen
class TaskStarted(Event):
    """A call outlasted its grace and goes on in the background."""

    key: str
    call: Call
    task_id: str


@frozen
class TaskSettled(Event):
    """A task has ended. Its result goes to the model before a later request."""

    key: str
    call: Call
    task_id: str
    status: CallStatus
    value: Json


@frozen
class PendingOpened(Event):
    """Something, at any depth, awaits an answer. It is published at the root."""

    pending: Pending


@frozen
class PendingClosed(Event):
    """A pending is over. `answer` is None if the call ended without one."""

    id: str
    answer: Answer | None


@frozen
class StateUpdated(Event):
    """`ctx.shared`, or with a `tool` that tool's `ctx.local`, is now `state`."""

    state: JsonObject
    tool: str | None = None


@frozen
class LoopDetected(Event):
    """Loop detection has reached a verdict."""

    verdict: Verdict


@frozen
class HistoryCompacted(Event):
    """From now on, requests send `items` in place of their first `replaced` items."""

    replaced: int
    items: tuple[Item, ...]


@frozen
class Custom(Event):
    """Whatever a tool passed to `ctx.emit`."""

    name: str
    value: Any


@frozen
class Notice(Event):
    """Something was mended or ignored, and the run went on: a broken history, a hook that raised."""

    source: str
    message: str
