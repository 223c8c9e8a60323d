"""The one tool through which a model looks after its tasks."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import msgspec
import trio

from ..protocol import jsontext
from ..protocol.calls import CallState
from ..protocol.errors import InvalidArguments, Refused, ToolError
from ..protocol.jsontext import Json, JsonObject
from ..protocol.model import FunctionDefinition
from ..protocol.spec import TASK_TOOL, Rendered, ToolSpec
from .job import Job
from .task_views import TaskHandle, find_task


class _Arguments(msgspec.Struct, forbid_unknown_fields=True):
    task_id: str = ""
    action: Literal["check", "steer", "result", "cancel", "wait"] = "check"
    view: Literal["status", "logs", "transcript"] = "status"
    tail: Annotated[int, msgspec.Meta(ge=1, le=200)] = 20
    message: str = ""
    reason: str = ""
    seconds: Annotated[float, msgspec.Meta(gt=0)] = 300
    params: dict[str, Any] = {}


def _choice(description: str, *values: str) -> JsonObject:
    return {"type": "string", "enum": list(values), "description": description}


_DEFINITION = FunctionDefinition(
    TASK_TOOL,
    "Check, steer, cancel or wait for a background task. Results arrive unasked, so do not poll.",
    {
        "type": "object",
        "properties": {
            "task_id": {
                "type": "string",
                "description": "From the placeholder. Leave out to wait for all tasks.",
            },
            "action": _choice("What to do. Default: check.", "check", "steer", "result", "cancel", "wait"),
            "view": _choice("For check. Default: status.", "status", "logs", "transcript"),
            "tail": {
                "type": "integer",
                "minimum": 1,
                "maximum": 200,
                "description": "Log entries. Default: 20.",
            },
            "message": {"type": "string", "description": "For steer: what to tell the task."},
            "reason": {"type": "string", "description": "For cancel: why."},
            "seconds": {
                "type": "number",
                "exclusiveMinimum": 0,
                "description": "The longest wait. Default: 300.",
            },
            "params": {"type": "object", "description": "For a tool with a check of its own."},
        },
        "additionalProperties": False,
    },
)


def _decode(given: JsonObject) -> _Arguments:
    try:
        return msgspec.convert({k: v for k, v in given.items() if v is not None}, _Arguments, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidArguments(str(error)) from None


@trio.lowlevel.enable_ki_protection
async def _act(arguments: _Arguments, job: Job) -> Json:
    seat, task_id = job.seat, arguments.task_id
    if arguments.action == "wait" and not task_id:
        await _wait(job, [state for state in seat.ledger.open.values() if state.late], arguments.seconds)
        return {"still_working": sum(state.late for state in seat.ledger.open.values())}
    state = find_task(seat, task_id)
    if state is None:
        return {"error": "unknown_task", "task_id": task_id, "hint": "Use the task_id from a placeholder."}
    task = TaskHandle(seat, state)
    match arguments.action:
        case "steer":
            if not arguments.message:
                raise ToolError("To steer a task, give a message.")
            try:
                if await task.send(arguments.message):
                    return {"task_id": task_id, "steered": True}
                hint = "The task has ended."
            except Refused as refusal:
                hint = str(refusal)
            return {"task_id": task_id, "error": "not_steerable", "hint": hint}
        case "cancel":
            if not state.is_deferred and await task.cancel(arguments.reason):
                return {"task_id": task_id, "status": "cancelled"}
            return {
                "task_id": task_id,
                "error": "not_cancellable",
                "hint": "It has ended, or runs elsewhere.",
            }
        case "wait":
            await _wait(job, [state], arguments.seconds)
            return task.status()
        case "result" if state.outcome:
            return task.result()
    tool = seat.spec.tools.get(state.call.name)
    if tool and tool.check and (custom := await tool.check(task, arguments.params)) is not None:
        return custom
    if arguments.view == "logs":
        return task.logs(arguments.tail)
    return task.transcript() if arguments.view == "transcript" else task.status()


async def _wait(job: Job, states: list[CallState], seconds: float) -> None:
    """A task that waits for an answer is not waited for, as that would keep the run from pausing."""
    live = job.seat.tasks.live if job.seat.tasks else {}
    with trio.move_on_after(seconds):
        for state in states:
            while task := live.get(state.key):
                await task.wait_for_mail()


TASK_TOOL_SPEC = ToolSpec(
    definition=_DEFINITION,
    decode=_decode,
    body=_act,
    render=lambda value: Rendered(jsontext.dumps(value), True),
    retry_safe=True,
    source="builtin",
)
