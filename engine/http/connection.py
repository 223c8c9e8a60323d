"""What the pool asks of a connection."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Literal, Protocol, TypeAlias

import httpx

# A connection is "finishing" while the last bytes of a response that nobody needs are on their way.
Condition: TypeAlias = Literal["ready", "finishing", "spent"]
Release: TypeAlias = Callable[[Condition], Awaitable[None]]


class Connection(Protocol):
    async def exchange(self, request: httpx.Request, release: Release) -> httpx.Response:
        """Send a request, connecting first if need be. Closing the response calls `release`, once."""

    def check(self) -> Condition:
        """Find out, without waiting, what has become of it since its release."""

    def enforce_deadline(self, now: float) -> None:
        """Time out the read or write that is overdue, if any."""

    async def aclose(self) -> None:
        """Close it, even under cancellation."""
