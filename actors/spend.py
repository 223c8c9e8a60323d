"""Holds a tree, or a batch of trees, to its budget."""

from __future__ import annotations

from collections.abc import Callable

import trio
from attrs import frozen

from ..protocol.ledger import BUDGET
from ..protocol.usage import Budget, Price, Usage


class Exhausted(Exception):
    """The budget allows no more. It stops a loop and never reaches a caller."""

    def __init__(self, limit: str) -> None:
        super().__init__(f"the budget of {limit} is spent")
        self.reason = BUDGET + limit


@frozen
class Hold:
    """What one request in flight is expected to use."""

    tokens: int = 0
    cost: float = 0.0


_NOTHING = Hold()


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
        self._in_flight = self._held_tokens = 0
        self._held_cost = 0.0
        # Learnt from responses. Until the first has come, requests go one at a time.
        self._longest_output: int | None = None
        self._cost_per_token = 0.0
        self._waiting = trio.lowlevel.ParkingLot()

    def carry(self, usage: Usage) -> None:
        """Count what was spent before a pause or a crash."""
        self._requests += usage.requests
        self._tool_calls += usage.tool_calls
        self._tokens += usage.total_tokens
        self._cost += usage.cost or 0

    def take_call(self) -> None:
        if self.budget.tool_calls is not None and self._tool_calls >= self.budget.tool_calls:
            raise Exhausted("tool_calls")
        self._tool_calls += 1

    async def reserve(self, input_tokens: int, price: Price | None, on_wait: Callable[[str], None]) -> Hold:
        try:
            if self._waiting or (hold := self._try_reserve(input_tokens, price)) is None:
                on_wait("budget")
                while True:
                    await self._waiting.park()
                    if (hold := self._try_reserve(input_tokens, price)) is not None:
                        break
        finally:
            self._waiting.unpark()
        return hold

    def _try_reserve(self, input_tokens: int, price: Price | None) -> Hold | None:
        budget, hold = self.budget, _NOTHING
        if budget.requests is not None and self._requests >= budget.requests:
            raise Exhausted("requests")
        if self._is_metered:
            if self._longest_output is None and self._in_flight:
                return None
            expected = Usage(input_tokens, self._longest_output or 0)
            tokens = expected.total_tokens
            hold = Hold(tokens, price.of(expected) if price else tokens * self._cost_per_token)
            for name, limit, spent, held in (
                ("tokens", budget.tokens, self._tokens, self._held_tokens + hold.tokens),
                ("cost", budget.cost, self._cost, self._held_cost + hold.cost),
            ):
                if limit is not None and (spent >= limit or spent + held > limit):
                    if self._in_flight and spent < limit:
                        return None
                    raise Exhausted(name)
            self._held_tokens += hold.tokens
            self._held_cost += hold.cost
        self._requests += 1
        self._in_flight += 1
        return hold

    def settle(self, hold: Hold, usage: Usage | None, *, sent: bool = True) -> None:
        """Replace an estimate by what was used. Where that is unknown, the estimate stands."""
        self._in_flight -= 1
        self._requests -= not sent
        if not self._is_metered:
            return
        self._held_tokens -= hold.tokens
        self._held_cost -= hold.cost
        self._tokens += hold.tokens if usage is None else usage.total_tokens
        self._cost += (
            hold.cost if usage is None or (usage.cost is None and usage.total_tokens) else usage.cost or 0
        )
        if usage and usage.total_tokens:
            self._longest_output = max(self._longest_output or 0, usage.output_tokens)
            self._cost_per_token = max(self._cost_per_token, (usage.cost or 0) / usage.total_tokens)
        self._waiting.unpark()
