"""Compiles an `Agent` into the spec that actors know."""

from __future__ import annotations

import copy
import functools
from typing import TYPE_CHECKING, Any

from attrs import frozen

from . import repair
from .agent import Agent
from .guard import Guarding
from .hooks.lineage import Lineage
from .output import OutputType
from .planner import Planner
from .protocol import notices
from .protocol.detection import Watch
from .protocol.jsontext import JsonObject
from .protocol.model import Model
from .protocol.spec import AgentSpec, Place
from .stop import step_count_is
from .tools import Context
from .user_code import consult, settled

if TYPE_CHECKING:
    from .actors.job import Job
    from .providers import Provider

DEFAULT_ROUNDS = 500


@frozen
class Source:
    """What a spec was compiled from."""

    agent: Agent[Any]
    provider: Provider
    hooks: Lineage | None


class Blueprint:
    """The part of a spec that is the same in every tree, worked out once for each agent."""

    def __init__(self, agent: Agent[Any]) -> None:
        self._agent = agent
        self._output = None if agent.output is str else OutputType(agent.output)
        self._guarding = Guarding(agent.loop_guard) if agent.loop_guard else None
        self.planner = Planner(agent, self._output.format if self._output else None, self._guarding)
        self._plan = self.planner.fixed_plan() or self.planner.plan
        self._conditions = agent.stop_when or (step_count_is(DEFAULT_ROUNDS),)

    def compile(self, provider: Provider, model: Model, parent: AgentSpec | None) -> AgentSpec:
        agent = self._agent
        approvals = parent.approvals if parent else ()
        above = parent.source.hooks if parent else None
        # An agent cannot waive an approval that one above it asks for.
        hooks = Lineage(agent.hooks, above, may_allow=not approvals) if agent.hooks or above else None
        final_turn = notices.FINAL_TURN if agent.final_turn is True else agent.final_turn
        return AgentSpec(
            name=agent.name,
            model=model,
            plan=self._plan,
            tools=self.planner.specs,
            stop=self._stop,
            fallback=agent.fallback,
            limits=agent.limits,
            tasks=agent.tasks,
            final_turn=None if final_turn is False else final_turn,
            allow_empty=agent.allow_empty,
            parse_output=self._output.parse if self._output else None,
            adjust=self.planner.adjust if self.planner.adjusters else None,
            approvals=(*approvals, self._needs_approval) if agent.require_approval else approvals,
            hooks=hooks or {},
            repair=functools.partial(repair.attempt, agent.repair) if agent.repair else None,
            watch=self._watch if agent.loop_detection else None,
            escalation=agent.loop_detection.escalation if agent.loop_detection else None,
            compactor=agent.compaction,
            source=Source(agent, provider, hooks),
        )

    async def _stop(self, place: Place) -> str | None:
        for condition in self._conditions:
            if await consult("a stop condition", condition, place.ledger.steps):
                name: str = getattr(condition, "__name__", "")
                return name if name.isidentifier() else "stop_condition"
        return self._guarding.stop_reason(place) if self._guarding else None

    def _watch(self) -> Watch:
        assert self._agent.loop_detection
        return self._agent.loop_detection.watch(self.planner.loop_keys)

    async def _needs_approval(self, arguments: JsonObject, job: Job) -> object:
        rule = self._agent.require_approval
        if isinstance(rule, bool):
            return rule
        return await settled(rule(job.tool.definition.name, copy.deepcopy(arguments), Context(job)))
