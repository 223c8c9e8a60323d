"""What all the providers of one engine share."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import trio

from .gate import Gate, Limits

if TYPE_CHECKING:
    from ..http import Transport


class Resources:
    """One pool of connections, whatever the keys, and one gate for each account.

    Its tasks run in `nursery`, only while they have work, and end with `aclose()`.
    """

    def __init__(self, nursery: trio.Nursery) -> None:
        self.nursery = nursery
        self._transport: Transport | None = None
        self._gates: dict[Hashable, Gate] = {}
        self._prune_at = 64

    @property
    def transport(self) -> Transport:
        if self._transport is None:
            from ..http import Transport

            self._transport = Transport(self.nursery)
        return self._transport

    def gate(self, account: Hashable, limits: Limits) -> Gate:
        """Ask again for each request. Gates at rest are dropped, so that tenants can come and go."""
        key = (account, limits)
        if (gate := self._gates.get(key)) is None:
            if len(self._gates) >= self._prune_at:
                self._gates = {key: gate for key, gate in self._gates.items() if not gate.is_at_rest}
                self._prune_at = 2 * len(self._gates) + 64
            gate = self._gates[key] = Gate(limits, self.nursery)
        return gate

    async def aclose(self) -> None:
        if self._transport:
            await self._transport.aclose()
