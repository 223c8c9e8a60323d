"""Runs a child loop inside a call: a subagent, or a child that a body starts with `ctx.run`."""

from __future__ import annotations

from attrs import frozen

from ..protocol import jsontext, reasons, routes
from ..protocol.calls import Note
from ..protocol.entries import Answered, Ended, Input, Joined, Spawned, Suspended, Withdrawn
from ..protocol.errors import ChildPaused, InvalidJournal, ToolError
from ..protocol.events import Origin
from ..protocol.fingerprint import fingerprint
from ..protocol.items import Item, Message
from ..protocol.ledger import Ledger
from ..protocol.spec import AgentSpec
from ..protocol.usage import NO_USAGE
from .gate import Waits
from .job import Job
from .loop import Loop
from .mailbox import confirm
from .opening import Opening
from .seat import Seat
from .task_log import as_text


@frozen
class ChildEnd:
    ended: Ended
    ledger: Ledger


class Child:
    """One child across its pauses. `seen` is how much of its call's mail it has been given."""

    def __init__(self, job: Job, spec: AgentSpec, key: str) -> None:
        parent = job.seat.origin
        if len(parent.path) >= (depth := job.seat.tree.spend.budget.depth):
            raise ToolError(f"Subagents may nest at most {depth} deep. Do this work yourself.")
        self._job = job
        self._spec = spec
        self._key = key
        self._origin = Origin((*parent.path, spec.name), routes.join(parent.route, key))
        self._seat: Seat | None = None
        self.seen = 0
        job.children = job.children or {}
        job.children[key] = self

    async def run(self, items: tuple[Item, ...]) -> ChildEnd:
        job, tree = self._job, self._job.seat.tree
        # One that was stopped before it began has no journal to lose.
        has_worked = job.seat.ledger.children.get(self._key, NO_USAGE).requests > 0
        if has_worked and not tree.journals.get(self._origin.route):
            tree.fail(missing := InvalidJournal(f"the journal of subagent {self._origin.route} is missing"))
            raise missing
        job.post(Spawned(self._key))
        if tree.writer:
            await confirm(job.seat.mailbox)
        seat = self._seat = Seat(tree, self._spec, self._origin, job)
        self.forward_mail()
        try:
            ended = await Loop(seat).run(Opening(items, key="prompt"))
        finally:
            self._seat = None
            job.post(Joined(self._key, seat.ledger.usage))
        return ChildEnd(ended, seat.ledger)

    def _is_mine(self, mail: object) -> bool:
        if isinstance(mail, Note):
            return self._key == self._job.state.key
        seat = self._job.seat
        pending_id = getattr(mail, "id", "")
        # An answer that could not be acted on stays in the mail, but no longer stands.
        stands = seat.ledger.answers.get(pending_id) is mail
        return stands and routes.child_towards(seat.origin.route, pending_id) == self._key

    @property
    def has_mail(self) -> bool:
        return any(map(self._is_mine, (self._job.state.mail or [])[self.seen :]))

    def take_mail(self) -> list[Input | Answered]:
        """The child passes over what it has had before, so after a restart it is simply sent everything."""
        mail = self._job.state.mail or []
        unseen, self.seen = mail[self.seen :], len(mail)
        return [
            Input((Message("user", as_text(it.message)),), it.key) if isinstance(it, Note) else Answered(it)
            for it in filter(self._is_mine, unseen)
        ]

    def forward_mail(self) -> None:
        if self._seat and self._seat.mailbox.is_open:
            for entry in self.take_mail():
                self._seat.mailbox.post(entry)


async def run_subagent(job: Job, child: Child, items: tuple[Item, ...]) -> ChildEnd:
    """A subagent tool's body. If the child pauses or runs out of budget, it waits with no task or slot."""
    while True:
        end = await child.run(items)
        if not child.has_mail:
            break
    job.is_over, job.children = True, None
    unfunded = end.ended.reason if reasons.is_budget(end.ended.reason) else None
    if end.ended.status == "paused" or unfunded:
        job.is_suspended = True
        job.post(Suspended(job.state.key, len(job.state.mail or ()), unfunded))
        raise Waits
    return end


async def run_nested(job: Job, spec: AgentSpec, items: tuple[Item, ...]) -> ChildEnd:
    """A child under a live Python frame, which can wait for an answer but cannot be put away."""
    # Keyed by what it is asked, so that a `retry_safe` body finds its children again in any order.
    asked = fingerprint(jsontext.dumps(items), spec.name)[:12]
    job.nested_runs = job.nested_runs or {}
    job.nested_runs[asked] = job.nested_runs.get(asked, 0) + 1
    key = f"{job.state.key}_{asked}{job.nested_runs[asked]}"
    child = Child(job, spec, key)
    end = None
    try:
        async with job.nested_slot():
            end = await child.run(items)
        while end.ended.status == "paused":
            if not job.seat.tree.waits_for_answers:
                raise ChildPaused(
                    f"{spec.name} needs an answer from outside, which a child of ctx.run can wait for only "
                    'under on_pending="wait". Use as_tool() for a child that can pause.'
                )
            with job.off_the_clock():
                while not child.has_mail:
                    await job.wait_for_mail()
            async with job.nested_slot():
                end = await child.run(items)
        return end
    finally:
        assert job.children is not None
        del job.children[key]
        mine = [it for it in job.state.below or () if routes.child_towards(job.seat.origin.route, it) == key]
        if left := {*mine, *(end.ledger.awaited if end else ())}:
            job.post(Withdrawn(tuple(sorted(left))))
