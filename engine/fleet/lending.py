"""One budget across processes.

A remote subagent starts with nothing. Whenever it runs out, it waits until it has nothing in flight,
gives up what is left of its allowance and journals what it needs. Its parent, which reads that, counts
what was really spent and lends a share of what is free. So limits stay exact, and nobody waits for
the budget while holding any of it.
"""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager

import trio
from attrs import evolve

from ..actors.spend import ROOM, Exhausted, Hold, Spend
from ..actors.tree import Tree
from ..protocol.entries import Allowed, Wanted
from ..protocol.usage import NO_USAGE, Budget, Price, Usage

_LIMITS = ("requests", "tool_calls", "tokens", "cost")
_ONE_CALL = Budget(tool_calls=1)
_FEWEST_SHARES = 8
_ROUNDING_MARGIN = 1e-9  # Dollars, so that no loan falls short of the need that it was made for.


def emptied(budget: Budget) -> Budget:
    """What a remote subagent starts with. The clock stays with the root."""
    return Budget(**dict.fromkeys(_limits(budget), 0), depth=budget.depth)


def _limits(budget: Budget) -> dict[str, float]:
    return {name: limit for name in _LIMITS if (limit := getattr(budget, name)) is not None}


def _budget(limits: dict[str, float]) -> Budget:
    return Budget(**{name: limit if name == "cost" else int(limit) for name, limit in limits.items()})  # type: ignore[arg-type]


def _as_usage(loan: Budget) -> Usage:
    return Usage(
        loan.tokens or 0, cost=loan.cost, requests=loan.requests or 0, tool_calls=loan.tool_calls or 0
    )


class Lender(Spend):
    """A loan counts as spent until it is repaid, and whoever is refused for its sake waits for that.

    Attributes:
        gate: Is awaited before each request and each body.
    """

    gate: Callable[[], Awaitable[None]] | None = None

    def __init__(self, budget: Budget) -> None:
        super().__init__(budget)
        self._loans: dict[str, Budget] = {}
        self._changed = trio.lowlevel.ParkingLot()

    @property
    def has_requests_in_flight(self) -> bool:
        return self._in_flight > 0

    async def take_call(self) -> None:
        while True:
            if self.gate:
                await self.gate()
            try:
                return await super().take_call()
            except Exhausted as exhausted:
                await self._find_more(exhausted, _ONE_CALL)

    async def reserve(
        self, model: str, input_tokens: int, price: Price | None, on_wait: Callable[[str], None]
    ) -> Hold:
        while True:
            if self.gate:
                await self.gate()
            try:
                return await super().reserve(model, input_tokens, price, on_wait)
            except Exhausted as exhausted:
                hold = self._estimate(model, input_tokens, price)
                await self._find_more(exhausted, Budget(requests=1, tokens=hold.tokens, cost=hold.cost))

    def settle(self, hold: Hold, usage: Usage | None, *, sent: bool = True) -> None:
        super().settle(hold, usage, sent=sent)
        self._changed.unpark_all()

    async def _find_more(self, exhausted: Exhausted, need: Budget) -> None:
        """Return when it is worth trying again."""
        if not self._loans:
            raise exhausted
        await self._changed.park()

    def _spent(self) -> dict[str, float]:
        tokens, cost = self._tokens + self._held_tokens, self._cost + self._held_cost
        return dict(zip(_LIMITS, (self._requests, self._tool_calls, tokens, cost), strict=True))

    async def lend(self, borrower: str, need: Budget) -> Budget:
        """At least what is needed, and a share of the rest. Raises `Exhausted`."""
        while True:
            spent = self._spent()
            free = {name: round(limit - spent[name], 12) for name, limit in _limits(self.budget).items()}
            wish = self._with_margin(need) if self._loans else _limits(need)
            short = [name for name in wish if name in free and (free[name] <= 0 or free[name] < wish[name])]
            if not short:
                break
            if self._in_flight:
                await self._changed.park()
            else:
                await self._find_more(Exhausted(short[0]), need)
        shares = max(2 * len(self._loans), _FEWEST_SHARES)
        least = {
            name: amount + _ROUNDING_MARGIN if name == "cost" else max(amount, 1)
            for name, amount in wish.items()
        }
        loan = _budget({name: max(least.get(name, 0), left / shares) for name, left in free.items()})
        self.count_loan(borrower, loan)
        return loan

    def _with_margin(self, need: Budget) -> dict[str, float]:
        """As in one process, a request goes beside others only if there is room for it to run long."""
        wish = _limits(need)
        if "requests" in wish:
            wish["tokens"] += max(self._longest_output, ROOM)
            wish["cost"] = max(wish["cost"], wish["tokens"] * max(self._cost_per_token.values(), default=0))
        return wish

    def count_loan(self, borrower: str, loan: Budget) -> None:
        self._loans[borrower] = loan
        self.count(_as_usage(loan))

    def repay(self, borrower: str, used: Usage | None) -> None:
        """Replace a loan by what was used of it. Where that is unknown, all of it stays spent."""
        loan = self._loans.pop(borrower, None)
        if used is not None:
            self.count(used - (_as_usage(loan) if loan else NO_USAGE))
        self._changed.unpark_all()


class Borrower(Lender):
    """The `Spend` of a remote subagent's own tree, which may lend in its turn.

    Attributes:
        waiting: Is entered for each wait on the parent.
    """

    tree: Tree
    waiting: Callable[[], AbstractContextManager[object]] = staticmethod(contextlib.nullcontext)
    _asked: tuple[str, trio.MemorySendChannel[Allowed]] | None = None

    async def _find_more(self, exhausted: Exhausted, need: Budget) -> None:
        if self._loans or self._in_flight or self._asked:
            await self._changed.park()
        elif not self.tree.is_journaled:
            await trio.sleep(0.005)  # The parent takes the journal for the whole of what was spent.
        else:
            await self._ask(need)

    async def _ask(self, need: Budget) -> None:
        self.budget = emptied(self.budget)
        wanted = Wanted(secrets.token_hex(8), need)
        send, receive = trio.open_memory_channel[Allowed](1)
        self._asked = wanted.id, send
        self.tree.seats[""].mailbox.post(wanted)
        try:
            with self.waiting():
                allowed = await receive.receive()
        finally:
            self._asked = None
            self._changed.unpark_all()
        if allowed.spent:
            raise Exhausted(allowed.spent)
        spent = self._spent()
        limits = {name: max(spent[name] + more, 0) for name, more in _limits(allowed.allowance).items()}
        self.budget = evolve(_budget(limits), depth=self.budget.depth)

    def receive(self, allowed: Allowed) -> None:
        if self._asked and self._asked[0] == allowed.id:
            self._asked[1].send_nowait(allowed)
