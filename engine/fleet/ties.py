"""What binds one tree to the fleet: its place in a larger tree, and the children that it has out there."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING

import trio

from ..actors.seat import Seat
from ..actors.tree import logger
from ..protocol import routes
from ..protocol.entries import Allowed
from ..protocol.errors import FleetError, FleetUnreachable, StoreError
from ..protocol.fingerprint import fingerprint
from ..protocol.folding import fold
from ..protocol.ledger import Ledger
from .lending import Borrower, Lender
from .terms import Ancestors

if TYPE_CHECKING:
    from .fleet import Fleet


class Ties:
    """A stray is a child that an earlier runner placed, and that no call of this run follows yet.

    Attributes:
        waiting: Is entered for each wait on a child.
    """

    ancestors: Ancestors = ()
    waiting: Callable[[], AbstractContextManager[object]] = staticmethod(contextlib.nullcontext)
    is_handing_over: Callable[[], bool] = staticmethod(lambda: False)

    def __init__(self, fleet: Fleet, root: Seat) -> None:
        assert isinstance(root.tree.spend, Lender)
        self.fleet = fleet
        self.spend = root.tree.spend
        self._tree = root.tree
        self._patience = root.spec.limits.callback_timeout
        self._strays: set[str] = set()
        self._find_strays(root.ledger)

    def _find_strays(self, ledger: Ledger) -> None:
        tree = self._tree
        for key in (*ledger.open, *filter(routes.is_nested, ledger.children.keys() | ledger.unjoined)):
            route, state = routes.join(ledger.route, key), ledger.open.get(routes.call_of(key))
            if state is None or state.suspended:
                continue
            if placed := ledger.placed.get(key):
                self._strays.add(route)
                if placed.allowance:
                    self.spend.count_loan(self.id_of(route), placed.allowance)
            elif route in tree.journals:
                self._find_strays(fold(tree.journals[route], tree.id, route))

    def id_of(self, route: str) -> str:
        """A child's conversation. The digest keeps it apart from ids that users choose, however long."""
        name = routes.identify(*self._tree.locate(route))
        return f"{name[:200]}#{fingerprint(name)[:12]}"

    @property
    def spares_children(self) -> bool:
        """Whether the run is only changing hands, so that its children should work on."""
        return self.is_handing_over() or isinstance(self._tree.error, StoreError | FleetUnreachable)

    def adopt(self, route: str) -> None:
        self._strays.discard(route)

    async def stop(self, route: str) -> None:
        id = self.id_of(route)
        with trio.move_on_after(self._patience, shield=True) as scope:
            try:
                await self.fleet._stop(self.fleet.queue, id)
            except (FleetError, StoreError) as error:
                logger.error("the remote subagent %r could not be cancelled: %s", id, error)
        if scope.cancelled_caught:
            logger.warning("no worker confirmed within %g s that %r has stopped", self._patience, id)

    # What the actors call.

    def allowed(self, entry: Allowed) -> None:
        if isinstance(self.spend, Borrower):
            self.spend.receive(entry)

    def call_ended(self, route: str) -> None:
        for stray in [it for it in self._strays if f"{it}-".startswith((f"{route}-", f"{route}_"))]:
            self._write_off(stray)
            self._tree.detach(partial(self.stop, stray), self._patience)

    async def close(self) -> None:
        if not self._strays:
            return
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                for stray in list(self._strays):
                    self._write_off(stray)
                    if not self.spares_children:
                        nursery.start_soon(self.stop, stray)

    def _write_off(self, stray: str) -> None:
        self._strays.remove(stray)
        self.spend.repay(self.id_of(stray), None)
