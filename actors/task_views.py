"""What the model, a check handler and the host can see of a task, and do to it."""

from __future__ import annotations

from typing import Literal

import trio
from attrs import frozen

from ..protocol import notices, routes
from ..protocol.calls import CallState
from ..protocol.folding import fold
from ..protocol.items import Call, Item, Message, Output, text_of
from ..protocol.jsontext import Json, JsonObject
from ..protocol.ledger import Ledger
from .mailbox import CancelTask, SendToTask, command
from .seat import Seat
from .task_log import TaskLog, as_text

TaskStatus = Literal["working", "input_required", "completed", "failed", "cancelled"]


@frozen
class TaskInfo:
    """A background call, a deferred one or a subagent. `path` is that of the agent that started it."""

    id: str
    call_id: str
    tool: str
    mode: Literal["background", "defer", "agent"]
    status: TaskStatus
    path: tuple[str, ...]
    started_at: float | None


class TaskHandle:
    """One task, live or ended. Get one from `run.task`."""

    def __init__(self, seat: Seat, state: CallState) -> None:
        self._seat = seat
        self._state = state
        self._log: TaskLog | None = seat.tasks.logs.get(state.key) if seat.tasks else None
        self._tool = seat.spec.tools.get(state.call.name)

    @property
    def info(self) -> TaskInfo:
        """Its ids, tool and status."""
        seat, state = self._seat, self._state
        status: TaskStatus = "input_required" if state.suspended else "working"
        if state.outcome:
            ended = state.outcome.status
            status = ended if ended == "completed" or ended == "cancelled" else "failed"
        mode: Literal["background", "defer", "agent"] = "background"
        if state.admitted_at is None:
            mode = "defer"
        elif self._tool and self._tool.is_subagent:
            mode = "agent"
        call = state.call
        return TaskInfo(
            seat.ledger.task_id(state),
            call.call_id,
            call.name,
            mode,
            status,
            seat.origin.path,
            state.admitted_at,
        )

    @property
    def entries(self) -> list[Json]:
        """What the task has yielded or logged, as far as its log still holds it."""
        return [entry.data for entry in self._log.entries] if self._log else []

    def status(self) -> JsonObject:
        """Its status and latest activity, as JSON."""
        info, seat = self.info, self._seat
        view: JsonObject = {"task_id": info.id, "tool": info.tool, "mode": info.mode, "status": info.status}
        if info.started_at is not None:
            until = (seat.tasks and seat.tasks.settled_at.get(self._state.key)) or seat.tree.now()
            view |= {"started_at": info.started_at, "elapsed": round(until - info.started_at, 3)}
        if self._log:
            view["log_count"] = self._log.count
            if self._log.entries:
                view["last_log"] = self._log.entries[-1].data
        if self._tool and self._tool.poll_after is not None:
            view["poll_after"] = self._tool.poll_after
        if (pending := self._state.pending) and pending.expires_at is not None:
            view["expires_at"] = pending.expires_at
        if child := self._child():
            calls = sorted({state.call.name for state in child.open.values()})
            activity = f"calling {', '.join(calls)}" if calls else "done" if child.ended else "thinking"
            view |= {"turns_completed": len(child.steps), "current_activity": activity}
        elif not self._log:
            view["note"] = "The task has no log here: it has not started, or runs or ran elsewhere."
        return view

    def logs(self, tail: int = 20) -> JsonObject:
        """The status, with the last entries of its log or a subagent's last turns."""
        view = self.status()
        if child := self._child():
            steps = list(enumerate(child.steps, 1))[-tail:]
            return view | {
                "logs": [{"turn": n, "text_preview": step.response.text[:200]} for n, step in steps]
            }
        view["logs"], is_partial = self._log.tail(tail, self._chars) if self._log else ([], False)
        if is_partial:
            view["note"] = "Older entries were left out for size."
        return view

    def transcript(self) -> JsonObject:
        """The status, with its log or a subagent's history as text."""
        if child := self._child():
            # A transcript is made to be continued, and so says that calls under way were interrupted.
            under_way = {state.call.call_id for state in child.open.values() if not state.output}
            items = [it for it in child.transcript() if not (type(it) is Output and it.call_id in under_way)]
            lines = [line for item in items if (line := _line(item))]
        else:
            start = self._state.admitted_at or 0
            entries = self._log.entries if self._log else ()
            lines = [f"[+{entry.at - start:.1f}s] {as_text(entry.data)}" for entry in entries]
        text = "\n".join(lines)
        if len(text) > self._chars:
            kept = self._chars - 40
            text = f"[{len(text) - kept} characters left out]\n{text[-kept:]}"
        return self.status() | {"transcript": text}

    def result(self) -> JsonObject:
        """Its outcome, or its status if it has none yet."""
        outcome = self._state.outcome
        return {"task_id": self.info.id, **notices.outcome_fields(outcome)} if outcome else self.status()

    async def send(self, message: Json) -> bool:
        """Send it a message. False if it is over. Raises `Refused` if it cannot take one."""
        return await self._command(SendToTask(self._state.key, message))

    async def cancel(self, reason: str = "") -> bool:
        """Cancel it, and tell its agent why. False if it is over."""
        return await self._command(CancelTask(self._state.key, str(reason)))

    async def _command(self, body: SendToTask | CancelTask) -> bool:
        if self._state.outcome:
            await trio.lowlevel.checkpoint()
            return False
        return await command(self._seat.mailbox, body)

    @property
    def _chars(self) -> int:
        return self._seat.spec.tasks.transcript_chars

    def _child(self) -> Ledger | None:
        tree = self._seat.tree
        route = routes.join(self._seat.origin.route, self._state.key)
        if seat := tree.seats.get(route):
            return seat.ledger
        return fold(tree.journals[route], tree.id, route) if route in tree.journals else None


def find_task(seat: Seat, task_id: str) -> CallState | None:
    """One of this loop's own tasks."""
    ledger = seat.ledger
    if pending_id := ledger.deferred.get(task_id):
        route, key = routes.owner_of(pending_id), routes.call_towards(ledger.route, pending_id)
    else:
        route, key = routes.split_task_id(task_id)
    return ledger.tasks.get(key) if route == ledger.route else None


def _line(item: Item) -> str | None:
    match item:
        case Message():
            line = f"{item.role}: {item.text[:200]}"
        case Call():
            line = f"call {item.name}: {item.arguments[:80]}"
        case Output():
            line = f"output: {text_of(item.content)[:80]}"
        case _:
            return None
    return " ".join(line.split())
