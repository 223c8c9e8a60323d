"""Agents as tools."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Generic, ParamSpec, Unpack, overload

import trio
from attrs import frozen
from typing_extensions import TypeVar

from .agent import Agent
from .inputs import Input
from .protocol.errors import ToolError, UsageError
from .result import Result
from .tools import Tool
from .tools.options import ToolOptions
from .user_code import settled

P = ParamSpec("P")
OutputT = TypeVar("OutputT", default=str)
Mapper = Callable[[Result[Any]], Any]


@frozen
class Assignment(Generic[OutputT]):
    """A child to run, and its input."""

    agent: Agent[OutputT]
    input: Input


Assigner = Callable[P, Assignment[Any] | Awaitable[Assignment[Any]]]


@overload
def subagent(assign: Assigner[P], /) -> Tool[P, Any]: ...
@overload
def subagent(
    *, result: Mapper | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Assigner[P]], Tool[P, Any]]: ...
def subagent(assign: Any = None, /, *, result: Mapper | None = None, **options: Any) -> Any:
    """Make a subagent tool from a function of typed arguments that returns an `Assignment`.

    The function is called again whenever the child is resumed, so it should only build the child.

    Args:
        result: Maps the child's `Result` to the tool's. By default that is its `output`.
        options: Those of `@tool`.
    """
    if assign is None:
        return functools.partial(subagent, result=result, **options)
    if "remote" in options:
        raise UsageError("workers know agents by name, so only `agent.as_tool(remote=True)` can be remote")
    return _subagent_tool(assign, result, options, is_remote=False)


def _subagent_tool(
    assign: Assigner[P], result: Mapper | None, options: dict[str, Any], *, is_remote: bool
) -> Tool[..., Any]:
    if options.setdefault("lifecycle", "background") not in ("background", "sync"):
        raise UsageError('a subagent\'s lifecycle is "background" or "sync"')
    if options.get("exclusive"):
        raise UsageError(
            "a subagent runs outside its round's line, so cannot be exclusive: use max_concurrency"
        )

    async def body(*positional: Any, **named: Any) -> Any:
        return await settled(assign(*positional, **named))

    functools.update_wrapper(body, assign)
    body.__signature__ = inspect.signature(assign).replace(return_annotation=Any)  # type: ignore[attr-defined]
    made = Tool.from_function(body, **options)
    assign_from = made.spec.body

    @trio.lowlevel.enable_ki_protection
    async def run_child(arguments: Any, job: Any) -> Any:
        assignment = await assign_from(arguments, job)
        child = await job.seat.tree.host.run_subagent(
            job, assignment.agent, assignment.input, is_remote=is_remote
        )
        return await settled((result or _output_of)(child))

    return made.with_spec(body=run_child, is_subagent=True)


def _output_of(child: Result[Any]) -> Any:
    if child._has_answer():
        return child.output
    said = f" Its last words: {child.text}" if child.text else ""
    raise ToolError(f"The subagent stopped before it finished ({child.reason}).{said}")


def prompted(
    agent: Agent[Any], result: Mapper | None, options: dict[str, Any], *, is_remote: bool
) -> Tool[..., Any]:
    def assign(prompt: str) -> Assignment[Any]:
        """
        Args:
            prompt: The whole task. The agent sees nothing else of this conversation.
        """
        return Assignment(agent, prompt)

    described = {
        "name": agent.name,
        "description": agent.description or f"Give the agent {agent.name} a task.",
    }
    made = _subagent_tool(assign, result, described | options, is_remote=is_remote)
    return made if is_remote else made.with_spec(child=agent)
