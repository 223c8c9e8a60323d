"""One loop's place in its tree: its agent, its journal and its addresses."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import trio

from ..protocol import routes
from ..protocol.entries import Entry
from ..protocol.events import Event, Origin
from ..protocol.folding import fold
from ..protocol.hooks import Ruling
from ..protocol.ledger import Ledger
from ..protocol.spec import AgentSpec, Plan
from .mailbox import Mailbox, Message
from .tree import Tree

if TYPE_CHECKING:
    from .job import Job
    from .tasks import Tasks

ROOT = Origin()


class Seat:
    """Shared by a loop and the tasks under it. They all read it; only the loop and its turn `record`."""

    __slots__ = (
        "_entries",
        "ledger",
        "mailbox",
        "memo",
        "nursery",
        "origin",
        "parent",
        "plan",
        "session",
        "spec",
        "state",
        "tasks",
        "tree",
    )

    def __init__(
        self,
        tree: Tree,
        spec: AgentSpec,
        origin: Origin = ROOT,
        parent: Job | None = None,
        ledger: Ledger | None = None,
    ) -> None:
        self.tree = tree
        self.spec = spec
        self.origin = origin
        self.parent = parent
        self.session = routes.identify(tree.id, origin.route)
        self._entries = tree.journals.setdefault(origin.route, [])
        self.ledger = ledger or fold(self._entries, tree.id, origin.route)
        self.mailbox: Mailbox[Message] = Mailbox()
        self.memo: dict[Any, Any] = {}
        self.nursery: trio.Nursery  # The loop's, while it runs.
        self.plan: Plan | None = None
        self.tasks: Tasks | None = None
        # Ahead of the ledger's copy by whatever is in the mailbox, so that a change shows at once.
        self.state = dict(self.ledger.state)

    @property
    def context(self) -> Any:
        return self.tree.context

    def record(self, entry: Entry) -> None:
        position = self.ledger.position
        self.ledger.apply(entry)
        self._entries.append(entry)
        if self.tree.writer:
            self.tree.writer.write(self.origin.route, position, entry)

    def publish(self, *events: Event) -> None:
        if self.tree.events:
            self.tree.events.publish(self.origin, events)

    def detach(self, work: Callable[[], Awaitable[object]], timeout: float) -> None:
        self.tree.detach(work, timeout)

    async def hook(self, payload: object) -> Ruling:
        """Run the payload's handlers. Where it matters, test `spec.hooks` before building one."""
        chain = self.spec.hooks.get(type(payload))
        return await chain(payload, self) if chain else Ruling(payload)

    async def make_plan(self) -> Plan:
        plan = self.spec.plan
        self.plan = plan if isinstance(plan, Plan) else await plan(self)
        return self.plan
