"""Runs a tool with no loop around it, for tests and scripts."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from typing import Any, NoReturn

import trio

from ..actors.job import Job
from ..actors.seat import Seat
from ..actors.spend import Spend
from ..actors.tree import Tree
from ..protocol import jsontext
from ..protocol.calls import CallState
from ..protocol.errors import UsageError
from ..protocol.items import Call
from ..protocol.jsontext import JsonObject
from ..protocol.model import Settings
from ..protocol.spec import AgentSpec, Deferral, Plan, ToolSpec
from ..protocol.usage import Budget
from ..shapes import check


class _NoEngine:
    def __init__(self) -> None:
        self.threads = trio.CapacityLimiter(1)

    def run_nested(self, *_: object) -> NoReturn:
        raise UsageError("ctx.run needs an engine: run this tool through an agent")


class _LoneJob(Job):
    on_progress: Callable[[Any], object] | None = None

    def progress(self, value: Any) -> None:
        if self.on_progress:
            self.on_progress(value)


async def invoke(
    tool: ToolSpec, given: JsonObject, context: object, on_progress: Callable[[Any], object] | None
) -> Any:
    name = tool.definition.name
    if tool.lifecycle == "manual" or tool.is_subagent:
        raise UsageError(f"{name} has no body that can run outside a loop")
    plan = Plan(Settings(""), {name: tool})
    unused: Any = None  # No loop runs, so no model or stop condition is ever asked.
    agent = AgentSpec(name=name, model=unused, plan=plan, tools=plan.tools, stop=unused)
    tree = Tree(
        id=uuid.uuid4().hex,
        journals={},
        spend=Spend(Budget()),
        now=time.time,
        check=check,
        context=context,
        host=_NoEngine(),
    )
    job = _LoneJob(Seat(tree, agent), plan, CallState("0", Call("direct", name, jsontext.dumps(given))))
    job.tool, job.given, job.arguments, job.on_progress = tool, given, tool.decode(given), on_progress
    if tool.validate:
        await tool.validate(job.arguments, job)
    value = await tool.body(job.arguments, job)
    if not (type(value) is Deferral or (value is None and tool.lifecycle == "human")):
        tool.render(value)
    return value
