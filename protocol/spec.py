"""An agent as the actors know it: values and async callables, compiled by the engine.

A callable that is None is not in use, and costs nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from attrs import field, frozen

from .detection import Escalation, Watch
from .errors import InvalidArguments, ProviderError
from .events import Event, Origin
from .hooks import Ruling
from .items import Call, Content, Item
from .jsontext import Json, JsonObject
from .ledger import Ledger
from .model import FunctionDefinition, Model, Response, Settings
from .options import number, one_of, whole
from .steps import Step

Lifecycle = Literal["sync", "background", "deferred", "human", "manual"]
TASK_TOOL = "task"


@frozen(kw_only=True)
class Limits:
    """Limits of one loop. A subagent has its own.

    Attributes:
        concurrency: Foreground calls running at once.
        background: Background tasks running at once.
        subagents: Subagents running at once. The rest wait their turn as data.
        tool_timeout: Seconds for a tool that has no `timeout` of its own.
        request_timeout: Seconds for one attempt, from when it is sent.
        result_chars: The most that the model is shown of one result.
        output_retries: How often a final answer that does not fit `output` is asked for again.
        approval_timeout: Seconds after which an unanswered approval expires.
        callback_timeout: Seconds for what must finish even under cancellation: `to_model_output`,
            `SessionEnd` hooks and the last write to the store.
    """

    concurrency: int | None = field(default=None, validator=whole(1, optional=True))
    background: int = field(default=16, validator=whole(1))
    subagents: int = field(default=1000, validator=whole(1))
    tool_timeout: float | None = field(default=None, validator=number(optional=True))
    request_timeout: float | None = field(default=None, validator=number(optional=True))
    result_chars: int = field(default=100_000, validator=whole(100))
    output_retries: int = field(default=2, validator=whole(0))
    approval_timeout: float | None = field(default=None, validator=number(optional=True))
    callback_timeout: float = field(default=30.0, validator=number())


@frozen(kw_only=True)
class TaskPolicy:
    """How a loop treats its background tasks and subagents.

    Attributes:
        on_run_end: Once the model has answered, `"drain"` waits for the tasks and shows it their
            results; `"cancel"` ends them.
        gather: An idle loop wakes when all tasks have settled, or this many seconds after the first did.
        checkins: Whether the model gets the `task` tool.
        log_entries, log_chars, entry_chars: Bounds on each task's log. The oldest entries go first.
        transcript_chars: The most that one check shows the model.
    """

    on_run_end: Literal["drain", "cancel"] = field(default="drain", validator=one_of("drain", "cancel"))
    gather: float = field(default=30.0, validator=number())
    checkins: bool = True
    log_entries: int = field(default=200, validator=whole(1))
    log_chars: int = field(default=256_000, validator=whole(1))
    entry_chars: int = field(default=4000, validator=whole(20))
    transcript_chars: int = field(default=20_000, validator=whole(100))


@frozen
class Deferral:
    """What a deferred tool returns. Get one from `ctx.defer`."""

    task_id: str | None = None
    ack: str | JsonObject | None = None
    poll_after: float | None = None
    expires_at: float | None = None


@frozen
class Rendered:
    """A result as text, and `content` if the model is to be shown something else."""

    text: str
    is_json: bool
    content: Content | None = None
    is_error: bool = False


class Place(Protocol):
    """The loop that a callable is called from."""

    @property
    def spec(self) -> AgentSpec: ...
    @property
    def origin(self) -> Origin: ...
    @property
    def ledger(self) -> Ledger: ...
    @property
    def session(self) -> str: ...
    @property
    def context(self) -> Any: ...
    @property
    def memo(self) -> dict[Any, Any]:
        """Scratch space, which lives as long as the loop."""

    def publish(self, *events: Event) -> None: ...

    def detach(self, work: Callable[[], Awaitable[object]], timeout: float) -> None:
        """Run `work` beside the tree. The run waits for it before it ends."""


class Ask(Protocol):
    async def __call__(self, settings: Settings, items: Sequence[Item]) -> Response:
        """Send a side request. It is retried, budgeted and accounted for like any other."""


# The engine's `Context` wraps the actors' job, which this layer does not know.
Job: TypeAlias = Any
Arguments: TypeAlias = Any


@frozen(kw_only=True, eq=False)
class ToolSpec:
    """One client tool.

    Attributes:
        decode: From a JSON object to what the body takes. Raises `InvalidArguments`.
        in_full: The same object as the body will understand it: converted, and with its defaults.
        has_decimals: Whether a number in the arguments must keep the digits that a float would lose.
        render: From a result to text. Raises if it does not fit the tool's type.
        present: The tool's own say in what the model is shown.
        receive: From the JSON in an answer to a result.
        watch_input: Is told of the call's arguments as they stream in.
        check: Stands in for the `task` tool's views.
        has_inbox: Whether the body has any way to read a message.
        is_subagent: The body is a child loop, which can stop and be taken up again in place.
        child: That loop's agent, if it runs here and is known before the call. Actors do not look inside.
    """

    definition: FunctionDefinition
    decode: Callable[[JsonObject], Arguments]
    body: Callable[[Arguments, Job], Awaitable[Any]]
    render: Callable[[Any], Rendered]
    in_full: Callable[[JsonObject], JsonObject] = dict
    has_decimals: bool = False
    lifecycle: Lifecycle = "sync"
    validate: Callable[[Arguments, Job], Awaitable[object]] | None = None
    approval: bool | Callable[[Arguments, Job], Awaitable[object]] = False
    present: Callable[[Any, Rendered, Arguments, Job], Awaitable[Rendered]] | None = None
    receive: Callable[[Json, Arguments, Job], Awaitable[Any]] | None = None
    result_schema: JsonObject | None = None
    watch_input: Callable[[Place, str, str | None], Awaitable[None]] | None = None
    ack: Callable[[Arguments], str | JsonObject | None] | None = None
    check: Callable[[Any, JsonObject], Awaitable[Json]] | None = None
    timeout: float | None = None
    grace: float = 0.25
    poll_after: float | None = None
    max_concurrency: int | None = None
    exclusive: bool = False
    retry_safe: bool = False
    has_inbox: bool = True
    is_subagent: bool = False
    child: Any = None
    source: str = "client"


@frozen(eq=False)
class Plan:
    """What one request offers: its settings, and the client tools that may be called in reply.

    Attributes:
        allowed: If the settings also declare tools that are switched off, the names of the others.
    """

    settings: Settings
    tools: Mapping[str, ToolSpec]
    allowed: tuple[str, ...] | None = None

    @functools.cached_property
    def has_limits(self) -> bool:
        return any(tool.exclusive or tool.max_concurrency for tool in self.tools.values())

    @functools.cached_property
    def watches_input(self) -> bool:
        return any(tool.watch_input for tool in self.tools.values())


@frozen
class Adjustment:
    """What a round's tools changed for the requests after it."""

    params: JsonObject
    items: tuple[Item, ...] | None = None


