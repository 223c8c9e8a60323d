"""Shows a loop detector what has happened, and journals its verdicts."""

from collections.abc import Sequence

from attrs import evolve

from ..protocol.detection import Verdict, Watch
from ..protocol.entries import Detected
from ..protocol.events import LoopDetected
from ..protocol.hooks import DoomLoopDetected
from ..protocol.ledger import Happening
from ..protocol.model import Response
from ..protocol.steps import Step
from .seat import Seat


class Watcher:
    __slots__ = ("_seat", "_seen", "_watch")

    def __init__(self, seat: Seat, watch: Watch) -> None:
        self._seat = seat
        self._watch = watch
        ledger = seat.ledger
        # Verdicts on what is already journaled were acted on then. Only the watch's state is wanted.
        self._seen = ledger.judged
        # Unless the last run was broken off between a response and its calls, perhaps before the verdict.
        if ledger.round and not any(it.started or it.pending or it.output for it in ledger.round.calls):
            self._seen -= 1
        for happening in ledger.happenings[
            0 if watch.remembers_earlier_runs else ledger.last_input : self._seen
        ]:
            self._show(happening)

    async def catch_up(self) -> None:
        seat, happenings = self._seat, self._seat.ledger.happenings
        while self._seen < len(happenings):
            self._seen += 1
            for verdict in self._show(happenings[self._seen - 1]):
                verdict = await self._overridden(verdict)
                seat.record(Detected(verdict))
                seat.publish(LoopDetected(verdict))

    @property
    def _can_escalate(self) -> bool:
        escalation = self._seat.spec.escalation
        return escalation is not None and self._seat.ledger.escalations < escalation.limit

    def _show(self, happening: Happening) -> Sequence[Verdict]:
        if isinstance(happening, Step):
            return self._watch.after(happening, can_escalate=self._can_escalate)
        if isinstance(happening, Response):
            return self._watch.before(happening, can_escalate=self._can_escalate)
        self._watch.news(None if isinstance(happening, str) else happening)
        return ()

    async def _overridden(self, verdict: Verdict) -> Verdict:
        results = (await self._seat.hook(DoomLoopDetected(verdict))).results
        if not results:
            return verdict
        action = results[-1].override_action
        impossible = (action == "block" and not verdict.calls) or (
            action == "escalate" and not self._can_escalate
        )
        return evolve(verdict, action="observe" if impossible else action)
