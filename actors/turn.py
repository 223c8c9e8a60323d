"""A turn: look over the last round, then get the model's next response.

A turn is part of the loop actor and records in its journal. It has a task of its own so that the
mailbox is served however long the model, a hook or a summariser takes.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..protocol import choices, notices
from ..protocol.entries import Compacted, Halted, Nudged, Purpose, Requested, Reviewed
from ..protocol.errors import EmptyResponse, InvalidArguments, InvalidOutput, ProviderError
from ..protocol.events import HistoryCompacted
from ..protocol.hooks import Stop, TurnEnd, TurnStart
from ..protocol.items import Item
from ..protocol.model import Response, Settings
from ..protocol.steps import Step
from .request import ask
from .seat import Seat
from .spend import Exhausted
from .tree import logger
from .watcher import Watcher

MAX_FORCED_RESUMES = 3


class Turns:
    __slots__ = ("_seat", "_watcher", "concluded_at")

    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._watcher = Watcher(seat, seat.spec.watch()) if seat.spec.watch else None
        self.concluded_at = -1  # The journal's position when `conclude` last had its say.

    async def take_up(self) -> None:
        """Get ready for the calls that an earlier run left open."""
        await self._seat.make_plan()
        if self._watcher and self._seat.ledger.round:
            await self._watcher.catch_up()

    async def take(self) -> None:
        seat, ledger = self._seat, self._seat.ledger
        if ledger.unreviewed:
            await self._review(ledger.unreviewed)
        if ledger.silenced:
            return
        try:
            response = await self._request()
        except Exhausted as exhausted:
            seat.record(Halted(exhausted.reason))
            return
        if seat.spec.hooks and ledger.steps:
            await seat.hook(TurnEnd(len(ledger.steps), response))
        if self._watcher:
            await self._watcher.catch_up()
        if seat.spec.hooks and ledger.round:
            await seat.hook(TurnStart(len(ledger.steps) + 1, response))

    async def _review(self, step: Step) -> None:
        seat, spec = self._seat, self._seat.spec
        if self._watcher:
            await self._watcher.catch_up()
        if seat.ledger.halt:
            return
        adjustment = spec.adjust and await spec.adjust(seat, step)
        reason = await spec.stop(seat)
        resumed, prompt = await self._ask_stop_hooks(reason) if reason else (True, "")
        if adjustment and adjustment.items is not None:
            self._replace_history(adjustment.items, len(seat.ledger.window))
        if prompt:
            seat.record(Nudged("hook", prompt))
        if reason and not resumed:
            seat.record(Halted(reason, spec.final_turn is not None, spec.final_turn or ""))
        if adjustment:
            seat.record(Reviewed(adjustment.params))

    async def _ask_stop_hooks(self, reason: str | None) -> tuple[bool, str]:
        results = (await self._seat.hook(Stop(reason))).results
        prompt = "\n".join(result.append_prompt for result in results if result.append_prompt)
        return any(result.force_resume for result in results), prompt

    async def _request(self) -> Response:
        seat, ledger, compactor = self._seat, self._seat.ledger, self._seat.spec.compactor
        plan = await seat.make_plan()
        settings, intent = choices.for_next_request(plan, ledger, seat.spec.escalation, self._purpose())
        if compactor and compactor.is_due(ledger):
            self._replace_history(*await compactor.compact(seat, plan.settings, self._ask_aside))
        while True:
            try:
                return await ask(seat, settings, intent)
            except ProviderError as error:
                if not (compactor and error.failure == "overflow"):
                    raise
                overflow = error
            self._replace_history(*await compactor.compact(seat, plan.settings, self._ask_aside, overflow))

    def _purpose(self) -> Purpose:
        ledger = self._seat.ledger
        if ledger.halt:
            return "final"
        if ledger.nudge:
            return "retry"
        if ledger.response is None:
            return "initial"
        return "tool_round" if ledger.asked_since_began else "resume"

    async def _ask_aside(self, settings: Settings, items: Sequence[Item]) -> Response:
        return await ask(self._seat, settings, Requested("compaction"), items)

    def _replace_history(self, items: tuple[Item, ...], replaces: int) -> None:
        if items or replaces:
            self._seat.record(Compacted(items, replaces))
            self._seat.publish(HistoryCompacted(replaces, items))

    async def conclude(self) -> None:
        """Nothing is owed. Object to the final answer, if it will not do or a hook wants more."""
        seat, ledger, spec = self._seat, self._seat.ledger, self._seat.spec
        response, self.concluded_at = ledger.response, ledger.position
        if (
            response is None
            or ledger.silenced
            or ledger.unfunded
            or ledger.interrupted
            or ledger.is_cut_short
        ):
            return
        if not response.items and not (ledger.nudges.get("empty") and spec.allow_empty):
            if not (ledger.steps and spec.allow_empty):
                raise EmptyResponse(f"response {response.id or '(no id)'} of {response.model} has no output")
            seat.record(Nudged("empty"))
        elif problem := self._fault_in(response):
            if ledger.nudges.get("output", 0) >= spec.limits.output_retries:
                raise InvalidOutput(
                    f"the final answer of {spec.name} does not fit its output type: {problem}"
                )
            seat.record(Nudged("output", notices.invalid_output(problem)))
        elif Stop in spec.hooks and not ledger.halt:
            resumed, prompt = await self._ask_stop_hooks(None)
            if resumed and ledger.nudges.get("hook", 0) >= MAX_FORCED_RESUMES:
                logger.warning(
                    "a Stop hook resumed %s again and again with no tool call, so it ends", spec.name
                )
            elif resumed or prompt:
                seat.record(Nudged("hook", prompt or notices.GO_ON, asks=resumed))
            self.concluded_at = ledger.position

    def _fault_in(self, response: Response) -> str | None:
        if parse := self._seat.spec.parse_output:
            try:
                parse(response.text)
            except InvalidArguments as error:
                return str(error)
        return None