class Compactor(Protocol):
    def is_due(self, ledger: Ledger) -> bool: ...

    async def compact(
        self, place: Place, settings: Settings, ask: Ask, overflow: ProviderError | None = None
    ) -> tuple[tuple[Item, ...], int]:
        """Items to send in place of the window's first so many. Raises `ContextOverflow`."""


@frozen(kw_only=True, eq=False)
class AgentSpec:
    """One agent, in one tree.

    Attributes:
        plan: The plan, or how to make one for each request.
        tools: Every client tool known before the first plan, active or not.
        stop: Is asked after each round, and gives the reason to stop.
        final_turn: What the model is told before its final turn, or None if it gets none.
        parse_output: From the final answer to `Result.output`. Raises `InvalidArguments`.
        approvals: Rules for every call, those of the agents above included.
        hooks: The chain of handlers for each type of payload that has any.
    """

    name: str
    model: Model
    plan: Plan | Callable[[Place], Awaitable[Plan]]
    tools: Mapping[str, ToolSpec]
    stop: Callable[[Place], Awaitable[str | None]]
    fallback: tuple[str, ...] = ()
    limits: Limits = Limits()
    tasks: TaskPolicy = TaskPolicy()
    final_turn: str | None = None
    allow_empty: bool = True
    parse_output: Callable[[str], Any] | None = None
    adjust: Callable[[Place, Step], Awaitable[Adjustment | None]] | None = None
    approvals: tuple[Callable[[JsonObject, Job], Awaitable[object]], ...] = ()
    hooks: Mapping[type, Callable[[Any, Place], Awaitable[Ruling]]] = field(factory=dict)
    repair: Callable[[Call, InvalidArguments, Place, Plan, Ask], Awaitable[Call | None]] | None = None
    watch: Callable[[], Watch] | None = None
    escalation: Escalation | None = None
    compactor: Compactor | None = None
    source: Any = None  # What the engine compiled this from, for compiling its children.
