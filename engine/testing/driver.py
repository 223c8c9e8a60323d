"""The user of a simulated world, who starts runs, acts on them, answers them and resumes them."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Awaitable, Iterator, Sequence
from typing import Any

import trio

from ..actors.opening import is_final
from ..actors.tree import logger
from ..agent import Agent
from ..conversation import Conversation
from ..engine import Engine, open_engine
from ..inputs import Input
from ..protocol import routes
from ..protocol.entries import Began, Ended
from ..protocol.errors import AnswerRefused, ProviderError, Refused, RunOver, TerzettoError
from ..protocol.events import PendingOpened
from ..protocol.pending import Answer, Pending
from ..result import Result
from ..run import Run
from .interception import Interceptor
from .scenario import Act, Decision
from .simulated_store import SimulatedStore
from .trace import Delivery, RunRecord
from .world import World

CONVERSATION = "example"
FOREVER = 1e6  # Virtual seconds. A run that takes longer hangs.
_LATE = 5000
_EPOCH = 1_800_000_000
_MAX_RUNS = 100


class Hang(Exception):
    """A run waits for something that will never come."""


class Driver:
    def __init__(self, world: World, agent: Agent[Any], input: Input) -> None:
        self._world = world
        self._agent = agent
        self.trace = trace = world.trace
        self._interceptor = Interceptor(world)
        is_stored = trace.scenario.stored or any(
            it.is_at_the_store or it.deed == "send" for it in trace.scenario.acts
        )
        self.store = SimulatedStore(world, lease=100 * FOREVER) if is_stored else None
        self.conversation: Conversation | None = None
        self._input: Input | None = input
        self._inputs, self._said, self._budgets = 1, 0, 0
        self._acts: list[Act] = []
        self._steps = 0
        self._again: list[Delivery] = []  # Answers to give a second time.
        self._unfit: set[str] = set()  # Pendings whose generated value was refused.
        self._run: Run[Any] | None = None
        self._outside: trio.Nursery
        self._engine: Engine
        self._scope: trio.CancelScope
        world.on_step = self._on_step
        self.plan(trace.scenario.acts)

    def plan(self, acts: Sequence[Act]) -> None:
        """Replace what is to be done to the runs, counting from now."""
        self._acts, self._steps = [act for act in acts if not act.is_at_the_store], 0
        if self.store:
            taken = len(self.trace.stored or ())
            self.store.crashes = [
                Act(it.deed, taken + it.after, it.ticks) for it in acts if it.is_at_the_store
            ]

    def play(self, main: Any) -> None:
        """Run one of this driver's async methods."""
        with _errors_into(self.trace.errors):
            self._world.clock.run(main, self.trace.scenario.schedule)
        self._world.finish()

    async def see_it_through(self) -> None:
        """Run, answer and resume until the conversation has come to an end."""
        if not self.trace.runs:
            await self.run_once()
        while self._can_go_on():
            if len(self.trace.runs) >= _MAX_RUNS:
                self.trace.runs[-1].error = Hang(f"the conversation has not ended after {_MAX_RUNS} runs")
                return
            if self.trace.scenario.moves_on and self._inputs < 3:
                self.say_something()
            await self.run_once(self.decide())
        self.trace.is_over = True

    def _can_go_on(self) -> bool:
        run = self.trace.runs[-1]
        if run.crashed or isinstance(run.error, AnswerRefused | ProviderError):
            return True
        if run.error or (run.result and run.result.status in ("complete", "stopped")):
            return self._has_unread_letters()
        return True

    def _has_unread_letters(self) -> bool:
        letters = sum(it.is_letter and it.accepted is True for it in self.trace.deliveries)
        return bool(letters and self.store and self.store.taken < letters)

    def say_something(self) -> None:
        """Give the next run new input, unless the last input may not have been taken yet."""
        if self._input is None:
            self._inputs += 1
            self._world.draw_anew()
            self._input = f"Input {self._inputs}."

    # One run.

    async def run_once(self, deliveries: Sequence[Delivery] = ()) -> None:
        world, trace = self._world, self.trace
        is_new = self._input is not None and self._said < self._inputs
        self._said = self._inputs
        # After a run that had reached its end, a letter or a queued message starts one with a new budget.
        marks = [entry for entry in trace.journals.get("", ()) if isinstance(entry, Began | Ended)]
        self._budgets += is_new or bool(marks and isinstance(marks[-1], Ended) and is_final(marks[-1]))
        trace.runs.append(record := RunRecord(self._budgets))
        trace.is_over = False
        world.note(*(("user:", [self._input]) if is_new else ("the run is resumed",)))
        for delivery in deliveries:
            self._send(delivery)
        tasks_before = trio.lowlevel.current_statistics().tasks_living
        with trio.move_on_after(FOREVER) as watchdog:
            await self._in_an_engine(record, [it.answer for it in deliveries if it.answer])
        if watchdog.cancelled_caught:
            record.error, record.ended = Hang("it waits for something that never comes"), world.now()
        record.tasks_left = trio.lowlevel.current_statistics().tasks_living - tasks_before
        record.durable = len(trace.stored or ())
        if record.crashed:
            assert self.store
            record.result, record.error = None, record.error if record.lost_its_store else None
            self._again += [it for it in deliveries if it.answer]
            await self.store.let_the_lease_lapse()
        else:
            self._take_stock(record, deliveries)
        trace.journals = self._journals()

    async def _in_an_engine(self, record: RunRecord, answers: list[Answer]) -> None:
        model = self._interceptor.model
        async with open_engine(model, store=self.store, intercept=self._interceptor) as engine:
            self._engine = engine
            engine._host.now = lambda: _EPOCH + trio.current_time()  # type: ignore[method-assign]
            async with trio.open_nursery() as self._outside:
                with trio.CancelScope() as self._scope:
                    await _note_outcome(record, self._start(engine, record, answers))
                record.ended = self._world.now()
                run, self._run = self._run, None
                if run:
                    await _note_outcome(record, run.result())
                    with contextlib.suppress(Exception):
                        async for event in run.events():
                            record.replayed.append(event)

    async def _start(self, engine: Engine, record: RunRecord, answers: list[Answer]) -> Result[Any]:
        trace = self.trace
        options: dict[str, Any] = {"answers": answers, "context": trace.context, "budget": trace.budget}
        if self._input:
            options["key"] = f"input {self._inputs}"
        if self.store:
            options["conversation"] = CONVERSATION
        elif self.conversation:
            options["conversation"] = Conversation.from_json(self.conversation.to_json(), trusted=True)
        if not trace.scenario.observed:
            return await engine.run(self._agent, self._input, **options)
        options["on_pending"] = "wait" if trace.scenario.waits else "pause"
        async with engine.open_run(self._agent, self._input, **options) as run:
            self._run = run
            self._outside.start_soon(self._follow, run, record)
            self._on_step()
            return await run.result()

    def _take_stock(self, record: RunRecord, deliveries: Sequence[Delivery]) -> None:
        result, error = record.result, record.error
        if isinstance(error, AnswerRefused):
            self._unfit.add(error.pending_id)
        if result and result.conversation.journals.get(""):
            self.conversation = result.conversation
            self._input = (
                None if f"run:input {self._inputs}" in result.conversation._ledger.keys else self._input
            )
        for delivery in deliveries:
            # A run that was cancelled before it began has taken no answers, and leaves them pending.
            is_taken = result is not None and delivery.pending not in result.pending
            self._settle(delivery, False if isinstance(error, AnswerRefused) else is_taken or None)
        if error:
            self._world.note("the run raises", error)
        elif result:
            self._world.note("the run is", result.status, *([f"({result.reason})"] if result.reason else []))

    def _journals(self) -> dict[str, list[Any]]:
        if self.trace.stored is None:
            return dict(self.conversation.journals) if self.conversation else {}
        journals: dict[str, list[Any]] = {}
        for route, entry in self.trace.stored:
            journals.setdefault(route, []).append(entry)
        return journals

    async def _follow(self, run: Run[Any], record: RunRecord) -> None:
        async with trio.open_nursery() as answering:
            with contextlib.suppress(TerzettoError):
                async for event in run.events():
                    record.events.append(event)
                    if type(event) is PendingOpened and self.trace.scenario.waits:
                        answering.start_soon(self._answer_live, run, event.pending)
            answering.cancel_scope.cancel()

    # Acts.

    def _on_step(self) -> None:
        if self._world.has_crashed:
            self._scope.cancel()
        elif run := self._run:
            due = [act for act in self._acts if act.after <= self._steps]
            self._steps += 1
            for act in due:
                self._acts.remove(act)
                if act.ticks or not self._act_at_once(run, act):
                    self._outside.start_soon(self._act, run, act)

    def _act_at_once(self, run: Run[Any], act: Act) -> bool:
        deeds = {"interrupt": run.interrupt, "cancel": run.cancel, "leave": self._scope.cancel}
        if act.deed in deeds:
            self._world.note(
                "the caller's scope is cancelled" if act.deed == "leave" else f"run.{act.deed}()"
            )
            self.trace.runs[-1].was_disturbed = True
            deeds[act.deed]()
        return act.deed in deeds

    async def _act(self, run: Run[Any], act: Act) -> None:
        for _ in range(act.ticks - 1):
            await trio.lowlevel.checkpoint()
        if self._world.has_crashed or self._act_at_once(run, act):
            return
        delivery = Delivery(self._world.now(), f"Message {len(self.trace.deliveries) + 1}.")
        tasks = [task.id for task in run.tasks() if task.status in ("working", "input_required")]
        if act.deed == "steer":
            await self._deliver(delivery, run.steer(delivery.text))
        elif act.deed == "send":
            delivery.is_letter = True
            await self._deliver(delivery, self._engine.send(CONVERSATION, input=delivery.text))
        elif tasks and act.deed == "send_to_task":
            delivery.task_id = tasks[act.ticks % len(tasks)]
            await self._deliver(delivery, run.send_to_task(delivery.task_id, delivery.text))
        elif tasks:
            self._world.note("run.cancel_task", [task_id := tasks[act.ticks % len(tasks)]])
            self.trace.runs[-1].was_disturbed = True
            with contextlib.suppress(Refused):
                await run.cancel_task(task_id)

    def _send(self, delivery: Delivery) -> None:
        self.trace.deliveries.append(delivery)
        if delivery.pending and delivery.answer:
            self._world.note(
                "user:", delivery.answer.verb, delivery.pending.tool, [delivery.pending.arguments]
            )
        else:
            self._world.note(
                f"user, to {delivery.task_id}:" if delivery.task_id else "user:", [delivery.text]
            )

    def _settle(self, delivery: Delivery, accepted: bool | None) -> None:
        delivery.accepted, delivery.settled = accepted, self._world.now()

    async def _deliver(self, delivery: Delivery, sending: Awaitable[bool | None]) -> TerzettoError | None:
        self._send(delivery)
        try:
            self._settle(delivery, await sending is not False)
        except TerzettoError as refusal:
            self._settle(delivery, None if self.trace.runs[-1].crashed else False)
            self._world.note("that is refused:", refusal)
            return refusal
        return None

    # Answers.

    def _decision(self, pending: Pending) -> tuple[Decision, Delivery]:
        route = routes.owner_of(pending.id)
        invoke = self._world.behind(route, routes.call_towards(route, pending.id))[1]
        if invoke.answer == "no" or pending.id in self._unfit:
            answer = pending.fail("It failed.") if pending.kind == "deferred" else pending.reject("No.")
        else:
            answer = pending.approve() if pending.kind == "approval" else pending.resolve(invoke.returns)
        return invoke.answer, Delivery(self._world.now(), pending=pending, answer=answer)

    def decide(self) -> list[Delivery]:
        """The answers with which to resume."""
        last = self.trace.runs[-1]
        again = [Delivery(self._world.now(), pending=it.pending, answer=it.answer) for it in self._again]
        self._again = []
        if last.crashed or not self.conversation:
            return again
        decisions = [self._decision(pending) for pending in self.conversation.pending]
        prompt = [delivery for decision, delivery in decisions if decision != "late"]
        self._again = [delivery for decision, delivery in decisions if decision == "twice"]
        return again + (prompt or [delivery for _, delivery in decisions[-1:]])

    async def _answer_live(self, run: Run[Any], pending: Pending) -> None:
        decision = self._decision(pending)[0]
        if decision == "late":
            await trio.sleep(_LATE)
        for _ in range(2 if decision == "twice" else 1):
            refusal = await self._answer(run, pending)
        if type(refusal) is AnswerRefused:
            self._unfit.add(pending.id)
            await self._answer(run, pending)

    async def _answer(self, run: Run[Any], pending: Pending) -> TerzettoError | None:
        delivery = self._decision(pending)[1]
        assert delivery.answer
        if self._world.has_crashed:
            return RunOver("the process has crashed")
        with trio.CancelScope(shield=True):
            refusal = await self._deliver(delivery, run.answer(delivery.answer))
        return refusal


async def _note_outcome(record: RunRecord, running: Awaitable[Result[Any]]) -> None:
    try:
        record.result = await running
    except Exception as error:
        record.error, record.result = error, getattr(error, "result", None)


@contextlib.contextmanager
def _errors_into(errors: list[BaseException]) -> Iterator[None]:
    """The engine logs the exceptions that it catches. Here they are evidence, and not noise."""

    def keep(record: logging.LogRecord) -> bool:
        if record.exc_info and record.exc_info[1]:
            errors.append(record.exc_info[1])
        return False

    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)
