"""What a worker must know to run a conversation. It is kept in the conversation's labels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import msgspec
from attrs import frozen

from ..agent import Agent
from ..hooks.chain import TOOL_GUARDS
from ..protocol.errors import FleetError, InvalidJournal
from ..protocol.hooks import PermissionRequest
from ..protocol.usage import Budget
from ..stores.labels import FLEET_TERMS

# The agents above a subagent, from the root down. A worker has None for one that it does not serve.
Ancestors: TypeAlias = Sequence[tuple[str, Agent[Any] | None]]


@frozen
class Above:
    """Where a remote subagent stands in its whole tree.

    Attributes:
        conversation: The root's id.
        agents: Their names, from the root down to the parent.
    """

    conversation: str
    route: str
    agents: tuple[str, ...]


@frozen
class Terms:
    """Names and numbers only.

    Attributes:
        budget: For a subagent, zero in each limit that it must ask its parent for.
        guards: Those that the sender relies on, or None if it gave only the agent's name.
    """

    agent: str
    queue: str
    budget: Budget
    guards: tuple[str, ...] | None
    above: Above | None = None

    def as_labels(self) -> dict[str, str]:
        return FLEET_TERMS.write(msgspec.to_builtins(self))

    @classmethod
    def read(cls, labels: Mapping[str, str]) -> Terms | None:
        found = FLEET_TERMS.read(labels)
        try:
            return msgspec.convert(found, cls) if found else None
        except msgspec.ValidationError as error:
            raise InvalidJournal(
                f"the labels {FLEET_TERMS.prefix}* of a conversation are damaged: {error}"
            ) from None

    def check_guards(self, ancestors: Ancestors, agent: Agent[Any]) -> None:
        """A worker may be stricter than the sender, but never more lenient."""
        if self.guards is None:
            return
        wanted, served = set(self.guards), set(guards_of(ancestors, agent))
        if missing := wanted - served:
            raise FleetError(
                f"the workers on {self.queue!r} would run {self.agent!r} without {_listed(missing)}: "
                "serve each of these agents, with the same hooks and rules"
            )
        if waivers := {each for each in served - wanted if each.startswith(f"the {_WAIVER} ")}:
            raise FleetError(
                f"the workers on {self.queue!r} would run {self.agent!r} with {_listed(waivers)}, "
                "which can waive approvals and which its sender lacks"
            )


_WAIVER = PermissionRequest.__name__


def guards_of(ancestors: Ancestors, agent: Agent[Any]) -> tuple[str, ...]:
    """Names the hooks and approval rules that hold for an agent. Code cannot travel, but names can."""
    guards = {guard for _, above in ancestors if above for guard in _handed_down(above)}
    guards.update(_handed_down(agent))
    for name, tool in agent._blueprint.planner.specs.items():
        if tool.approval:
            guards.add(f"the approval of {agent.name}'s tool {name}")
    return tuple(sorted(guards))


def _handed_down(agent: Agent[Any]) -> Iterator[str]:
    if rule := agent.require_approval:
        yield f"the approval rule {getattr(rule, '__qualname__', type(rule).__name__)} of {agent.name}"
    for hooks in agent.hooks:
        for hook, links in hooks.links.items():
            for link in links:
                if link.handler.subagents or hook in TOOL_GUARDS:
                    yield f"the {hook.__name__} handler {link.handler.name} of {agent.name}"


def _listed(guards: set[str]) -> str:
    return ", ".join(sorted(guards))
