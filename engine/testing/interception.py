"""Rewrites each agent for a simulated world: its model and bodies are replaced, and its guards watched."""

from __future__ import annotations

import copy
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

import trio
from attrs import evolve

from ..actors.gate import Waits
from ..actors.job import Job
from ..guard import GuardedBody, LoopGuard
from ..protocol import hooks
from ..protocol.hooks import Ruling
from ..protocol.items import text_of
from ..protocol.jsontext import JsonObject
from ..protocol.spec import AgentSpec, Deferral, Plan, ToolSpec
from .scenario import Invoke
from .simulated_model import SimulatedModel
from .trace import CallRecord, GuardRecord
from .world import World

Guard = Callable[[Any, Job], Awaitable[object]]
Chain = Callable[[Any, Any], Awaitable[Ruling]]


class InjectedFailure(Exception):
    """What a tool raises when its scenario says that it fails."""


class Interceptor:
    def __init__(self, world: World) -> None:
        self._world = world
        self._tools: dict[ToolSpec, ToolSpec] = {}
        self._plans: dict[Plan, Plan] = {}
        self._guards: set[int] = set()
        self.model = SimulatedModel(world)

    def __call__(self, spec: AgentSpec) -> AgentSpec:
        guard = spec.source.agent.loop_guard
        if isinstance(guard, LoopGuard) and id(guard) not in self._guards:
            # One that all runs share would be spent after the first few examples.
            self._guards.add(id(guard))
            guard.reset()

        async def plan(seat: Any) -> Plan:
            self.model.seats[seat.session], self._world.tree = seat, seat.tree
            self.model.is_fixed[seat.session] = isinstance(spec.plan, Plan)
            made = spec.plan if isinstance(spec.plan, Plan) else await spec.plan(seat)
            if made not in self._plans:
                self._plans[made] = evolve(made, tools=self._replaced(made.tools))
            return self._plans[made]

        return evolve(
            spec,
            model=self.model,
            plan=plan,
            tools=self._replaced(spec.tools),
            approvals=tuple(self._watched(f"rule {n}", rule) for n, rule in enumerate(spec.approvals)),
            hooks={kind: self._watched_chain(chain) for kind, chain in spec.hooks.items()},
        )

    def _replaced(self, tools: Mapping[str, ToolSpec]) -> dict[str, ToolSpec]:
        for tool in tools.values():
            if tool not in self._tools:
                self._tools[tool] = self._stand_in(tool)
        return {name: self._tools[tool] for name, tool in tools.items()}

    def _stand_in(self, tool: ToolSpec) -> ToolSpec:
        if isinstance(tool.body, GuardedBody):
            return tool.body.guarding.around(self._stand_in(tool.body.tool))
        return evolve(
            tool,
            body=self._body(tool),
            validate=tool.validate and self._watched("validate", tool.validate),
            approval=self._watched("approval", tool.approval) if callable(tool.approval) else tool.approval,
        )

    # Bodies.

    def _body(self, tool: ToolSpec) -> Callable[[Any, Job], Awaitable[Any]]:
        world = self._world

        async def body(arguments: Any, job: Job) -> Any:
            if world.has_crashed:
                await trio.sleep_forever()
            record, invoke = self._record(tool, arguments, job)
            world.note(record, "starts", path=record.path)
            try:
                with world.during(record):
                    record.result = await self._act_out(record, invoke, arguments, job)
            except BaseException as error:
                what = "pauses" if isinstance(error, Waits) else "is cancelled"
                world.note(record, *(("raises", error) if record.error else (what,)), path=record.path)
                raise
            world.note(record, "returns", [record.result], path=record.path)
            return record.result

        return body

    async def _act_out(self, record: CallRecord, invoke: Invoke, arguments: Any, job: Job) -> Any:
        tool = record.spec
        if invoke.seconds:
            await trio.sleep(invoke.seconds)
        if invoke.fails:
            raise InjectedFailure
        if self._world.runs_for_real(tool):
            record.is_real = True
            return await tool.body(arguments, job)
        if tool.lifecycle in ("human", "deferred"):
            return Deferral() if tool.lifecycle == "deferred" else None
        return await tool.receive(invoke.returns, arguments, job) if tool.receive else invoke.returns

    def _record(self, tool: ToolSpec, arguments: Any, job: Job) -> tuple[CallRecord, Invoke]:
        trace, seat = self._world.trace, job.seat
        request, invoke = self._world.behind(seat.origin.route, job.state.key)
        assert request.response
        expected = tool.decode(job.given)
        record = CallRecord(
            path=seat.origin.path,
            route=seat.origin.route,
            agent=seat.spec,
            run=trace.runs[-1],
            started=self._world.now(),
            tool=tool.definition.name,
            arguments=_in_full(job, job.given),
            key=job.state.key,
            call=request.response.calls[int(job.state.key.partition(".")[2])],
            spec=tool,
            request=request,
            # Values of a type with no equality cannot be compared.
            is_faithful=arguments == expected or expected != tool.decode(job.given),
            durable=len(trace.stored or ()),
        )
        trace.bodies.append(record)
        return record, invoke

    # Guards.

    def _watched(self, name: str, guard: Guard) -> Guard:
        async def watched(arguments: Any, job: Job) -> object:
            given = _in_full(job, job.given)
            verdict: Literal["pass", "ask", "deny"] = "deny"
            try:
                answer = await guard(arguments, job)
                verdict = "ask" if answer and name != "validate" else "pass"
                return answer
            finally:
                route, now = job.seat.origin.route, self._world.now()
                self._world.trace.guards.append(GuardRecord(route, job.state.key, name, given, verdict, now))

        return watched

    def _watched_chain(self, chain: Chain) -> Chain:
        async def watched(payload: Any, seat: Any) -> Ruling:
            ruling = await chain(payload, seat)
            if isinstance(payload, hooks.PreToolUse | hooks.PermissionRequest):
                verdict: Literal["pass", "allow", "deny"] = "pass" if ruling.blocked is None else "deny"
                if verdict == "pass" and isinstance(payload, hooks.PermissionRequest) and ruling.results:
                    verdict = "allow" if all(it.decision == "allow" for it in ruling.results) else "pass"
                given, name = copy.deepcopy(ruling.payload.tool_input), type(payload).__name__
                record = GuardRecord(seat.origin.route, payload.key, name, given, verdict, self._world.now())
                self._world.trace.guards.append(record)
            elif isinstance(payload, hooks.UserPromptSubmit) and ruling.mutated:
                for delivery in self._world.trace.deliveries:
                    if delivery.text == payload.prompt:
                        delivery.text = text_of(ruling.payload.prompt)
            return ruling

        return watched


def _in_full(job: Job, given: JsonObject) -> JsonObject:
    return copy.deepcopy(job.tool.in_full(given))
