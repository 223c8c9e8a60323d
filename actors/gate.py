"""The first half of every call's pipeline: decode and repair, loop check, `PreToolUse`, validation, approval.

There is no other way to a body. A guard that raises refuses the call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn, TypeVar

from ..protocol import jsontext, notices, routes
from ..protocol.entries import CallStatus, Paused, Reopened, Repaired, Requested
from ..protocol.errors import CallbackError, InvalidArguments, StaleApproval
from ..protocol.hooks import PermissionRequest, PreToolUse, Ruling, ToolUse
from ..protocol.items import Call, Item
from ..protocol.jsontext import JsonObject
from ..protocol.model import Response, Settings
from ..protocol.pending import Answer, Pending
from ..protocol.spec import ToolSpec
from .job import Job
from .request import ask

U = TypeVar("U", bound=ToolUse)


class TurnedAway(Exception):
    """The call is turned away, and the model is told why. No post hook hears of it."""

    def __init__(self, message: str, status: CallStatus = "refused", code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class Waits(Exception):
    """The call goes no further until it is answered. It has said so to the loop."""


def tool_use(payload: type[U], job: Job, *more: Any) -> U:
    state = job.state
    name = job.tool.definition.name
    return payload(name, job.given, state.call.call_id, state.key, job.seat.origin.path, *more)


async def pass_gate(job: Job) -> None:
    """Return only if the body may run, on `job.arguments`."""
    seat, state = job.seat, job.state
    if state.started or state.arguments is not None or (state.pending and state.pending.kind != "approval"):
        return _take_up_again(job)
    if seat.ledger.halt:
        raise TurnedAway(notices.HALTED)
    if state.answer:
        return await _act_on_decision(job, state.answer)
    if state.call.cut_off:
        raise TurnedAway(notices.CUT_OFF)
    if state.blocked:
        raise TurnedAway(state.blocked)

    if seat.spec.repair and not state.repaired:
        await _read_or_repair(job)
    else:
        _read(job, state.call)
    tool = job.tool
    if PreToolUse in seat.spec.hooks and tool.source != "builtin":
        ruling = await _ask_guards(job, tool_use(PreToolUse, job))
        if ruling.blocked is not None:
            raise TurnedAway(ruling.blocked)
        if ruling.mutated:
            job.given, job.is_rewritten = ruling.payload.tool_input, True
    job.arguments = tool.decode(job.given)
    if tool.validate:
        await tool.validate(job.arguments, job)
    if tool.approval or seat.spec.approvals:
        await _seek_approval(job)


async def _ask_guards(job: Job, payload: ToolUse) -> Ruling:
    try:
        return await job.seat.hook(payload)
    except CallbackError as error:
        job.seat.tree.fail(error)
        raise TurnedAway(notices.HALTED) from None


def _read(job: Job, call: Call) -> None:
    tool = job.plan.tools.get(call.name)
    if tool is None:
        available = ", ".join(job.plan.tools) or "none"
        raise TurnedAway(
            f"There is no tool named {call.name[:100]!r}. Available tools: {available}.", "failed"
        )
    job.tool, job.given = tool, _parse(call, tool.has_decimals)


def _parse(call: Call, exact: bool) -> JsonObject:
    try:
        given = jsontext.decode(call.arguments, exact=exact) if call.arguments.strip() else {}
    except ValueError as error:
        problem = f"are not valid JSON ({error})"
    else:
        if type(given) is dict:
            return given
        problem = "are not a JSON object"
    shown = notices.cut(call.arguments, 500)
    raise TurnedAway(
        f"The arguments for {call.name} {problem}: {shown} Call it again with a JSON object.", "failed"
    )


async def _read_or_repair(job: Job) -> None:
    seat, call = job.seat, job.state.call
    assert seat.spec.repair

    def fault_in(call: Call) -> InvalidArguments | None:
        try:
            _read(job, call)
            job.tool.decode(job.given)
        except (TurnedAway, InvalidArguments) as error:
            return InvalidArguments(str(error))
        return None

    async def ask_aside(settings: Settings, items: Sequence[Item]) -> Response:
        return await ask(seat, settings, Requested("repair"), items)

    if fault := fault_in(call):
        repaired = await seat.spec.repair(call, fault, seat, job.plan, ask_aside)
        if repaired is None or fault_in(repaired):
            raise TurnedAway(f"{fault} An attempt to repair the call failed.", "failed", "repair_failed")
        job.mended_fault = fault
        job.post(Repaired(job.state.key, repaired.name, repaired.arguments))


async def _seek_approval(job: Job) -> None:
    seat, tool = job.seat, job.tool
    shown = tool.in_full(job.given)
    asks = tool.approval is True or (callable(tool.approval) and await tool.approval(job.arguments, job))
    for rule in seat.spec.approvals:
        asks = asks or await rule(shown, job)
    if not asks:
        return
    if job.mended_fault or job.state.repaired:
        raise TurnedAway(
            f"{job.mended_fault or 'The call was invalid.'} A call that needs approval is not repaired.",
            "failed",
        )
    risk = "medium" if tool.approval is True and not seat.spec.approvals else "high"
    ruling = await _ask_guards(job, tool_use(PermissionRequest, job, risk))
    if ruling.blocked is not None:
        raise TurnedAway(ruling.blocked)
    if tool.source == "builtin" or (ruling.results and all(it.decision == "allow" for it in ruling.results)):
        return
    timeout = seat.spec.limits.approval_timeout
    expires_at = None if timeout is None else seat.tree.now() + timeout
    name = tool.definition.name
    job.post(
        Paused(
            Pending(
                job.id + routes.APPROVAL, "approval", seat.origin.path, name, shown, expires_at=expires_at
            )
        )
    )
    raise Waits


async def _act_on_decision(job: Job, answer: Answer) -> None:
    pending = job.state.pending
    assert pending
    if answer.verb == "expire":
        raise TurnedAway("Nobody approved this call in time, so it was not run.", "expired")
    if answer.verb != "approve":
        raise TurnedAway(f"The user refused this call. {answer.value or ''}".strip(), code="rejected")
    try:
        if answer.digest != pending.digest:
            raise InvalidArguments("its stored arguments are not those that were approved")
        _decode_again(job, pending.arguments)
    except (TurnedAway, InvalidArguments) as error:
        _reopen(job, pending, f"is approved but cannot run: {error}")
    job.is_rewritten = True
    if job.tool.validate:
        await job.tool.validate(job.arguments, job)


def _reopen(job: Job, pending: Pending, why: str) -> NoReturn:
    """The answer is not used up, so that an agent which has the tool can still act on it."""
    job.seat.tree.stale_approval = StaleApproval(f"{pending.id!r} {why}", pending.id)
    job.post(Reopened(pending.id))
    raise Waits from None


def _take_up_again(job: Job) -> None:
    """For a call that passed the gate earlier: a task after a restart, or one that has its result."""
    state = job.state
    given = state.pending.arguments if state.arguments is None and state.pending else state.arguments
    try:
        if given is None:
            tool = job.plan.tools.get(state.call.name)
            given = _parse(state.call, tool is not None and tool.has_decimals)
        _decode_again(job, given)
    except (TurnedAway, InvalidArguments) as error:
        if state.pending and state.answer and state.answer.verb == "resolve":
            _reopen(job, state.pending, f"has a result that cannot be used: {error}")
        raise


def _decode_again(job: Job, given: JsonObject) -> None:
    name = job.state.call.name
    # A call that is under way is not undone by its tool having been switched off since.
    tool: ToolSpec | None = job.plan.tools.get(name) or job.seat.spec.tools.get(name)
    if tool is None:
        raise TurnedAway(f"The tool {name!r} is no longer available.", "failed")
    job.tool, job.given = tool, given
    job.arguments = tool.decode(given)
