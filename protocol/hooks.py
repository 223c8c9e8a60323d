"""What hooks are shown, and what they may answer."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from attrs import field, frozen

from .detection import Action, Verdict
from .entries import Purpose, Status
from .items import Content
from .jsontext import JsonObject
from .model import Response
from .options import must_be, one_of
from .usage import Usage

_flag_or_reason = must_be("a bool or a string", lambda value: isinstance(value, bool | str))


@frozen
class SessionStart:
    """Fires first, in every run and resume."""

    has_tools: bool
    has_approval: bool
    has_store: bool


@frozen
class SessionEnd:
    """Fires last, however the run ends."""

    status: Status
    reason: str | None
    usage: Usage


@frozen
class UserPromptSubmit:
    """Fires for each user message of a run's input, and for each steering message."""

    prompt: Content


@frozen(kw_only=True)
class UserPromptSubmitResult:
    """Rewrites the message, or rejects it with True or a reason."""

    mutated_prompt: Content | None = field(
        default=None,
        validator=must_be(
            "a string or a tuple of parts", lambda it: isinstance(it, str | tuple), optional=True
        ),
    )
    reject: bool | str = field(default=False, validator=_flag_or_reason)


@frozen
class TurnStart:
    """The model has asked for round `turn`, counted from 1, and its calls are about to run."""

    turn: int
    response: Response


@frozen
class TurnEnd:
    """The model has responded to the outputs of round `turn`."""

    turn: int
    response: Response


@frozen
class PostModelCall:
    """Fires for each finished response, repairs and summaries too."""

    response: Response
    duration: float
    turn_type: Purpose
    turn_number: int


@frozen
class ToolUse:
    """What every tool hook is shown. `key` pairs up the hooks of one call."""

    tool_name: str
    tool_input: JsonObject
    call_id: str
    key: str
    path: tuple[str, ...]


@frozen
class PreToolUse(ToolUse):
    """Fires once for each call, before validation. `tool_input` is what the model wrote."""


@frozen(kw_only=True)
class PreToolUseResult:
    """Rewrites the arguments, or blocks the call with True or a reason."""

    mutated_input: JsonObject | None = field(
        default=None, validator=must_be("a dict", lambda value: isinstance(value, dict), optional=True)
    )
    block: bool | str = field(default=False, validator=_flag_or_reason)


@frozen
class PermissionRequest(ToolUse):
    """Fires when a rule asks for approval, before a person is asked."""

    risk_level: Literal["low", "medium", "high"]


@frozen
class PermissionRequestResult:
    """The `decision` is `"allow"`, `"deny"` or `"ask_user"`. A denial beats an allowance."""

    decision: Literal["allow", "deny", "ask_user"] = field(validator=one_of("allow", "deny", "ask_user"))
    reason: str = ""


@frozen
class PostToolUse(ToolUse):
    """Fires after a body has returned."""

    tool_output: Any
    duration: float


@frozen
class PostToolUseFailure(ToolUse):
    """Fires after a body or its validation has failed."""

    error: BaseException


@frozen
class Stop:
    """The run is about to end: a stop condition was met or, with no `reason`, the model has answered."""

    reason: str | None


@frozen(kw_only=True)
class StopResult:
    """Has the run go on, adds a user message, or both."""

    force_resume: bool = False
    append_prompt: str = ""


@frozen
class DoomLoopDetected:
    """Fires for each verdict of loop detection, before its action is taken."""

    verdict: Verdict

    @property
    def tool_name(self) -> str | None:
        return self.verdict.tool


@frozen
class DoomLoopDetectedResult:
    """Replaces the verdict's action with another rung of the ladder."""

    override_action: Action = field(validator=one_of("observe", "steer", "escalate", "block", "stop"))


RESULTS: Mapping[type, type | None] = {
    SessionStart: None,
    SessionEnd: None,
    UserPromptSubmit: UserPromptSubmitResult,
    TurnStart: None,
    TurnEnd: None,
    PostModelCall: None,
    PreToolUse: PreToolUseResult,
    PermissionRequest: PermissionRequestResult,
    PostToolUse: None,
    PostToolUseFailure: None,
    Stop: StopResult,
    DoomLoopDetected: DoomLoopDetectedResult,
}


@frozen
class Ruling:
    """What a chain of handlers made of a payload.

    Attributes:
        payload: As the handlers rewrote it.
        blocked: The reason, if a handler blocked, rejected or denied it, or a guard failed.
    """

    payload: Any
    results: Sequence[Any] = ()
    blocked: str | None = None
    mutated: bool = False
