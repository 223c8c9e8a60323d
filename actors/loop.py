"""The loop: the actor that owns one conversation.

It does one thing over and over: journal what its mailbox holds, ask the ledger what is owed, and
set that going. It never waits for a model or a tool. Those run in its nursery and report back.
"""

from __future__ import annotations

import contextlib

import trio

from ..protocol import acceptance
from ..protocol import entries as e
from ..protocol.calls import CallState
from ..protocol.errors import Refused, RunOver, StoreError
from ..protocol.events import RunEnded, RunStarted
from ..protocol.hooks import SessionEnd, SessionStart
from ..protocol.ledger import BUDGET, LOOP, Owed
from . import mailbox as m
from .alarms import Alarms
from .job import Job
from .opening import Opening, broken_off, screen, settle_accounts
from .pool import Pool
from .scribe import Scribe
from .seat import Seat
from .tasks import Tasks
from .turn import Turns

MAX_QUEUED_INPUT = 10_000


class Loop:
    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._ledger = seat.ledger
        self._alarms = Alarms()
        self._scribe = Scribe(seat, self._alarms)
        self._record = self._scribe.record
        self._inbox = None if seat.parent else seat.tree.inbox
        self._receipts: list[tuple[m.Receipt, bool | Exception]] = []
        self._pool: Pool | None = None
        self._turn: trio.CancelScope | None = None
        self._is_interrupting = self._pool_is_stopping = False
        self._gather_until: float | None = None
        self._concluded_at = -1
        self._has_begun = False
        self._error: Exception | None = None

    async def run(self, opening: Opening) -> e.Ended:
        """Run to the end or to a pause. However this exits, the journal is left valid and says how."""
        seat = self._seat
        seat.tree.seats[seat.origin.route] = seat
        spent_before = self._ledger.usage
        seat.publish(RunStarted(seat.spec.name, seat.session))
        status: e.Status = "cancelled"
        try:
            async with trio.open_nursery() as self._nursery:
                try:
                    await self._begin(opening)
                    status = await self._serve()
                except Exception as error:
                    self._error, status = error, "failed"
                finally:
                    seat.mailbox.is_open = False
                    self._nursery.cancel_scope.cancel()
        finally:
            ended = self._end(status)
            usage = self._ledger.usage - spent_before
            if SessionEnd in seat.spec.hooks:
                with trio.move_on_after(seat.spec.limits.callback_timeout, shield=True):
                    await seat.hook(SessionEnd(ended.status, ended.reason, usage))
            seat.publish(RunEnded(ended.status, ended.reason, usage))
            del seat.tree.seats[seat.origin.route]
            if self._receipts or self._scribe.unannounced:
                await self._acknowledge_last()
        if self._error:
            raise self._error
        return ended

    async def _begin(self, opening: Opening) -> None:
        seat, ledger, spec = self._seat, self._ledger, self._seat.spec
        if spec.hooks:
            has_approval = bool(spec.approvals) or any(tool.approval for tool in spec.tools.values())
            await seat.hook(SessionStart(bool(spec.tools), has_approval, seat.tree.writer is not None))
        is_new_input = opening.input_key not in ledger.keys and not opening.is_repeat(ledger)
        items = await screen(seat, opening.items) if is_new_input else ()
        letters = await self._inbox.screened(seat) if self._inbox else []
        answers = self._accept(m.Deliver(answers=opening.answers)) if opening.answers else []

        for entry in list(settle_accounts(seat.tree, ledger)):
            self._record(entry)
        is_fresh = opening.is_fresh(ledger)
        if opening.moves_on(ledger):
            for state in [state for state in ledger.open.values() if not (state.pending or state.below)]:
                self._record(broken_off(state))
        if self._inbox:
            self._inbox.take(letters, seat, self._record)
        # Input comes first, so that a journal which has a run's key also has its input.
        if items:
            self._record(e.Input(items, opening.input_key))
        signer = seat.tree.signer.name if seat.tree.signer and not seat.parent else None
        self._record(e.Began(spec.name, seat.tree.now(), is_fresh, opening.run_key, signer))
        self._has_begun = True
        for answer in answers:
            self._record(answer)
        self._report_pendings()
        if not seat.parent:
            seat.tree.start_clock(ledger)
        self._turns = Turns(seat)
        if ledger.open:
            await seat.make_plan()

    def _report_pendings(self) -> None:
        """A crash may have come between this journal's entries and its parent's."""
        ledger = self._ledger
        for pending in ledger.awaited.values():
            self._scribe.announce(pending)
        if self._seat.parent and (
            over := ledger.pendings.keys() - ledger.awaited.keys() - ledger.answers.keys()
        ):
            self._scribe.withdraw(tuple(sorted(over)))

    async def _serve(self) -> e.Status:
        mailbox, ledger = self._seat.mailbox, self._ledger
        messages = mailbox.drain()
        while True:
            for message in messages:
                self._handle(message)
            if self._error:
                raise self._error
            if self._inbox and self._inbox.letters:
                self._inbox.take(await self._inbox.screened(self._seat), self._seat, self._record)
            self._alarms.ring()
            owed = self._do_what_is_owed()
            if self._receipts or self._scribe.unannounced:
                await self._acknowledge()
            if owed is Owed.END and self._concluded_at != ledger.position:
                await self._turns.conclude()
                self._concluded_at = ledger.position
                messages = mailbox.drain()
            elif owed is Owed.END or (owed is Owed.PAUSE and not self._stays_for_answers):
                if not (messages := mailbox.drain()):
                    return "paused" if owed is Owed.PAUSE else "stopped" if ledger.stop_reason else "complete"
            elif (deadline := self._alarms.next) is None:
                messages = await mailbox.receive()
            else:
                messages = []
                with trio.move_on_at(deadline):
                    messages = await mailbox.receive()
                messages = messages or mailbox.drain()

    @property
    def _stays_for_answers(self) -> bool:
        return self._seat.tree.waits and not (self._seat.parent or self._seat.tree.stale)

    def _do_what_is_owed(self) -> Owed:
        seat, ledger = self._seat, self._ledger
        if self._is_interrupting:
            return Owed.WAIT
        if ledger.tasks and not (self._turn or ledger.round):
            self._dismiss_unwanted_tasks()
        # A round waits for its turn to end, since the loop check may yet refuse some of its calls.
        if ledger.ready and not (self._turn and ledger.round):
            self._start_calls()
        if seat.tasks:
            seat.tasks.start_what_fits()
        if self._turn:
            return Owed.WAIT
        owed = ledger.owed()
        if owed is Owed.GATHER and self._gather_until is None:
            self._gather_until = trio.current_time() + seat.spec.tasks.gather
            self._alarms.after(seat.spec.tasks.gather, lambda _: None, None)
        if owed is Owed.REQUEST or (owed is Owed.GATHER and trio.current_time() >= (self._gather_until or 0)):
            self._gather_until, self._turn = None, trio.CancelScope()
            self._nursery.start_soon(self._take_turn, self._turn, name="terzetto turn")
        return owed

    def _start_calls(self) -> None:
        seat, ledger = self._seat, self._ledger
        assert seat.plan
        jobs = {key: Job(seat, seat.plan, state) for key, state in ledger.ready.items()}
        ledger.ready = {}
        self._scribe.jobs |= jobs
        self._pool = self._pool or Pool(seat, self._nursery)
        self._pool.submit(list(jobs.values()))

    async def _take_turn(self, scope: trio.CancelScope) -> None:
        error = None
        with scope:
            try:
                await self._turns.take()
            except Exception as caught:
                error = caught
        self._seat.mailbox.post(m.TurnEnded(error))

    @property
    def _tasks(self) -> Tasks:
        if self._seat.tasks is None:
            self._seat.tasks = Tasks(self._seat, self._nursery, self._alarms, self._record)
        return self._seat.tasks

    def _dismiss_unwanted_tasks(self) -> None:
        ledger = self._ledger
        is_stuck = ledger.halt is not None and ledger.halt.reason == LOOP
        has_answered = ledger.silenced or (ledger.has_answered and not ledger.wants_reply)
        if not ledger.dismissed and (
            is_stuck or (has_answered and self._seat.spec.tasks.on_run_end == "cancel")
        ):
            self._record(e.Dismissed())
            for state in [state for state in ledger.open.values() if is_stuck or not state.is_deferred]:
                self._tasks.cancel(state, "The run ended before the task did.")

    # Messages.

    def _handle(self, message: m.Message) -> None:
        match message:
            case e.Started() | e.Finished():
                self._record(message)
            case m.TurnEnded():
                self._turn, self._error = None, self._error or message.error
                self._finish_interrupt()
                if self._ledger.has_answered and not self._seat.parent and self._seat.tree.on_reply:
                    self._seat.tree.on_reply()
            case m.Command():
                try:
                    self._receipts.append((message.receipt, self._obey(message.body)))
                except Refused as refusal:
                    message.receipt.settle(refusal)
            case m.Admit():
                self._tasks.admit(message.job)
            case m.TaskExited():
                self._tasks.exited(message.job)
            case m.PoolStopped():
                self._pool_is_stopping = False
                self._finish_interrupt()
            case m.Posted():
                pass
            case _:
                self._record(message)

    def _obey(self, command: m.Deliver | m.SendToTask | m.CancelTask | m.Interrupt | m.Confirm) -> bool:
        ledger = self._ledger
        match command:
            case m.Confirm():
                pass
            case _ if not self._has_begun:
                raise RunOver("the run ended before it began")
            case m.Deliver():
                if command.items and len(ledger.queued) >= MAX_QUEUED_INPUT:
                    raise Refused(f"{MAX_QUEUED_INPUT} messages are already waiting for the next request")
                for answer in self._accept(command):
                    self._record(answer)
                if command.items:
                    self._record(e.Input(command.items, command.key))
            case _ if not self._seat.mailbox.is_open:
                return False
            case m.SendToTask():
                return command.key in ledger.tasks and self._tasks.send(
                    ledger.tasks[command.key], command.message
                )
            case m.CancelTask():
                return command.key in ledger.tasks and self._tasks.cancel(
                    ledger.tasks[command.key], command.reason
                )
            case m.Interrupt():
                self._interrupt()
        return True

    def _accept(self, delivery: m.Deliver) -> list[e.Answered]:
        tree = self._seat.tree
        answers = acceptance.accept(
            delivery.answers, self._ledger, now=tree.now(), signer=tree.signer, check=tree.check
        )
        return [e.Answered(answer) for answer in answers]

    async def _acknowledge(self) -> None:
        if writer := self._seat.tree.writer:
            await writer.flush()
        self._scribe.publish_pendings()
        for receipt, outcome in self._receipts:
            receipt.settle(outcome)
        self._receipts = []

    # Interrupting and ending.

    def _interrupt(self) -> None:
        if self._is_interrupting:
            return
        self._is_interrupting = True
        self._pool_is_stopping = bool(self._pool and self._pool.stop())
        if self._turn:
            self._turn.cancel()
        self._finish_interrupt()

    def _finish_interrupt(self) -> None:
        if not self._is_interrupting or self._turn or self._pool_is_stopping:
            return
        ledger, self._is_interrupting = self._ledger, False
        self._record(e.Interrupted())
        live = self._seat.tasks.live if self._seat.tasks else {}
        for state in [state for state in ledger.open.values() if not state.waits]:
            job = live.get(state.key)
            if job and job.tool.lifecycle == "sync":
                self._tasks.cancel(state, "The call was interrupted.")
            elif job:
                self._tasks.send_to_background(job)
            elif state.late or self._has_its_result(state):
                ledger.ready[state.key] = state
            else:
                self._record(broken_off(state))

    @staticmethod
    def _has_its_result(state: CallState) -> bool:
        return bool(state.answer and state.answer.verb != "approve")

    def _end(self, status: e.Status) -> e.Ended:
        """Every child has exited. Keep what they finished, and close what cannot be taken up again."""
        seat, ledger, tree = self._seat, self._ledger, self._seat.tree
        self._is_interrupting = False
        for message in seat.mailbox.drain():
            if self._has_begun or isinstance(message, m.Command):
                self._handle(message)
        for job in list(self._scribe.jobs.values()):
            state = job.state
            if job.verdict:
                self._record(job.verdict)
            elif job.was_cut_short and not (job.tool.retry_safe or job.tool.is_subagent):
                self._record(broken_off(state))
        reason = ledger.stop_reason if status == "stopped" else None
        if status == "cancelled" and not seat.parent:
            if tree.error:
                status = "failed"
            elif trio.current_time() >= tree.deadline:
                status, reason = "stopped", BUDGET + "seconds"
        if status == "failed":
            reason = type(self._error or tree.error).__name__
        ended = e.Ended(status, tree.now(), reason)
        if self._has_begun:
            seat.record(ended)
        return ended

    async def _acknowledge_last(self) -> None:
        with trio.move_on_after(self._seat.spec.limits.callback_timeout, shield=True):
            with contextlib.suppress(StoreError):
                await self._acknowledge()
        for receipt, _ in self._receipts:
            receipt.settle(RunOver("the store failed before the message was journaled"))
