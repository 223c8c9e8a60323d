"""A tree of agents and calls, built from a run's events or from a stored conversation.

A subagent's route is its parent's route and its call's key, so a call and the agent that it starts
are one node.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from ..conversation import Conversation
from ..protocol import entries, jsontext, routes
from ..protocol import events as ev
from ..protocol.items import Call, text_of
from ..protocol.ledger import Ledger
from ..protocol.pending import Pending
from ..protocol.usage import NO_USAGE, Tally, Usage
from .text import briefly, counted, one_line, spent

_STATES = {"complete": "done", "completed": "done", "paused": "waiting", "timed_out": "timed out"}


class Node:
    """A call, an agent, or both.

    Attributes:
        children: By state, so that a few of thousands can be picked without looking at the rest.
        size: The nodes below it.
        unstarted: Calls that its model has made, and that have no node yet.
        tally: What it and they have spent.
    """

    def __init__(self, parent: Node | None, key: str = "") -> None:
        self.parent = parent
        self.key = key
        self.unstarted = 0
        self.name = self.arguments = self.note = self.state = ""
        self.is_task = False
        self.children: defaultdict[str, dict[Node, None]] = defaultdict(dict)
        self.size: int = 0
        self.tally = Tally()
        self.become("queued")
        for ancestor in self.ancestors():
            ancestor.size += 1

    def ancestors(self) -> Iterator[Node]:
        node = self
        while node.parent:
            yield (node := node.parent)

    def become(self, status: str, note: str = "") -> None:
        state = _STATES.get(status, status)
        if self.parent and state != self.state:
            self.parent.children[self.state].pop(self, None)
            self.parent.children[state][self] = None
        self.state, self.note = state, one_line(note) if note else ""

    def charge(self, usage: Usage) -> None:
        for node in (self, *self.ancestors()):
            node.tally.add(usage)

    @property
    def label(self) -> str:
        return f"{self.name} {briefly(self.arguments or '{}')}".strip()

    @property
    def verdict(self) -> str:
        joint = ": " if self.note and self.state != "waiting" else " "
        return f"{self.state}{joint}{self.note}".strip()


class Outline:
    def __init__(self, name: str = "") -> None:
        self.root = Node(None)
        self.root.name = one_line(name)
        self.agents = {""}
        self.calls = 0
        self._nodes = {"": self.root}

    @property
    def totals(self) -> str:
        parts = (
            counted(len(self.agents), "agent"),
            counted(self.calls, "call"),
            spent(self.root.tally.usage()),
        )
        return ", ".join(filter(None, parts))

    def take(self, event: ev.Event) -> Node | None:
        """Bring the tree up to date. Returns the node whose call has just ended, if there is one."""
        match event:
            case ev.RunStarted():
                self._agent(event.route, event.agent).become("running")
            case ev.RunEnded():
                self._at(event.route).become(event.status, event.reason or "")
                self._at(event.route).unstarted = 0
            case ev.Throttled():
                wait = f", {event.seconds:.0f} s" if event.seconds else ""
                self._at(event.route).become("running", f"held back: {event.reason}{wait}")
            case ev.RequestStarted():
                self._at(event.route).become("running")
            case ev.RequestEnded() if event.response:
                self._at(event.route).unstarted += len(event.response.calls)
                self._at(event.route).charge(event.response.usage or NO_USAGE)
            case ev.CallStarted():
                self._call(event.route, event.key, event.call).become("running")
            case ev.CallProgress() if isinstance(event.value, str):
                self._call(event.route, event.key, event.call).note = one_line(event.value)
            case ev.CallEnded():
                self._call(event.route, event.key, event.call).become(event.status)
            case ev.TaskStarted():
                self._call(event.route, event.key, event.call).is_task = True
            case ev.TaskSettled():
                node = self._call(event.route, event.key, event.call)
                node.become(event.status)
                return node
            case ev.CallOutput() if not (node := self._call(event.route, event.key, event.call)).is_task:
                if not event.output.is_error:
                    node.become("done")
                else:
                    never_ran = node.state in ("queued", "waiting")
                    state = "refused" if never_ran else "failed" if node.state == "done" else node.state
                    node.become(state, _complaint(text_of(event.output.content)))
                return node
            case ev.PendingOpened():
                self._await(event.pending)
        return None

    @classmethod
    def of(cls, conversation: Conversation) -> Outline:
        outline = cls()
        # A parent's journal goes first, as it has the calls that the children's hang from.
        for route in sorted(conversation.journals, key=len):
            outline._take_journal(route, conversation.journals[route])
        for pending in conversation.pending:
            outline._await(pending)
        return outline

    def _take_journal(self, route: str, journal: list[entries.Entry]) -> None:
        agent, ledger = self._at(route), Ledger(route)
        has_outcome = agent.state not in ("queued", "running")
        for entry in journal:
            ledger.apply(entry)
            match entry:
                case entries.Began():
                    self._agent(route, entry.agent)
                case entries.Responded():
                    for state in ledger.round.calls if ledger.round else ():
                        self._call(route, state.key, state.call)
                    if entry.response.usage:
                        agent.charge(entry.response.usage)
                case entries.Charged():
                    agent.charge(entry.usage)
                case entries.Started():
                    self._at(routes.join(route, entry.key)).become("running")
                case entries.Finished():
                    note = "" if entry.status == "completed" else _complaint(text_of(entry.content))
                    self._at(routes.join(route, entry.key)).become(entry.status, note)
        if not has_outcome:
            ended = ledger.ended
            agent.become(ended.status if ended else "running", (ended and ended.reason) or "")

    def _at(self, route: str) -> Node:
        if route not in self._nodes:
            above, _, key = route.rpartition("-")
            call = routes.call_of(key)
            self._nodes[route] = Node(self._at(above if call == key else routes.join(above, call)), key)
        return self._nodes[route]

    def _agent(self, route: str, name: str) -> Node:
        node = self._at(route)
        node.name = node.name or one_line(name)
        self.agents.add(route)
        return node

    def _call(self, route: str, key: str, call: Call) -> Node:
        return self._named(routes.join(route, key), call.name, call.arguments)

    def _named(self, route: str, tool: str, arguments: str) -> Node:
        node = self._at(route)
        if not node.arguments:
            node.name, node.arguments = one_line(tool), arguments or "{}"
            self.calls += 1
            if node.parent and node.parent.unstarted:
                node.parent.unstarted -= 1
        return node

    def _await(self, pending: Pending) -> None:
        owner = routes.owner_of(pending.id)
        route = routes.join(owner, routes.call_towards(owner, pending.id))
        awaited = "approval" if pending.kind == "approval" else "a result"
        self._named(route, pending.tool, jsontext.dumps(pending.arguments)).become(
            "waiting", f"for {awaited}"
        )


def _complaint(output: str) -> str:
    with suppress(ValueError):
        match jsontext.decode(output):
            case {"error": str(message)}:
                return message
    return output
