"""A remote subagent's journals, copied into its parent's tree where a local one's would be.

So all that reads a tree works unchanged: task views, accounts after a crash, `terzetto show`. The
copy also says how far the parent had read, for whichever process takes the parent up next.
"""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from ..actors.job import Job
from ..actors.seat import Seat
from ..protocol import entries as e
from ..protocol import records, routes
from ..protocol.errors import InvalidJournal, StaleApproval
from ..protocol.events import Origin
from ..protocol.folding import total_usage
from ..protocol.ledger import Ledger
from ..protocol.pending import Answer
from ..protocol.spec import AgentSpec
from ..protocol.store import Record
from ..protocol.usage import Usage
from .narrator import Narrator


class Mirror:
    """In its own conversation the subagent is the root, so routes and ids are translated both ways.

    Attributes:
        position: How many of its records have been copied.
    """

    def __init__(self, job: Job, spec: AgentSpec, origin: Origin, id: str) -> None:
        self._job = job
        self._tree = job.seat.tree
        self._id = id
        self._route = origin.route
        self._top = Narrator(Seat(self._tree, spec, origin, job), None)
        self._narrators = {origin.route: self._top}
        self.position = self._count(self._top)
        self._top.start(spec.name)

    def _count(self, narrator: Narrator) -> int:
        ledger = narrator.seat.ledger
        below = [routes.join(ledger.route, key) for key in {*ledger.children, *ledger.unjoined}]
        return ledger.position + sum(self._count(self._narrator(route)) for route in below)

    def _narrator(self, route: str) -> Narrator:
        if route not in self._narrators:
            seat = Seat(self._tree, self._top.seat.spec, Origin((), route), self._job)
            self._narrators[route] = Narrator(seat, self._narrator(route.rpartition("-")[0]))
        return self._narrators[route]

    @property
    def ledger(self) -> Ledger:
        return self._top.seat.ledger

    @property
    def usage(self) -> Usage:
        """That of the whole subtree, with the subagents that are still running."""
        if self.ledger.unjoined:
            return total_usage(self._tree.id, self._tree.journals, self._route)
        return self.ledger.usage

    def copy(self, log: Sequence[Record]) -> None:
        entries = records.read(log, self._id)
        for (route, _), entry in zip(log, entries, strict=True):
            entry = self._localised(entry)
            try:
                self._narrator(routes.join(self._route, route) if route else self._route).record(entry)
            except (LookupError, AssertionError) as error:
                where = f"record {self.position} of {self._id!r}"
                raise InvalidJournal(f"{where} does not follow from those before it") from error
            self.position += 1
            if isinstance(entry, e.Reopened) and not route:
                self._tree.stale_approval = StaleApproval(
                    f"the worker cannot act on the answer to {entry.id!r}", entry.id
                )
                self._job.post(entry)
        self._report_pendings()

    def _report_pendings(self) -> None:
        job, awaited = self._job, self.ledger.awaited
        for id, pending in awaited.items():
            if id not in job.seat.ledger.pendings:
                job.post(e.Paused(pending))
        if over := self.ledger.pendings.keys() - awaited.keys() - job.seat.ledger.answers.keys():
            job.post(e.Withdrawn(tuple(sorted(over))))

    def close(self, status: e.Status, reason: str | None) -> None:
        for narrator in reversed(self._narrators.values()):
            narrator.end(*(status, reason) if narrator is self._top else ("cancelled", None))

    def _localised(self, entry: e.Entry) -> e.Entry:
        match entry:
            case e.Paused(pending):
                return e.Paused(evolve(pending, id=self._local_id(pending.id)))
            case e.Answered(answer):
                return e.Answered(evolve(answer, id=self._local_id(answer.id)))
            case e.Reopened(id):
                return e.Reopened(self._local_id(id))
            case e.Withdrawn(ids):
                return e.Withdrawn(tuple(map(self._local_id, ids)))
        return entry

    def _local_id(self, id: str) -> str:
        return routes.identify(self._tree.id, routes.join(self._route, id.rpartition(":")[2]))

    def addressed(self, answer: Answer) -> Answer:
        """The answer, under the id that its pending has in the subagent's own conversation."""
        below = answer.id.rpartition(":")[2].removeprefix(f"{self._route}-")
        return evolve(answer, id=routes.identify(self._id, below))
