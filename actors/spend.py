"""Holds a tree, or a batch of trees, to its budget."""

from __future__ import annotations

from collections.abc import Callable

import trio
from attrs import frozen

from ..protocol import reasons
from ..protocol.usage import Budget, Price, Usage


class Exhausted(Exception):
    """The budget allows no more. It stops a loop and never reaches a caller."""

    def __init__(self, limit: str) -> None:
        super().__init__(f"the budget of {limit} is spent")
        self.limit = limit
        self.reason = reasons.budget(limit)


@frozen
class Hold:
    """What one request in flight is expected to use, and the more that is set aside in case it runs long."""

    model: str = ""
    tokens: int = 0
    cost: float = 0.0
    most_tokens: int = 0
    most_cost: float = 0.0

    @property
    def presumed(self) -> Usage | None:
        """For the journal, so that a request which a crash breaks off is not free."""
        return None if self is _NOTHING else Usage(presumed_tokens=self.tokens, presumed_cost=self.cost)


_NOTHING = Hold()
# Output tokens set aside for a request. Short answers so far say little about the next thousand.
ROOM = 4096
_ROOM_ON_A_NEW_MODEL = 65_536


class Spend:
    """A limiter in the manner of `trio.CapacityLimiter`, whose tokens are never given back.

    Requests and calls are counted before they start, so those limits are exact. Tokens and dollars
    are known only afterwards, so a request holds an estimate, and others wait if it might not fit.
    """

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._is_metered = budget.tokens is not None or budget.cost is not None
        self._requests = self._tool_calls = self._tokens = 0
        self._cost = 0.0
        self._has_carried = False
        self._in_flight = self._held_tokens = 0
        self._held_cost = 0.0
        self._longest_output = 0
        self._cost_per_token: dict[str, float] = {}  # For each model that has answered.
        self._waiting = trio.lowlevel.ParkingLot()

    def carry(self, usage: Usage) -> None:
        """Count what was spent before a pause or a crash. A batch does so first, for all its trees."""
        if not self._has_carried:
            self._has_carried = True
            self.count(usage)
            answered = max(usage.requests - usage.unknown_requests, 1)
            self._longest_output = max(self._longest_output, usage.output_tokens // answered)

    def count(self, usage: Usage) -> None:
        self._requests += usage.requests
        self._tool_calls += usage.tool_calls
        self._tokens += usage.total_tokens + usage.presumed_tokens
        self._cost += (usage.cost or 0) + usage.presumed_cost

    async def take_call(self) -> None:
        if self.budget.tool_calls is not None and self._tool_calls >= self.budget.tool_calls:
            raise Exhausted("tool_calls")
        self._tool_calls += 1

    async def reserve(
        self, model: str, input_tokens: int, price: Price | None, on_wait: Callable[[str], None]
    ) -> Hold:
        try:
            if self._waiting or (hold := self._try_reserve(model, input_tokens, price)) is None:
                on_wait("budget")
                while True:
                    await self._waiting.park()
                    if (hold := self._try_reserve(model, input_tokens, price)) is not None:
                        break
        finally:
            self._waiting.unpark()
        return hold

    def _try_reserve(self, model: str, input_tokens: int, price: Price | None) -> Hold | None:
        budget, hold = self.budget, _NOTHING
        if budget.requests is not None and self._requests >= budget.requests:
            raise Exhausted("requests")
        if self._is_metered:
            hold = self._estimate(model, input_tokens, price)
            for name, limit, spent, expected, most in (
                ("tokens", budget.tokens, self._tokens, hold.tokens, self._held_tokens + hold.most_tokens),
                ("cost", budget.cost, self._cost, hold.cost, self._held_cost + hold.most_cost),
            ):
                if limit is None:
                    continue
                if spent >= limit or (not self._in_flight and spent + expected > limit):
                    raise Exhausted(name)
                if self._in_flight and spent + most > limit:
                    return None
            self._held_tokens += hold.most_tokens
            self._held_cost += hold.most_cost
        self._requests += 1
        self._in_flight += 1
        return hold

    def _estimate(self, model: str, input_tokens: int, price: Price | None) -> Hold:
        rate = self._cost_per_token.get(model)
        room = _ROOM_ON_A_NEW_MODEL if rate is None else ROOM
        expected = Usage(input_tokens, self._longest_output)
        most = Usage(input_tokens, max(self._longest_output, room))
        if price:
            cost, most_cost = price.of(expected), price.of(most)
        elif rate is None:
            # It could cost anything, so it goes alone.
            cost, most_cost = 0.0, 2 * (self.budget.cost or 0)
        else:
            cost, most_cost = rate * expected.total_tokens, rate * most.total_tokens
        return Hold(model, expected.total_tokens, cost, most.total_tokens, most_cost)

    def settle(self, hold: Hold, usage: Usage | None, *, sent: bool = True) -> None:
        """Replace an estimate by what was used. Where that is unknown, the estimate stands."""
        self._in_flight -= 1
        self._requests -= not sent
        if not self._is_metered:
            return
        self._held_tokens -= hold.most_tokens
        self._held_cost -= hold.most_cost
        self._tokens += hold.tokens if usage is None else usage.total_tokens
        self._cost += (
            hold.cost if usage is None or (usage.cost is None and usage.total_tokens) else usage.cost or 0
        )
        if usage and usage.total_tokens:
            self._longest_output = max(self._longest_output, usage.output_tokens)
            rates = self._cost_per_token
            rates[hold.model] = max(rates.get(hold.model, 0.0), (usage.cost or 0) / usage.total_tokens)
        self._waiting.unpark()
