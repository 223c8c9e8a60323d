"""Which of an agent's tools are active.

A tool that can never be active is left out of its requests. One that comes and goes stays in them,
since the tools are the start of what a prompt cache matches, and is switched off by the tool choice.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from attrs import evolve

from .agent import Agent, Turn
from .protocol.errors import CallbackError
from .protocol.model import Definition, ServerTool
from .protocol.spec import Place, Plan
from .toolsets import Member, ToolSet
from .user_code import consult


class Narrowing:
    def __init__(self, agent: Agent[Any]) -> None:
        self._active = agent.active_tools
        sets = [each for each in agent.tools if isinstance(each, ToolSet)]
        self._changing = [each for each in sets if each.can_change]
        self._never = {id for each in sets if not each.can_change for id in each.resolve().disabled}
        self._last: tuple[Plan, set[str], Plan] | None = None
        self.can_change = bool(self._changing) or callable(self._active)

    def offered(self, tools: Iterable[Member]) -> list[Member]:
        names = None if callable(self._active) else self._active
        return [
            each
            for each in tools
            if each.name not in self._never
            and (names is None or each.name in names or isinstance(each, ServerTool))
        ]

    async def narrow(self, plan: Plan, place: Place) -> Plan:
        off = await self._switched_off(plan, Turn(place))
        if not off:
            return plan
        if not (self._last and self._last[:2] == (plan, off)):
            self._last = (plan, off, _without(plan, off))
        return self._last[2]

    async def _switched_off(self, plan: Plan, turn: Turn) -> set[str]:
        off: set[str] = set()
        for each in self._changing:
            off.update((await consult("a rule of a ToolSet", each.resolve, turn)).disabled)
        if (
            callable(self._active)
            and (names := await consult("active_tools", self._active, turn)) is not None
        ):
            if not isinstance(names, Iterable):
                raise CallbackError(f"active_tools must give names or None, not {names!r}")
            own = {name for name, tool in plan.tools.items() if tool.source != "builtin"}
            off |= own.difference([names] if isinstance(names, str) else names)
        return off


def _without(plan: Plan, off: set[str]) -> Plan:
    settings = plan.settings
    allowed = _choice_names([each for each in settings.tools if each.name not in off])
    # A choice names a server tool by its type, so it cannot tell two of one type apart.
    twins = [each for each in settings.tools if each.name in off and _choice_names([each])[0] in allowed]
    if twins:
        settings = evolve(settings, tools=tuple(each for each in settings.tools if each not in twins))
    return Plan(settings, {name: tool for name, tool in plan.tools.items() if name not in off}, allowed)


def _choice_names(tools: Sequence[Definition]) -> tuple[str, ...]:
    return tuple(
        str(each.config.get("type")) if isinstance(each, ServerTool) else each.name for each in tools
    )
