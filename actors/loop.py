"""The loop: the actor that owns one conversation.

It does one thing over and over: journal what its mailbox holds, ask the ledger what is owed, and
set that going. It never waits for a model or a tool. Those run in its nursery and report back.

`run` is its lifetime, `_serve` its cycle, `_handle` what comes in and `_do_what_is_owed` what goes out.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import trio

from ..protocol import entries as e
from ..protocol import reasons
from ..protocol.errors import RunOver
from ..protocol.events import RunEnded, RunStarted
from ..protocol.hooks import SessionEnd, Stop
from ..protocol.ledger import Owed
from . import mailbox as m
from .alarms import Alarms
from .cancellation import bare, release_frames
from .desk import Desk
from .interruption import break_off_round
from .job import Job
from .opening import Opening, begin
from .pool import Pool
from .scribe import Scribe
from .seat import Seat
from .turn import Turns


class Loop:
    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._ledger = seat.ledger
        self._alarms = Alarms()
        self._scribe = Scribe(seat, self._alarms)
        self._record = self._scribe.record
        self._desk = Desk(seat, self._scribe)
        self._inbox = None if seat.parent else seat.tree.inbox
        self._pool: Pool | None = None
        self._turn: trio.CancelScope | None = None  # Set while a turn is under way.
        self._is_interrupting = False
        self._gather_until: float | None = None
        self._input_in_hand = 0  # The latest input that there was when the run or its last turn began.
        self._has_begun = False
        self._error: Exception | None = None

    @trio.lowlevel.enable_ki_protection
    async def run(self, opening: Opening) -> e.Ended:
        """Run to the end or to a pause. However this exits, the journal is left valid and says how."""
        seat = self._seat
        seat.tree.seats[seat.origin.route] = seat
        spent_before = self._ledger.usage
        seat.publish(RunStarted(seat.spec.name, seat.session))
        status: e.Status = "cancelled"
        try:
            async with trio.open_nursery() as seat.nursery:
                try:
                    await begin(seat, self._scribe, opening)
                    self._has_begun = True
                    status = await self._serve()
                except Exception as error:
                    self._error, status = error, "failed"
                except trio.Cancelled as cancelled:
                    release_frames(cancelled)
                    raise
                finally:
                    seat.mailbox.is_open = False
                    if self._pool:
                        self._pool.close()
                    seat.nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise bare(group) from None
        finally:
            ended = self._end(status)
            usage = self._ledger.usage - spent_before
            if SessionEnd in seat.spec.hooks:
                with trio.move_on_after(seat.spec.limits.callback_timeout, shield=True):
                    await seat.hook(SessionEnd(ended.status, ended.reason, usage))
            if self._desk.must_acknowledge:
                await self._desk.close()
            seat.publish(RunEnded(ended.status, ended.reason, usage))
            del seat.tree.seats[seat.origin.route]
        if self._error:
            raise self._error
        return ended

    async def _serve(self) -> e.Status:
        seat, ledger = self._seat, self._ledger
        self._turns, self._input_in_hand = Turns(seat), ledger.last_input
        if ledger.open:
            await self._turns.take_up()
        messages = seat.mailbox.drain()
        while True:
            for message in messages:
                self._handle(message)
            if self._error:
                raise self._error
            if self._inbox and self._inbox.letters:
                self._inbox.take(await self._inbox.screened(seat), seat, self._record)
            self._alarms.ring()
            owed = self._do_what_is_owed()
            if self._desk.must_acknowledge:
                await self._desk.acknowledge()
            if owed is Owed.END and self._turns.concluded_at != ledger.position:
                # The answer may yet be objected to. A hook can take long over that, so it gets a turn.
                if Stop in seat.spec.hooks:
                    self._start_turn(self._turns.conclude)
                else:
                    await self._turns.conclude()
                messages = seat.mailbox.drain()
            elif owed is Owed.END or (owed is Owed.PAUSE and not self._stays_for_answers):
                # With no checkpoint from here until the mailbox closes, no message can slip between.
                if not (messages := seat.mailbox.drain()):
                    return "paused" if owed is Owed.PAUSE else "stopped" if ledger.stop_reason else "complete"
            else:
                messages = await seat.mailbox.receive(until=self._alarms.next)

    @property
    def _stays_for_answers(self) -> bool:
        return self._seat.tree.waits_for_answers and not (self._seat.parent or self._seat.tree.stale_approval)

    def _handle(self, message: m.Message) -> None:
        match message:
            case e.Started() | e.Finished():  # Recorded like any entry, but by far the most frequent.
                self._record(message)
            case m.TurnEnded():
                self._turn, self._error = None, self._error or message.error
                if self._ledger.has_answered and not self._seat.parent and self._seat.tree.on_reply:
                    self._seat.tree.on_reply()
            case m.Command():
                self._desk.take(message)
            case m.Interrupt():
                self._interrupt()
            case m.Admit():
                self._scribe.tasks.admit(message.job)
            case m.TaskExited():
                self._scribe.tasks.exited(message.job)
            case m.PoolStopped():
                assert self._pool
                self._pool.is_stopping = False
            case m.Posted():
                pass  # It only wakes the loop, to read the inbox or to end.
            case _:
                self._record(message)

    def _do_what_is_owed(self) -> Owed:
        seat, ledger = self._seat, self._ledger
        if self._is_interrupting:
            if self._turn or (self._pool and self._pool.is_stopping):
                return Owed.WAIT
            self._is_interrupting = False
            self._record(e.Interrupted(rests=ledger.last_input == self._input_in_hand))
            break_off_round(seat, self._scribe)
        if ledger.tasks and not (self._turn or ledger.round):
            self._scribe.tasks.dismiss_unwanted()
        # A round waits for its turn to end, since the loop check may yet refuse some of its calls.
        if ledger.ready and not (self._turn and ledger.round):
            self._start_calls()
        if seat.tasks:
            seat.tasks.start_what_fits()
        if self._turn:
            return Owed.WAIT
        owed = ledger.owed()
        if owed is Owed.REQUEST or (owed is Owed.GATHER and self._has_gathered()):
            self._gather_until, self._input_in_hand = None, ledger.last_input
            self._start_turn(self._turns.take)
        if seat.tree.steers_in_hooks and not seat.parent:
            return Owed.WAIT
        return owed

    def _has_gathered(self) -> bool:
        """Whether the first undelivered result has waited long enough for others."""
        if self._gather_until is None:
            self._gather_until = trio.current_time() + self._seat.spec.tasks.gather
            self._alarms.after(self._seat.spec.tasks.gather, lambda _: None, None)  # Just to wake up.
        return trio.current_time() >= self._gather_until

    def _start_calls(self) -> None:
        seat, ledger = self._seat, self._ledger
        assert seat.plan
        jobs = {key: Job(seat, seat.plan, state) for key, state in ledger.ready.items()}
        ledger.ready = {}
        self._scribe.jobs |= jobs
        self._pool = self._pool or Pool(seat)
        self._pool.submit(list(jobs.values()))

    def _start_turn(self, work: Callable[[], Awaitable[None]]) -> None:
        self._turn = trio.CancelScope()
        self._seat.nursery.start_soon(self._take_turn, self._turn, work, name="terzetto turn")

    @trio.lowlevel.enable_ki_protection
    async def _take_turn(self, scope: trio.CancelScope, work: Callable[[], Awaitable[None]]) -> None:
        error = None
        try:
            with scope:
                await work()
        except Exception as caught:
            error = caught
        except trio.Cancelled:
            return  # The loop is cancelled with it, and raises for them both.
        self._seat.mailbox.post(m.TurnEnded(error))

    def _interrupt(self) -> None:
        """Begin to stop the foreground. `_do_what_is_owed` journals the interrupt once it has."""
        self._is_interrupting = True
        if self._pool:
            self._pool.stop()
        if self._turn:
            self._turn.cancel()

    def _end(self, status: e.Status) -> e.Ended:
        """Every child has exited. Keep what they finished, and close what cannot be taken up again."""
        seat, tree = self._seat, self._seat.tree
        for message in seat.mailbox.drain():
            if self._has_begun:
                self._handle(message)
            elif isinstance(message, m.Command):
                message.receipt.settle(RunOver("the run ended before it began"))
        for job in list(self._scribe.jobs.values()):
            if job.cancellation:
                self._record(job.cancellation)
            elif job.was_cut_short and not (job.tool.retry_safe or job.tool.is_subagent):
                self._record(job.state.broken_off())
        reason = self._ledger.stop_reason if status == "stopped" else None
        if status == "failed" or (status == "cancelled" and tree.error and not seat.parent):
            status, reason = "failed", type(self._error or tree.error).__name__
        elif status == "cancelled" and not seat.parent and trio.current_time() >= tree.deadline:
            status, reason = "stopped", reasons.budget("seconds")
        ended = e.Ended(status, tree.now(), reason)
        if self._has_begun:
            seat.record(ended)
        return ended
