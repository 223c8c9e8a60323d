"""What an integration is told. Content is None unless its `Recording` asks for it, and is redacted.

Messages have the form of OpenTelemetry's GenAI conventions: `{"role": ..., "parts": [...]}`.
"""

from collections.abc import Mapping
from typing import Literal, TypeAlias

from attrs import frozen

from ..protocol.entries import CallStatus, Purpose, Status
from ..protocol.jsontext import Json, JsonObject
from ..protocol.model import FinishReason
from ..protocol.usage import Usage

Messages: TypeAlias = tuple[JsonObject, ...]
ToolStatus: TypeAlias = CallStatus | Literal["paused"]
Source = Literal["model", "tool", "hook", "callback", "unknown"]


@frozen
class Invocation:
    """One agent, from when it starts or resumes until it ends or pauses. A subagent has its own.

    Attributes:
        id: New for each invocation.
        parent: The `id` of the invocation above it.
        model: None if the agent chooses one for each request.
    """

    id: str
    parent: str | None
    conversation_id: str
    agent: str
    path: tuple[str, ...]
    provider: str
    model: str | None


@frozen
class Fault:
    """An error. Its `message` is content, since errors quote prompts, arguments and results."""

    type: str
    message: str | None = None
    http_status: int | None = None


@frozen
class Record:
    """Base of all records.

    Attributes:
        at: Unix time.
        step: Counts the invocation's responses from 1. Calls that a resume takes up have 0.
    """

    at: float
    step: int


@frozen
class Started(Record):
    """An invocation's first record."""


@frozen
class StepStarted(Record):
    """A step began: one response, and its calls."""


@frozen
class ModelCallStarted(Record):
    """One attempt. `number` pairs it with its end, and `params` has the numeric ones."""

    number: int
    model: str
    purpose: Purpose
    params: Mapping[str, float]
    instructions: str | None
    messages: Messages | None


@frozen
class ModelCallFinished(Record):
    """An attempt ended. `model` is the one that the server says it used."""

    number: int
    duration: float
    finish_reason: FinishReason | Literal["error", "cancelled"]
    usage: Usage | None = None
    response_id: str | None = None
    model: str | None = None
    messages: Messages | None = None
    error: Fault | None = None


@frozen
class ToolCallStarted(Record):
    """A call began. `key` pairs it with its end. A provider's `call_id` may repeat."""

    key: str
    call_id: str
    tool: str
    source: str
    arguments: Json


@frozen
class ToolCallFinished(Record):
    """A call ended. One that never got to its body, such as a refused one, starts and finishes at once."""

    key: str
    call_id: str
    tool: str
    duration: float
    status: ToolStatus
    output: Json
    error: Fault | None


@frozen
class StepFinished(Record):
    """That step ended. It comes before the next step, or the end."""

    finish_reason: str
    usage: Usage | None


@frozen
class Errored(Record):
    """Something failed. The run may well go on."""

    source: Source
    error: Fault


@frozen
class Finished(Record):
    """The last record. `step` counts the steps, `usage` includes subagents, `pending` has ids and kinds."""

    status: Status
    reason: str | None
    usage: Usage
    pending: Mapping[str, str]
    messages: Messages | None


@frozen
class Aborted(Record):
    """The invocation was cancelled. This comes in place of `Finished`, and `step` counts whole steps."""

    usage: Usage
