"""`Agent`: a frozen description of a model, its tools and its rules."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, Unpack, cast, runtime_checkable

from attrs import field, frozen
from typing_extensions import TypeForm, TypeVar

from .compaction import Compaction
from .guard import LoopGuard
from .hooks import Hooks
from .hooks.registry import HandlerMap
from .protocol.detection import LoopDetection
from .protocol.errors import UsageError
from .protocol.items import Item
from .protocol.jsontext import Json, JsonObject
from .protocol.model import Only, ServerTool, ToolChoice
from .protocol.options import must_be
from .protocol.spec import Limits, Place, TaskPolicy
from .protocol.steps import Steps
from .repair import Repair
from .stop import StopCondition
from .tools import Context, Tool
from .tools.context import ContextT_co
from .tools.options import ToolOptions
from .toolsets import ToolSet

if TYPE_CHECKING:
    from .compiler import Blueprint
    from .providers import Provider
    from .result import Result

T = TypeVar("T")
OutputT = TypeVar("OutputT", default=str)


class Turn(Generic[ContextT_co]):
    """Where a run stands before a request. Get one from the argument of a dynamic parameter."""

    def __init__(self, place: Place) -> None:
        self._place = place

    @property
    def number(self) -> int:
        """0 for a run's first request, and n for the one after round n."""
        return len(self.steps)

    @property
    def steps(self) -> Steps:
        """The rounds that this run has finished."""
        return self._place.ledger.steps

    @property
    def items(self) -> list[Item]:
        """The history so far."""
        return self._place.ledger.transcript()

    @property
    def context(self) -> ContextT_co:
        """The caller's own object, as given to the run."""
        context: ContextT_co = self._place.context
        return context

    @property
    def shared(self) -> Mapping[str, Json]:
        """What tools have put in `ctx.shared`."""
        return MappingProxyType(self._place.ledger.state.get(None, {}))

    @property
    def path(self) -> tuple[str, ...]:
        """The names of the subagents that lead here."""
        return self._place.origin.path


Dynamic: TypeAlias = T | Callable[[Turn], T | Awaitable[T]]
ApprovalRule: TypeAlias = Callable[[str, JsonObject, Context[Any]], bool | Awaitable[bool]]


@runtime_checkable
class ToolSource(Protocol):
    """Tools that can change, such as an MCP server's. They are read again before each request."""

    @property
    def tools(self) -> Sequence[Tool[..., Any]]: ...


AnyTool: TypeAlias = "Tool[..., Any] | ServerTool | ToolSource | ToolSet"

_DEFAULT_DETECTION = LoopDetection()
# These have options of their own, or belong to the engine.
_NOT_PARAMS = {"model", "input", "messages", "instructions", "system", "tools", "tool_choice", "stream"}


def _tools(tools: Iterable[AnyTool] | ToolSet) -> tuple[AnyTool, ...]:
    tools = tuple(tools) if isinstance(tools, Iterable) and not isinstance(tools, ToolSet) else (tools,)
    for each in tools:
        if isinstance(each, Agent):
            raise UsageError(f"to use the agent {each.name!r} as a tool, pass its .as_tool()")
        if not isinstance(each, Tool | ServerTool | ToolSource):
            raise UsageError(f"{each!r} is not a tool: decorate the function with @tool")
    return tools


def _conditions(conditions: StopCondition | Iterable[StopCondition]) -> tuple[StopCondition, ...]:
    conditions = tuple(conditions) if isinstance(conditions, Iterable) else (conditions,)
    if not all(map(callable, conditions)):
        raise UsageError("stop_when takes functions of the steps so far, such as step_count_is(10)")
    return conditions


def _models(models: str | Iterable[str]) -> tuple[str, ...]:
    return (models,) if isinstance(models, str) else tuple(models)


def _active(names: Dynamic[Iterable[str] | None]) -> Dynamic[Iterable[str] | None]:
    if names is None or callable(names):
        return names
    names = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"active_tools takes the names of tools, or a function that gives them, not {names}")
    return frozenset(names)


def _hooks(hooks: Hooks | HandlerMap | Iterable[Hooks | HandlerMap]) -> tuple[Hooks, ...]:
    given = list(hooks) if isinstance(hooks, Iterable) and not isinstance(hooks, Mapping) else [hooks]
    if not all(isinstance(each, Hooks | Mapping) for each in given):
        raise UsageError(f"hooks takes Hooks or a dict such as {{PreToolUse: handler}}, not {hooks!r}")
    return tuple(dict.fromkeys(each if isinstance(each, Hooks) else Hooks(each) for each in given))


def _detection(detection: LoopDetection | bool | None) -> LoopDetection | None:
    if detection is not None and not isinstance(detection, LoopDetection | bool):
        raise UsageError(f"loop_detection takes a LoopDetection or False, not {detection!r}")
    return _DEFAULT_DETECTION if detection is True else detection or None


def _params(params: Mapping[str, Dynamic[Json]]) -> Mapping[str, Dynamic[Json]]:
    if taken := _NOT_PARAMS & params.keys():
        raise UsageError(f"params cannot set {', '.join(sorted(taken))}: use the Agent's own options")
    return MappingProxyType(dict(params))


def _is_text(value: object) -> bool:
    return callable(value) or (isinstance(value, str) and bool(value))


def _is_choice(value: object) -> bool:
    return callable(value) or isinstance(value, Only) or value in ("auto", "none", "required")


