"""Works out what each request of an agent offers: its model, instructions, tools and parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .actors.task_tool import TASK_TOOL_SPEC
from .agent import Agent, Turn
from .guard import Guarding
from .inputs import to_items
from .narrowing import Narrowing
from .protocol import jsontext
from .protocol.detection import LoopKey
from .protocol.errors import UsageError
from .protocol.jsontext import JsonObject
from .protocol.model import Definition, Only, OutputFormat, ServerTool, Settings
from .protocol.spec import TASK_TOOL, Adjustment, Place, Plan, ToolSpec
from .protocol.steps import Step
from .shapes import to_json
from .tools import Tool
from .toolsets import ToolSet
from .user_code import consult

_ADJUSTABLE = (
    *("input", "model", "models", "instructions", "tool_choice"),
    *("temperature", "max_output_tokens", "top_p", "top_k"),
)


class Planner:
    def __init__(self, agent: Agent[Any], output: OutputFormat | None, guarding: Guarding | None) -> None:
        self._agent = agent
        self._output = output
        self._guarding = guarding
        self._narrowing = Narrowing(agent)
        self.loop_keys: dict[str, LoopKey] = {}  # Watches read it live, as a source's tools come and go.
        self._fields: dict[str, Any] = {
            "model": agent.model,
            "instructions": agent.instructions,
            "tool_choice": agent.tool_choice,
            **agent.params,
        }
        self._last: tuple[Sequence[object], JsonObject, Plan] | None = None
        self._has_sources = any(not isinstance(each, Tool | ServerTool | ToolSet) for each in agent.tools)
        self.tools = self._collect()
        self.specs = self._specs(self.tools)
        self.adjusters = [each for each in self.tools if isinstance(each, Tool) and each.next_turn_params]
        for each in self.adjusters:
            if unknown := set(each.next_turn_params or ()) - set(_ADJUSTABLE):
                raise UsageError(f"{each.name} cannot adjust {sorted(unknown)}; it can adjust {_ADJUSTABLE}")
        if isinstance(choice := agent.tool_choice, Only) and not self._has_sources:
            known = {*self.specs, *(it.config.get("type") for it in self.tools if isinstance(it, ServerTool))}
            if unknown := set(choice.names) - known:
                raise UsageError(f"tool_choice names {sorted(unknown)}, which {agent.name} does not have")

    def fixed_plan(self) -> Plan | None:
        """The plan of every request, if nothing can change it."""
        if (
            self._has_sources
            or self.adjusters
            or self._narrowing.can_change
            or any(map(callable, self._fields.values()))
        ):
            return None
        return self._plan(self.tools, self._fields)

    async def plan(self, place: Place) -> Plan:
        tools = await consult("a source of tools", self._collect) if self._has_sources else self.tools
        plan = self._plan(tools, await self._values(place))
        return await self._narrowing.narrow(plan, place) if self._narrowing.can_change else plan

    async def _values(self, place: Place) -> dict[str, Any]:
        turn, values = Turn(place), self._fields | place.ledger.params
        for name, value in values.items():
            if callable(value):
                values[name] = await consult(f"the function for {name!r}", value, turn)
        if isinstance(choice := values["tool_choice"], dict):
            values["tool_choice"] = Only(**choice)
        return values

    def _collect(self) -> list[Tool[..., Any] | ServerTool]:
        tools: list[Tool[..., Any] | ServerTool] = []
        for each in self._agent.tools:
            tools += [each] if isinstance(each, Tool | ServerTool) else each.tools
        return self._narrowing.offered(tools)

    def _specs(self, tools: Sequence[Tool[..., Any] | ServerTool]) -> dict[str, ToolSpec]:
        specs: dict[str, ToolSpec] = {}
        for each in tools:
            if isinstance(each, Tool):
                if each.name in specs:
                    raise UsageError(f"{self._agent.name} has two tools named {each.name!r}: rename one")
                specs[each.name] = self._guarding.around(each.spec) if self._guarding else each.spec
                self.loop_keys[each.name] = self._loop_key(each)
        has_tasks = any(spec.lifecycle in ("background", "deferred") for spec in specs.values())
        if has_tasks and self._agent.tasks.checkins:
            specs.setdefault(TASK_TOOL, TASK_TOOL_SPEC)
            self.loop_keys[TASK_TOOL] = False
        return specs

    def _loop_key(self, tool: Tool[..., Any]) -> LoopKey:
        # The strict detector is blind to results, and the caller sees each manual call for itself.
        detection = self._agent.loop_detection
        is_exempt = detection and detection.is_strict and tool.spec.lifecycle == "manual"
        key: LoopKey = False if is_exempt else tool.loop_key
        return key

    def _plan(self, tools: Sequence[Tool[..., Any] | ServerTool], values: dict[str, Any]) -> Plan:
        # An unchanged plan is the same object, so that its encoding is reused.
        if self._last and self._last[:2] == (tools, values):
            return self._last[2]
        specs = self.specs if tools is self.tools else self._specs(tools)
        definitions: list[Definition] = [
            it if isinstance(it, ServerTool) else it.spec.definition for it in tools
        ]
        if specs.get(TASK_TOOL) is TASK_TOOL_SPEC:
            definitions.append(TASK_TOOL_SPEC.definition)
        params = {name: value for name, value in values.items() if value is not None}
        model, instructions = params.pop("model", None), params.pop("instructions", None)
        choice = params.pop("tool_choice", None)
        if not (model and isinstance(model, str)):
            raise UsageError(f"the model of {self._agent.name} must be a name, not {model!r}")
        if not isinstance(instructions, str | None):
            kind = type(instructions).__name__
            raise UsageError(f"the instructions of {self._agent.name} must be a string, not a {kind}")
        settings = Settings(
            model,
            instructions,
            tuple(definitions),
            choice if definitions else None,
            self._output,
            to_json(params),
        )
        self._last = (tools, values, Plan(settings, specs))
        return self._last[2]

    async def adjust(self, place: Place, step: Step) -> Adjustment | None:
        """Run the `next_turn_params` of the tools that succeeded in this round."""
        changes: dict[str, Any] = {}
        current: dict[str, Any] | None = None
        for each in self.adjusters:
            for result in step.results:
                if result.call.name != each.name or result.status not in ("completed", None):
                    continue
                if current is None:
                    current = await self._values(place) | {"input": list(place.ledger.window)}
                arguments = each.spec.in_full(jsontext.decode(result.call.arguments.strip() or "{}"))
                for name, function in (each.next_turn_params or {}).items():
                    what = f"next_turn_params[{name!r}] of {each.name}"
                    changes[name] = await consult(what, function, arguments, current | changes)
        if not changes:
            return None
        items = changes.pop("input", None)
        return Adjustment(to_json(changes), None if items is None else to_items(items)[0])
