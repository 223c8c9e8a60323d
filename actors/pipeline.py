"""The path of every call: gate, limits, body, post hooks, output.

A foreground call goes all the way in its pool task. A background call is handed to the loop after
the gate, and does the rest as a task. Whatever happens, only cancellation comes out of here.
"""

from __future__ import annotations

from typing import Any

import trio

from ..protocol import notices
from ..protocol.entries import Backgrounded, CallStatus, Finished, Halted, Paused, Started
from ..protocol.errors import InvalidArguments, TerzettoError, ToolError
from ..protocol.events import CallEnded, CallStarted
from ..protocol.hooks import PostToolUse, PostToolUseFailure
from ..protocol.items import Text
from ..protocol.pending import Answer, Pending, PendingKind
from ..protocol.spec import Deferral, Rendered
from .cancellation import without_failures
from .gate import TurnedAway, Waits, pass_gate, tool_use
from .job import Job
from .limits import Ticket
from .mailbox import Admit, confirm
from .spend import Exhausted
from .tree import logger

_ANSWERED_AS: dict[str, CallStatus] = {"cancel": "cancelled", "expire": "expired", "reject": "refused"}


class Abandoned(Exception):
    """The body outlasted its timeout and cannot be stopped."""


@trio.lowlevel.enable_ki_protection
async def run_call(job: Job, ticket: Ticket | None) -> None:
    state = job.state
    try:
        await pass_gate(job)
        tool = job.tool
        if state.answer and state.pending and state.pending.kind != "approval":
            await _take_answer(job, state.answer)
        elif state.started and not (tool.retry_safe or tool.is_subagent):
            raise TurnedAway(notices.OUTCOME_UNKNOWN, "unknown", "outcome_unknown")
        elif tool.lifecycle == "manual":
            _pause(job, "manual")
        elif tool.lifecycle == "background" or tool.is_subagent:
            job.seat.mailbox.post(Admit(job))
        else:
            if ticket and tool.source != "builtin":
                await ticket.take_slots(job)
            elif ticket:
                await ticket.step_aside()
            await run_body(job)
    except Exception as error:
        await _fail(job, error)
    except BaseExceptionGroup as group:
        raise without_failures(group, f"call {job.id}") from None
    finally:
        if job.slots:
            job.release_slots()
    if ticket:
        await ticket.leave()


async def run_task(job: Job) -> None:
    try:
        await run_body(job)
    except Exception as error:
        await _fail(job, error)
    except BaseExceptionGroup as group:
        raise without_failures(group, f"call {job.id}") from None


async def run_body(job: Job) -> None:
    seat, state, tool = job.seat, job.state, job.tool
    if not state.started:
        try:
            await seat.tree.spend.take_call()
        except Exhausted as exhausted:
            job.post(Halted(exhausted.reason))
            raise TurnedAway(f"This call was not run: {exhausted}.") from None
        job.post(Started(state.key, job.given if job.is_rewritten else None))
        # A subagent's own entries follow in the same stream, and it waits for those before it acts.
        if seat.tree.writer and not tool.is_subagent:
            try:
                await confirm(seat.mailbox)
            except trio.Cancelled:
                job.post(job.cancellation or notices.failure(state.key, "cancelled", notices.NOT_RUN))
                raise
    is_observed = seat.tree.events is not None
    if is_observed:
        seat.publish(CallStarted(state.key, state.call, job.given, tool.source))
    began = trio.current_time() if seat.spec.hooks else 0.0
    try:
        if job.scope is None and (timeout := job.timeout):
            job.scope = trio.move_on_after(timeout)
        value = await (_body(job) if job.scope is None else _within_scope(job, job.scope))
        if type(value) is Deferral:
            _defer(job, value)
        elif value is None and tool.lifecycle == "human":
            _pause(job, "human")
        rendered = tool.render(value)
    except BaseException as error:
        job.was_cut_short = not isinstance(error, Exception)
        status = "paused" if isinstance(error, Waits) else _status_of(error)
        seat.publish(CallEnded(state.key, state.call, status, error=error if status == "failed" else None))
        raise
    finally:
        job.is_over = True
    if is_observed:
        seat.publish(CallEnded(state.key, state.call, "completed", value))
    if tool.present or seat.spec.hooks:
        await _finish_with_callbacks(job, value, rendered, trio.current_time() - began)
    else:
        job.post(_outcome(job, rendered))


@trio.lowlevel.disable_ki_protection
async def _body(job: Job) -> Any:
    """The user's code may block, so unlike ours it can be broken into by Ctrl-C."""
    return await job.tool.body(job.arguments, job)


async def _within_scope(job: Job, scope: trio.CancelScope) -> Any:
    with scope:
        await trio.lowlevel.checkpoint_if_cancelled()
        return await _body(job)
    raise Expired(job)


class Expired(Exception):
    """The call's own scope was cancelled: by its timeout, or on purpose."""

    def __init__(self, job: Job) -> None:
        super().__init__(f"{job.state.call.name} was cancelled" if job.cancellation else timeout_message(job))
        self.outcome = job.cancellation or timed_out(job)


def timeout_message(job: Job) -> str:
    return f"{job.state.call.name} did not finish within {job.timeout:g} s."


def timed_out(job: Job) -> Finished:
    return notices.failure(job.state.key, "timed_out", timeout_message(job), "tool_timeout")


