"""The line that all requests on one account wait in.

A request passes when there is no cooldown, the width has room and the quotas allow it. Otherwise it
waits with the others of its tree, and the trees take turns.

A refusal starts an episode: everyone pauses, and the width narrows. Refusals of requests that were
already in flight belong to the same episode. Each episode is a strike against the model, and any
answer from that model clears its strikes. So throttling ends a request only when nobody gets through,
and then it ends all who wait for that model, who would otherwise find out one at a time.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable
from math import inf
from typing import NamedTuple
from weakref import WeakSet

import trio
from attrs import define

from ..protocol.errors import ProviderError
from ..protocol.model import Request, Response
from ..protocol.usage import Usage
from . import retries
from .quota import Charge, Quota
from .width import Width

# Seconds for which an unused gate's quota and width still matter.
MEMORY = 120.0


class Limits(NamedTuple):
    concurrency: int
    retries: int
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None


@define(eq=False)
class Ticket:
    """One attempt's place in the line, and then its slot."""

    request: Request
    task: trio.lowlevel.Task | None = None
    episode: int = 0
    charge: Charge | None = None
    refusal: ProviderError | None = None


class Gate:
    """`given_up` holds the errors after which no retry should follow."""

    def __init__(self, limits: Limits, nursery: trio.Nursery) -> None:
        self.given_up: WeakSet[ProviderError] = WeakSet()
        self._max_strikes = max(limits.retries, 1)
        self._nursery = nursery
        self._width = Width(limits.concurrency)
        per_minute = (limits.requests_per_minute, limits.tokens_per_minute)
        self._quota = Quota(*per_minute) if any(per_minute) else None
        self._lines: OrderedDict[str, OrderedDict[Ticket, None]] = OrderedDict()
        self._in_flight = 0
        self._strikes: dict[str, int] = {}
        self._paused_until = self._last_used = -inf
        self._alarm: trio.CancelScope | None = None

    @property
    def is_at_rest(self) -> bool:
        """Whether a new gate would do as well."""
        if self._in_flight or self._lines:
            return False
        has_history = self._quota or self._width.episode
        return not has_history or trio.current_time() > max(self._last_used + MEMORY, self._paused_until)

    def recall(self, earlier: Iterable[tuple[float, Usage]]) -> None:
        if self._quota:
            self._last_used = trio.current_time()
            self._quota.recall(earlier, self._last_used)

    async def enter(self, request: Request, on_wait: Callable[[str, float | None], None]) -> Ticket:
        """Get a slot, to be given back with `leave`. A checkpoint only if it has to wait.

        Raises:
            ProviderError: The model is refusing everyone.
        """
        ticket, now = Ticket(request), trio.current_time()
        obstacle = self._obstacle(request, now)
        if obstacle is None and not self._lines:
            self._admit(ticket, now)
            return ticket
        # With no obstacle of its own, it is behind a bigger request that waits for tokens.
        reason, until = obstacle or ("quota", inf)
        on_wait(reason, None if until == inf else until - now)
        ticket.task = trio.lowlevel.current_task()
        self._lines.setdefault(request.tree, OrderedDict())[ticket] = None
        self._look_again(until)

        def abort(_: object) -> trio.lowlevel.Abort:
            self._remove(ticket)
            return trio.lowlevel.Abort.SUCCEEDED

        try:
            await trio.lowlevel.wait_task_rescheduled(abort)
        except BaseException:
            # Whoever was behind it may need fewer tokens.
            self._admit_waiting()
            raise
        if ticket.refusal:
            raise ticket.refusal
        return ticket

    def leave(self, ticket: Ticket, outcome: Response | ProviderError | None) -> None:
        """`outcome` is None for an attempt that was cancelled."""
        now = self._last_used = trio.current_time()
        tokens = None
        if isinstance(outcome, Response):
            tokens = outcome.usage.total_tokens if outcome.usage else None
            self._width.answered(ticket.episode, now)
            self._strikes.pop(ticket.request.settings.model, None)
        elif outcome and outcome.failure == "throttled":
            tokens = 0
            self._slow_down(ticket, outcome, now)
        if self._quota and ticket.charge:
            self._quota.settle(ticket.charge, tokens, is_answered=isinstance(outcome, Response))
        self._in_flight -= 1
        if self._lines or self._alarm:
            self._admit_waiting()

    def _obstacle(self, request: Request, now: float) -> tuple[str, float] | None:
        """Why a request cannot go now, and when to look again."""
        if now < self._paused_until:
            return "cooldown", self._paused_until
        if self._in_flight >= self._width.allowed:
            return "concurrency", inf
        if self._quota and (chance := self._quota.next_chance(request.estimate, now)) > now:
            return "quota", chance
        return None

    def _admit(self, ticket: Ticket, now: float) -> None:
        self._in_flight += 1
        ticket.episode = self._width.episode
        if self._quota:
            ticket.charge = self._quota.charge(ticket.request.estimate, now)

    def _admit_waiting(self) -> None:
        now = trio.current_time()
        while self._lines:
            tree, line = next(iter(self._lines.items()))
            ticket = next(iter(line))
            if obstacle := self._obstacle(ticket.request, now):
                return self._look_again(obstacle[1])
            self._lines.move_to_end(tree)
            self._admit(ticket, now)
            self._wake(ticket)
        if self._alarm:
            self._alarm.cancel()

    def _slow_down(self, ticket: Ticket, error: ProviderError, now: float) -> None:
        model = ticket.request.settings.model
        if ticket.episode == self._width.episode:
            self._strikes[model] = self._strikes.get(model, 0) + 1
            self._width.begin_episode(self._in_flight, now)
        strikes = self._strikes.get(model, 1)
        if retries.is_too_long(error):
            pause = 0.0
            self._give_up(model, error)
        elif strikes > self._max_strikes:
            # A fallback model need not sit out a wait that we made up.
            pause = error.retry_after or 0.0
            self._give_up(model, error)
        else:
            pause = retries.cooldown(error, strikes, is_alone=self._in_flight == 1 and not self._lines)
        self._paused_until = max(self._paused_until, now + pause)
        self._width.refused(pause)

    def _give_up(self, model: str, error: ProviderError) -> None:
        self._strikes.pop(model, None)
        self.given_up.add(error)
        for ticket in [ticket for line in self._lines.values() for ticket in line]:
            if ticket.request.settings.model == model:
                # One each, as a run puts its own result on its error.
                ticket.refusal = ProviderError(
                    error.message,
                    status=error.status,
                    code=error.code,
                    failure=error.failure,
                    retry_after=error.retry_after,
                )
                self.given_up.add(ticket.refusal)
                self._wake(ticket)

    def _wake(self, ticket: Ticket) -> None:
        assert ticket.task
        self._remove(ticket)
        trio.lowlevel.reschedule(ticket.task)

    def _remove(self, ticket: Ticket) -> None:
        line = self._lines[ticket.request.tree]
        del line[ticket]
        if not line:
            del self._lines[ticket.request.tree]

    def _look_again(self, when: float) -> None:
        """Only time can clear a cooldown or a quota, so a task waits for it while there is a line."""
        if self._alarm:
            self._alarm.deadline = min(self._alarm.deadline, when)
        elif when < inf:
            self._alarm = trio.CancelScope(deadline=when)
            self._nursery.start_soon(self._ring, self._alarm, name="terzetto: gate alarm")

    @trio.lowlevel.enable_ki_protection
    async def _ring(self, alarm: trio.CancelScope) -> None:
        with alarm:
            await trio.sleep_forever()
        self._alarm = None
        self._admit_waiting()
