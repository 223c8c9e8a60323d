"""A loop's background tasks and subagents: each is an actor once its turn comes, and data until then."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Callable

import trio

from ..protocol import notices, reasons
from ..protocol.calls import CallState
from ..protocol.entries import Admitted, Backgrounded, Dismissed, Entry, Sent
from ..protocol.errors import Refused
from ..protocol.items import text_of
from ..protocol.jsontext import Json
from .alarms import Alarms
from .cancellation import release_frames
from .job import MAX_UNREAD_MESSAGES, Job
from .mailbox import TaskExited
from .pipeline import run_task, timed_out
from .seat import Seat
from .task_log import TaskLog

_STARTS_PER_TICK = 4


class Tasks:
    """Belongs to the loop, which calls it between messages."""

    def __init__(self, seat: Seat, alarms: Alarms, record: Callable[[Entry], None]) -> None:
        self._seat = seat
        self._alarms = alarms
        self._record = record
        self._queues: dict[str, list[tuple[int, Job]]] = {}  # Heaps: calls pass their gates in any order.
        self._running: set[Job] = set()
        self._by_tool: Counter[str] = Counter()
        self._by_kind: Counter[bool] = Counter()  # By `is_subagent`, as each kind has its own limit.
        self._is_paced = False  # Enough have been started in this tick.
        self.live: dict[str, Job] = {}  # Running or queued.
        self.logs: dict[str, TaskLog] = {}
        self.settled_at: dict[str, float] = {}

    def admit(self, job: Job) -> None:
        state, tool = job.state, job.tool
        if state.outcome:
            return
        if state.admitted_at is None:
            self._record(Admitted(state.key, job.given, self._seat.tree.now()))
        self.live[state.key] = job
        job.scope = trio.CancelScope()
        if timeout := job.timeout:
            job.scope.deadline = trio.current_time() + timeout
            self._alarms.after(timeout, self._time_out_if_queued, job)
        if not state.output:
            self._alarms.after(
                math.inf if tool.lifecycle == "sync" else tool.grace, self.send_to_background, job
            )
        heapq.heappush(self._queues.setdefault(tool.definition.name, []), (job.number, job))

    def start_what_fits(self) -> None:
        """Start queued tasks, in call order among the tools that have room."""
        if self._is_paced:
            return
        for _ in range(_STARTS_PER_TICK):
            queues = [queue for queue in self._queues.values() if queue and self._has_room(queue[0][1])]
            if not queues:
                return
            _, job = heapq.heappop(min(queues, key=lambda queue: queue[0][0]))
            if not job.state.outcome:
                self._start(job)
        self._is_paced = True
        self._alarms.after(0, self._go_on, None)

    def _go_on(self, _: None) -> None:
        self._is_paced = False

    def _has_room(self, job: Job) -> bool:
        tool, limits = job.tool, self._seat.spec.limits
        if self._by_kind[tool.is_subagent] >= (limits.subagents if tool.is_subagent else limits.background):
            return False
        return self._by_tool[tool.definition.name] < (tool.max_concurrency or math.inf)

    def _start(self, job: Job) -> None:
        self._running.add(job)
        self._count(job, 1)
        if not job.tool.is_subagent:
            job.log = self.logs[job.state.key] = TaskLog(self._seat.spec.tasks, self._seat.tree.now)
        self._seat.nursery.start_soon(self._run, job, name=job.task_id)

    def _count(self, job: Job, change: int) -> None:
        self._by_kind[job.tool.is_subagent] += change
        self._by_tool[job.tool.definition.name] += change

    @trio.lowlevel.enable_ki_protection
    async def _run(self, job: Job) -> None:
        exited = TaskExited(job)
        job.on_release = lambda: self._seat.mailbox.post(exited)
        try:
            await run_task(job)
        except (trio.Cancelled, BaseExceptionGroup) as cancelled:
            release_frames(cancelled)
            raise
        job.release_slots()

    def exited(self, job: Job) -> None:
        self._running.discard(job)
        self._count(job, -1)

    def stopped(self, state: CallState) -> None:
        """The task has settled, or is a subagent that waits for an answer."""
        job = self.live.pop(state.key, None)
        if state.outcome and not state.late:
            self.logs.pop(state.key, None)  # Nobody was given its id.
        elif outcome := state.outcome:
            self.settled_at[state.key] = self._seat.tree.now()
            if outcome.status != "completed" and state.key in self.logs:
                self.logs[state.key].add(text_of(outcome.content), system=True)
        elif job and job.cancellation:
            self._record(job.cancellation)  # It paused just as it was cancelled.
        if job:
            job.notify()

    def send_to_background(self, job: Job) -> None:
        if job.state.output or job.state.outcome:
            return
        checkins = self._seat.spec.tasks.checkins
        text = notices.placeholder(job.task_id, job.ack(), checkins, job.tool.poll_after)
        self._record(Backgrounded(job.state.key, text))

    def _time_out_if_queued(self, job: Job) -> None:
        if self.live.get(job.state.key) is job and job not in self._running:
            self._record(timed_out(job))

    def cancel(self, state: CallState, reason: str) -> bool:
        job = self.live.get(state.key)
        if state.outcome or (job and (job.is_over or job.cancellation)):
            return False
        outcome = notices.failure(state.key, "cancelled", reason or "The task was cancelled.")
        if job in self._running:
            assert job
            assert job.scope
            job.cancellation = outcome
            job.scope.cancel()
        else:
            self._record(outcome)
        return True

    def dismiss_unwanted(self) -> None:
        """Between rounds: cancel the tasks if the run is stuck, or has answered and is not to drain them."""
        ledger = self._seat.ledger
        is_stuck = ledger.halt is not None and ledger.halt.reason == reasons.LOOP
        has_answered = ledger.silenced or (ledger.has_answered and not ledger.wants_reply)
        if not ledger.dismissed and (
            is_stuck or (has_answered and self._seat.spec.tasks.on_run_end == "cancel")
        ):
            self._record(Dismissed())
            for state in [state for state in ledger.open.values() if is_stuck or not state.is_deferred]:
                self.cancel(state, "The run ended before the task did.")

    def send(self, state: CallState, message: Json) -> bool:
        job = self.live.get(state.key)
        if state.outcome or (job and (job.cancellation or (job.is_over and not job.is_suspended))):
            return False
        if state.is_deferred:
            raise Refused("a deferred task runs elsewhere, and cannot be sent messages")
        if job and not (job.tool.has_inbox or job.tool.is_subagent):
            raise Refused("this task cannot read messages, as its tool takes no Context")
        if job and job.unread >= MAX_UNREAD_MESSAGES:
            raise Refused(f"the task has {MAX_UNREAD_MESSAGES} unread messages")
        self._record(Sent(state.key, message))
        return True
