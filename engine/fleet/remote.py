"""A subagent placed on the fleet, from its parent's side.

The child is a stored conversation of its own. Its prompt, steering, answers and allowances go down
as letters, and all else comes up through its journal. Each step can be repeated, so a parent that is
resumed simply does them all again.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

import trio

from ..actors.children import Child, ChildEnd
from ..actors.job import Job
from ..actors.mailbox import confirm
from ..actors.opening import Opening
from ..actors.seat import Seat
from ..actors.spend import Exhausted
from ..protocol.entries import Allowed, Answered, Ended, Input, Joined, Placed, Spawned, Wanted
from ..protocol.errors import Busy, FleetError, RunFailed, StoreError, ToolError
from ..protocol.items import Item
from ..protocol.letters import Letter, LetterEntry, is_news
from ..protocol.spec import AgentSpec
from ..scopes import open_background
from .lending import emptied
from .mirror import Mirror
from .outcome import ending_of
from .terms import Above, Ancestors, Terms, guards_of
from .ties import Ties

# Seconds between reads of a child's journal. They are powers of two, so that reads fall together.
_SHORTEST_POLL, _LONGEST_POLL = 1 / 16, 1.0


class RemoteChild(Child):
    def __init__(self, job: Job, spec: AgentSpec) -> None:
        super().__init__(job, spec, job.state.key)
        self._tree = job.seat.tree
        assert isinstance(self._tree.ties, Ties)
        self._ties = self._tree.ties
        self._fleet = self._ties.fleet
        self._id = self._ties.id_of(self._origin.route)
        self._ancestors = [*self._ties.ancestors, *_agents_down_to(job.seat)]
        above = Above(*self._tree.locate(self._origin.route), tuple(name for name, _ in self._ancestors))
        self._terms = Terms(
            spec.name, self._fleet.queue, emptied(self._tree.spend.budget), self._guards(), above
        )
        self._letters_posted = 0
        self._poll, self._nap = _SHORTEST_POLL, trio.CancelScope()
        self._awaiting_rest = trio.CancelScope()
        self._lending = trio.CancelScope()
        self._asked: Wanted | None = None

    def _guards(self) -> tuple[str, ...]:
        return guards_of(self._ancestors, self._spec.source.agent)

    def forward_mail(self) -> None:
        if self.has_mail:
            self._awaiting_rest.cancel()

    async def run(self, items: tuple[Item, ...]) -> ChildEnd:
        job, ties = self._job, self._ties
        job.post(Spawned(self._key))
        if self._key not in job.seat.ledger.placed:
            job.post(Placed(self._key))
        await confirm(job.seat.mailbox)
        ties.adopt(self._origin.route)
        mirror = self._mirror = Mirror(job, self._spec, self._origin, self._id)
        self._counted = mirror.usage
        ended, is_at_rest = Ended("cancelled", 0), False
        try:
            with ties.waiting():
                ended = await self._wait_for_ending(items)
            is_at_rest = True
            return ChildEnd(ended, mirror.ledger)
        except Exception as error:
            ended, is_at_rest = Ended("failed", 0, getattr(error, "kind", type(error).__name__)), True
            raise
        finally:
            if not is_at_rest and (job.cancellation or not ties.spares_children):
                await self._stop()
                is_at_rest = True
            self._repay()
            if is_at_rest and job.seat.ledger.placed.get(self._key, Placed(self._key)).allowance:
                job.post(Placed(self._key))
            mirror.close(ended.status, ended.reason)
            job.post(Joined(self._key, mirror.usage))

    async def _wait_for_ending(self, items: tuple[Item, ...]) -> Ended:
        try:
            outcome = await self._follow(items)
            await self._catch_up()
        except (FleetError, StoreError) as error:
            # No one call is to blame. This one stays open, for a resume once the fault is mended.
            self._tree.fail(error)
            await trio.sleep_forever()
        if isinstance(outcome, RunFailed) and outcome.kind != "StaleApproval":
            raise outcome
        ended = ending_of(self._id, self._mirror.ledger, was_cancelled=outcome is True)
        if ended.status == "cancelled":
            raise ToolError("The subagent was cancelled from outside.")
        return ended

    async def _follow(self, items: tuple[Item, ...]) -> bool | RunFailed:
        """Wait until the child rests with all its mail read. True if someone else cancelled it."""
        link, queue = self._fleet._link, self._terms.queue
        prompt = [Input(items, Opening(key="prompt").input_key)]
        async with self._fleet._enrolled(
            self._id, self._terms, {}, self._tree.id, create=not self._mirror.position
        ):
            await self._post(prompt)
        async with open_background() as nursery:
            nursery.start_soon(self._poll_journal, nursery)
            while True:
                self._awaiting_rest = trio.CancelScope()
                if mail := self.take_mail():
                    await confirm(
                        self._job.seat.mailbox
                    )  # The child must not act on what a crash could undo.
                    await self._post(mail)
                await link.wake(queue, self._id)
                try:
                    with self._awaiting_rest:
                        return await link.wait(queue, self._id)
                except RunFailed as failure:
                    return failure

    async def _poll_journal(self, nursery: trio.Nursery) -> None:
        while True:
            self._nap = trio.move_on_at(_next_multiple(self._poll))
            with self._nap:
                await trio.sleep_forever()
            self._poll = min(2 * self._poll, _LONGEST_POLL)
            if await self._catch_up():
                self._poll = _SHORTEST_POLL
            if self._spec.hooks and not set(self._guards()) <= set(self._terms.guards or ()):
                raise FleetError(
                    f"a hook was added while {self._id!r} runs on a worker, which it cannot guard"
                )
            if (wanted := self._mirror.ledger.wanted) is not self._asked:
                self._lending.cancel()
                self._asked, self._lending = wanted, trio.CancelScope()
                if wanted:
                    nursery.start_soon(self._grant, wanted, self._lending)

    async def _catch_up(self) -> bool:
        if log := await self._fleet._tails.read(self._id, self._mirror.position):
            self._mirror.copy(log)
        return bool(log)

    async def _grant(self, wanted: Wanted, scope: trio.CancelScope) -> None:
        with scope:
            placed = self._job.seat.ledger.placed[self._key]
            if placed.wanted == wanted.id and placed.allowance:  # An earlier runner may have sent it.
                return await self._post([Allowed(wanted.id, placed.allowance)])
            self._repay()
            try:
                loan = await self._ties.spend.lend(self._id, wanted.need)
            except Exhausted as exhausted:
                return await self._post([Allowed(wanted.id, spent=exhausted.limit)])
            self._job.post(Placed(self._key, wanted.id, loan))
            await confirm(self._job.seat.mailbox)
            await self._post([Allowed(wanted.id, loan)])

    def _repay(self) -> None:
        usage = self._mirror.usage
        self._ties.spend.repay(self._id, usage - self._counted)
        self._counted = usage

    async def _post(self, entries: Sequence[LetterEntry]) -> None:
        mirror, store = self._mirror, self._fleet._store
        news = [
            Answered(mirror.addressed(entry.answer)) if isinstance(entry, Answered) else entry
            for entry in entries
            if is_news(entry, mirror.ledger)
        ]
        while news:
            with contextlib.suppress(Busy):
                number, self._letters_posted = self._letters_posted, self._letters_posted + 1
                await store.post(self._id, number, Letter(tuple(news)).write())
                # However long the child has been quiet, it is about to write.
                self._poll, self._nap.deadline = _SHORTEST_POLL, _next_multiple(_SHORTEST_POLL)
                return
            stored = await store.read(self._id, first_record=mirror.position)
            self._letters_posted = stored.taken + len(stored.letters)

    async def _stop(self) -> None:
        """Cancel the child, and keep what it had done by then."""
        await self._ties.stop(self._origin.route)
        patience = self._job.seat.spec.limits.callback_timeout
        with trio.move_on_after(patience, shield=True), contextlib.suppress(StoreError):
            await self._catch_up()


def _next_multiple(seconds: float) -> float:
    return (math.floor(trio.current_time() / seconds) + 1) * seconds


def _agents_down_to(seat: Seat) -> Ancestors:
    above = _agents_down_to(seat.parent.seat) if seat.parent else ()
    return [*above, (seat.spec.name, seat.spec.source.agent)]
