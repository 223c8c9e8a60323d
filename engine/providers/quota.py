"""Requests and tokens per minute, over a sliding window. No I/O, and no clock of its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from math import inf

from attrs import define

from ..protocol.usage import Usage

# A little over, since the server's minute starts when a request arrives and ours when it leaves.
MINUTE = 60.05


@define(eq=False)
class Charge:
    expiry: float
    estimate: int
    tokens: int
    is_counted: bool = True


class Quota:
    """Until its usage is known, a request is charged its estimate and the excess of recent ones."""

    def __init__(self, requests: int | None, tokens: int | None) -> None:
        self._max_requests = requests or inf
        self._max_tokens = tokens or inf
        self._charges: deque[Charge] = deque()
        self._tokens = self._unsettled = 0
        self._excess: int | None = None if tokens else 0

    def next_chance(self, estimate: int, now: float) -> float:
        """`now` if the request fits, or else when the oldest charge lapses. One too big to fit goes alone."""
        charges = self._charges
        while charges and charges[0].expiry <= now:
            lapsed = charges.popleft()
            lapsed.is_counted = False
            self._tokens -= lapsed.tokens
        if charges and (
            len(charges) >= self._max_requests
            # Until one reply has been seen there is no telling how long they are.
            or (self._excess is None and self._unsettled)
            or (self._tokens and self._tokens + estimate + (self._excess or 0) > self._max_tokens)
        ):
            return charges[0].expiry
        return now

    def charge(self, estimate: int, now: float) -> Charge:
        charge = Charge(now + MINUTE, estimate, estimate + (self._excess or 0))
        self._charges.append(charge)
        self._tokens += charge.tokens
        self._unsettled += 1
        return charge

    def recall(self, earlier: Iterable[tuple[float, Usage]], now: float) -> None:
        """Count what another process used, each so many seconds ago. In use, it may have counted that."""
        if self._charges:
            return
        for age, usage in sorted(earlier, key=lambda it: -it[0]):
            tokens = usage.total_tokens + usage.presumed_tokens
            for _ in range(usage.requests):
                self._charges.append(Charge(now + MINUTE - age, tokens, tokens))
                self._tokens += tokens
                tokens = 0

    def settle(self, charge: Charge, tokens: int | None, *, is_answered: bool) -> None:
        """Where the tokens are unknown, the charge stands."""
        self._unsettled -= 1
        if tokens is None:
            tokens = charge.tokens
        if is_answered:
            # One very long reply is forgotten in time.
            self._excess = max(tokens - charge.estimate, (self._excess or 0) * 49 // 50)
        if charge.is_counted:
            self._tokens += tokens - charge.tokens
            charge.tokens = tokens