def _status_of(error: BaseException) -> CallStatus:
    match error:
        case Expired():
            return error.outcome.status
        case Abandoned():
            return "unknown"
        case Exception():
            return "failed"
    return "cancelled"


async def _finish_with_callbacks(job: Job, value: Any, rendered: Rendered, duration: float) -> None:
    """The tool has returned, so its result is kept even if these callbacks are cancelled."""
    tool = job.tool
    # What the tool means to keep from the model must not get there because its mapping never ran.
    shown = Rendered(rendered.text, rendered.is_json, notices.UNPRESENTED) if tool.present else rendered
    try:
        if tool.present:
            with trio.CancelScope(
                shield=True, deadline=trio.current_time() + job.seat.spec.limits.callback_timeout
            ):
                shown = await tool.present(value, rendered, job.arguments, job)
        if tool.source != "builtin":
            await job.seat.hook(tool_use(PostToolUse, job, value, duration))
    except TerzettoError as error:
        job.seat.tree.fail(error)
    finally:
        job.post(_outcome(job, shown))


def _outcome(job: Job, rendered: Rendered) -> Finished:
    limit = job.seat.spec.limits.result_chars
    content = rendered.text if rendered.content is None else rendered.content
    if isinstance(content, str):
        content = notices.cut(content, limit)
    else:
        content = tuple(
            Text(notices.cut(part.text, limit)) if type(part) is Text and len(part.text) > limit else part
            for part in content
        )
    whole = None if content is rendered.text else rendered.text
    status: CallStatus = "failed" if rendered.is_error else "completed"
    return Finished(job.state.key, status, content, whole, rendered.is_json, job.unread)


def _alone(error: Exception) -> Exception:
    """A body's nursery wraps what its tasks raise. The model is owed the same words as without one."""
    if not isinstance(error, ExceptionGroup):
        return error
    inner = [_alone(each) for each in error.exceptions]
    if len(inner) > 1 and all(isinstance(each, ToolError) for each in inner):
        return ToolError("\n".join(dict.fromkeys(map(str, inner))))
    return inner[0] if len(inner) == 1 else error


async def _fail(job: Job, error: Exception) -> None:
    key, name = job.state.key, job.state.call.name
    error = _alone(error)
    match error:
        case Waits():
            return
        case TurnedAway():
            job.post(notices.failure(key, error.status, str(error), error.code))
            return
        case Expired():
            outcome = error.outcome
        case Abandoned():
            outcome = notices.failure(
                key, "unknown", f"{timeout_message(job)} {notices.OUTCOME_UNKNOWN}", "tool_timeout"
            )
        case ToolError():
            prefix = f"Invalid arguments for {name}: " if type(error) is InvalidArguments else ""
            outcome = notices.failure(
                key, "failed", notices.cut(prefix + str(error), job.seat.spec.limits.result_chars)
            )
        case _:
            logger.error("call %s of %r raised", job.id, name, exc_info=error)
            outcome = notices.failure(key, "failed", f"{name} failed with {type(error).__name__}.")
    try:
        if (
            PostToolUseFailure in job.seat.spec.hooks
            and hasattr(job, "given")
            and job.tool.source != "builtin"
        ):
            await job.seat.hook(tool_use(PostToolUseFailure, job, error))
    except TerzettoError as hook_error:
        job.seat.tree.fail(hook_error)
    finally:
        job.post(outcome)


def _pause(job: Job, kind: PendingKind, deferral: Deferral | None = None) -> None:
    tool = job.tool
    task_id, expires_at = (deferral.task_id, deferral.expires_at) if deferral else (None, None)
    arguments = tool.in_full(job.given)
    path, name = job.seat.origin.path, tool.definition.name
    job.post(Paused(Pending(job.id, kind, path, name, arguments, tool.result_schema, task_id, expires_at)))
    if deferral:
        ack = deferral.ack if deferral.ack is not None else job.ack()
        poll_after = tool.poll_after if deferral.poll_after is None else deferral.poll_after
        text = notices.placeholder(task_id or job.task_id, ack, job.seat.spec.tasks.checkins, poll_after)
        job.post(Backgrounded(job.state.key, text))
    raise Waits


def _defer(job: Job, deferral: Deferral) -> None:
    task_id, taken = deferral.task_id, job.seat.tree.deferred_ids
    if job.tool.lifecycle != "deferred":
        raise ToolError('Only a tool with lifecycle="deferred" can defer.')
    if task_id is not None:
        if not (isinstance(task_id, str) and 1 <= len(task_id) <= 256) or task_id in taken:
            raise ToolError(
                "A deferred task needs an id of 1 to 256 characters that is new to the conversation."
            )
        taken.add(task_id)
    _pause(job, "deferred", deferral)


async def _take_answer(job: Job, answer: Answer) -> None:
    tool = job.tool
    if answer.verb == "fail":
        raise ToolError(answer.value or "The call failed.")
    if answer.verb != "resolve":
        status = _ANSWERED_AS[answer.verb]
        raise TurnedAway(f"The call has no result: it was {status}. {answer.value or ''}".strip(), status)
    value = await tool.receive(answer.value, job.arguments, job) if tool.receive else answer.value
    await _finish_with_callbacks(job, value, tool.render(value), 0.0)