def _is_a(*kinds: type) -> Any:
    return must_be(
        " or ".join(f"a {kind.__name__}" for kind in kinds), lambda value: isinstance(value, kinds)
    )


@frozen(eq=False, repr=False)
class Agent(Generic[OutputT]):
    """A model, its tools and its rules. It holds no state, so any number of runs can share it.

    `model`, `instructions`, `tool_choice` and each of `params` may be a function of the `Turn`,
    sync or async, which is asked before every request.

    Attributes:
        description: What the agent is for, if it is used as a tool.
        output: The type of the final answer. The model is given its schema.
        stop_when: Checked after each round. With none, a run has at most 500 rounds.
        final_turn: After a stop condition, the model is asked once more, with tools off. A string
            replaces what it is told then, and False ends the run with no such request.
        allow_empty: Whether an empty answer after tool calls is asked for again and then accepted.
        params: Other fields of the request, such as `temperature` and `max_output_tokens`.
        fallback: Models to try, in order, once the retries of the one before have run out.
        require_approval: A rule of the tool's name, its arguments and the `Context`, for every call
            of this agent and its subagents. It adds to the tools' own rules.
        active_tools: The names of the client tools that may be called, or a function of the `Turn`.
        hooks: Their `PreToolUse` and `PermissionRequest` handlers also guard every subagent.
        loop_detection: By default a run that makes no progress is warned and then stopped.
        loop_guard: A guard that all runs share, or a function that makes one for each run.
        repair: Gets one chance to mend a call that does not decode. `ModelRepair()` asks a model.
        compaction: Summarises old turns when the history outgrows the model's window.
        shared: The type of `ctx.shared`, which changes to it are checked against.
        provider: For this agent and its subagents.
    """

    model: Dynamic[str] = field(validator=must_be("a model's name or a function", _is_text))
    name: str = field(default="agent", kw_only=True, validator=_is_a(str))
    description: str | None = field(default=None, kw_only=True)
    instructions: Dynamic[str | None] = field(
        default=None,
        kw_only=True,
        validator=must_be("a string or a function", lambda it: it == "" or _is_text(it), optional=True),
    )
    tools: tuple[AnyTool, ...] = field(default=(), kw_only=True, converter=_tools)
    output: TypeForm[OutputT] = field(default=cast("TypeForm[OutputT]", str), kw_only=True)
    stop_when: tuple[StopCondition, ...] = field(default=(), kw_only=True, converter=_conditions)
    final_turn: bool | str = field(default=True, kw_only=True, validator=_is_a(bool, str))
    allow_empty: bool = field(default=True, kw_only=True)
    tool_choice: Dynamic[ToolChoice | None] = field(
        default=None,
        kw_only=True,
        validator=must_be('"auto", "none", "required", Only(...) or a function', _is_choice, optional=True),
    )
    params: Mapping[str, Dynamic[Json]] = field(factory=dict, kw_only=True, converter=_params)
    fallback: tuple[str, ...] = field(default=(), kw_only=True, converter=_models)
    require_approval: bool | ApprovalRule = field(
        default=False,
        kw_only=True,
        validator=must_be("a bool or a function", lambda it: isinstance(it, bool) or callable(it)),
    )
    active_tools: Dynamic[Iterable[str] | None] = field(default=None, kw_only=True, converter=_active)
    hooks: tuple[Hooks, ...] = field(default=(), kw_only=True, converter=_hooks)
    loop_detection: LoopDetection | None = field(
        default=_DEFAULT_DETECTION, kw_only=True, converter=_detection
    )
    loop_guard: LoopGuard | Callable[[], LoopGuard] | None = field(
        default=None,
        kw_only=True,
        validator=must_be(
            "a LoopGuard, a function", lambda it: isinstance(it, LoopGuard) or callable(it), optional=True
        ),
    )
    repair: Repair | None = field(
        default=None, kw_only=True, validator=must_be("a function", callable, optional=True)
    )
    compaction: Compaction | None = field(
        default=None,
        kw_only=True,
        validator=must_be("a Compaction", lambda it: isinstance(it, Compaction), optional=True),
    )
    limits: Limits = field(default=Limits(), kw_only=True, validator=_is_a(Limits))
    tasks: TaskPolicy = field(default=TaskPolicy(), kw_only=True, validator=_is_a(TaskPolicy))
    shared: type | None = field(default=None, kw_only=True)
    provider: Provider | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        _ = self._blueprint  # So that whatever is wrong with the agent is raised where it is written.

    def __repr__(self) -> str:
        return f"<Agent {self.name!r} on {self.model!r}>"

    @functools.cached_property
    def _blueprint(self) -> Blueprint:
        from .compiler import Blueprint

        return Blueprint(self)

    def as_tool(
        self,
        *,
        result: Callable[[Result[OutputT]], Any] | None = None,
        remote: bool = False,
        **options: Unpack[ToolOptions],
    ) -> Tool[..., Any]:
        """This agent as a subagent: a tool named after it, with one argument, `prompt`.

        Args:
            result: Maps the child's result to the tool's. By default that is its `output`.
            remote: Whether the child runs on a worker of the engine's fleet.
            options: Those of `@tool`. With `lifecycle="sync"` the parent waits for the child in its round.
        """
        from .subagents import prompted

        return prompted(self, result, dict(options), is_remote=remote)
