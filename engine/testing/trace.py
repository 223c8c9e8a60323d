"""What happened in one example, as seen from outside the engine."""

from __future__ import annotations

from typing import Any, Generic, Literal

from attrs import Factory, define, field, frozen
from typing_extensions import TypeVar

from ..protocol import jsontext
from ..protocol.entries import Entry, Finished
from ..protocol.events import Event
from ..protocol.items import Call, Item
from ..protocol.jsontext import JsonObject
from ..protocol.model import Response, Settings
from ..protocol.pending import Answer, Pending
from ..protocol.spec import AgentSpec, ToolSpec
from ..protocol.usage import Budget
from ..result import Result
from .scenario import Scenario

ContextT = TypeVar("ContextT", default=Any)
SpanStatus = Literal["running", "completed", "paused", "failed", "cancelled", "crashed"]


@frozen(order=True)
class Moment:
    """Moments compare in the order they happened. `seconds` is virtual time."""

    number: int
    seconds: float


@define(kw_only=True, eq=False)
class Span:
    """Something that one agent did. `path` names the subagents from the root down to it."""

    path: tuple[str, ...]
    started: Moment
    ended: Moment | None = None
    status: SpanStatus = "running"
    error: BaseException | None = None
    route: str = field(repr=False)
    agent: AgentSpec = field(repr=False)
    run: RunRecord = field(repr=False)

    def overlaps(self, other: Span) -> bool:
        """Whether the two were ever running at once."""
        first, second = sorted((self, other), key=lambda span: span.started)
        return first.ended is None or first.ended > second.started


@define(kw_only=True, eq=False)
class RequestRecord(Span):
    """One attempt that reached the model. Get one from `trace.requests`.

    Attributes:
        is_side: It was for a summary or a repair, and not on the agent's own history.
        is_final: It came after a stop condition.
        is_fixed: Nothing in the agent may change its instructions or tools.
        compactions: How often that history had been compacted.
    """

    items: tuple[Item, ...] = field(repr=False)
    settings: Settings = field(repr=False)
    response: Response | None = None
    is_side: bool = field(repr=False)
    is_final: bool = field(repr=False)
    is_fixed: bool = field(repr=False)
    compactions: int = field(repr=False)


@define(kw_only=True, eq=False)
class CallRecord(Span):
    """One start of a tool's body. Get one from `trace.calls`.

    Attributes:
        arguments: As JSON, defaults included.
        is_real: The tool's own function was reached.
        is_faithful: The body was given just what those arguments decode to.
        durable: How many entries the store had by then.
    """

    tool: str
    arguments: JsonObject
    result: Any = None
    is_real: bool = field(default=False, repr=False)
    key: str = field(repr=False)
    call: Call = field(repr=False)
    spec: ToolSpec = field(repr=False)
    request: RequestRecord = field(repr=False)
    is_faithful: bool = field(repr=False)
    durable: int = field(repr=False)


@frozen
class GuardRecord:
    """What a validator, an approval rule or a guard hook made of a call's arguments."""

    route: str
    key: str
    guard: str
    arguments: JsonObject
    verdict: Literal["pass", "ask", "allow", "deny"]
    at: Moment


@define(eq=False)
class Delivery:
    """A message or an answer from outside. `accepted` stays None if a crash hid what became of it."""

    sent: Moment
    text: str = ""
    task_id: str | None = None
    is_letter: bool = False
    pending: Pending | None = None
    answer: Answer | None = None
    accepted: bool | None = None
    settled: Moment | None = None


@define(eq=False)
class RunRecord:
    """One `engine.run` or `open_run`: the first, or a resume.

    Attributes:
        budget: Runs with the same number share one. New input may renew it.
        crashed: Nothing more reached the store: the process died, or else lived on and `lost_its_store`.
        replayed: The events as a subscriber sees them who comes after the end.
        ended: When the run's scope exited.
        tasks_left: Trio tasks that outlived its engine.
    """

    budget: int
    result: Result[Any] | None = None
    error: Exception | None = None
    crashed: bool = False
    lost_its_store: bool = False
    was_disturbed: bool = False
    events: list[Event] = field(factory=list, repr=False)
    replayed: list[Event] = field(factory=list, repr=False)
    ended: Moment | None = field(default=None, repr=False)
    tasks_left: int = field(default=0, repr=False)
    durable: int = field(default=0, repr=False)


@define(eq=False, repr=False)
class Trace(Generic[ContextT]):
    """One example, from its first input through every resume. Get one from an invariant's argument.

    Attributes:
        context: The object that the tools were given, as they left it.
        errors: What was raised in user code or inside the engine, and caught by the engine.
        stored: The store's entries with their routes, in order, if there was a store.
        journals: The conversation's, by route.
        is_over: Whether it was played to its end.
    """

    scenario: Scenario
    context: ContextT
    budget: Budget
    runs: list[RunRecord] = Factory(list)
    requests: list[RequestRecord] = Factory(list)
    bodies: list[CallRecord] = Factory(list)
    guards: list[GuardRecord] = Factory(list)
    deliveries: list[Delivery] = Factory(list)
    errors: list[BaseException] = Factory(list)
    stored: list[tuple[str, Entry]] | None = None
    journals: dict[str, list[Entry]] = Factory(dict)
    is_over: bool = False
    lines: list[tuple[float, tuple[str, ...], tuple[object, ...]]] = Factory(list)

    def __repr__(self) -> str:
        return f"<Trace of {len(self.requests)} requests and {len(self.bodies)} calls>"

    def calls(
        self, tool: Any = None, /, *, status: SpanStatus | None = None, **arguments: Any
    ) -> list[CallRecord]:
        """The bodies that started, at any depth and in order: all, or those that match what is given."""
        name = getattr(tool, "name", tool)
        return [
            body
            for body in self.bodies
            if name in (None, body.tool)
            and status in (None, body.status)
            and arguments.items() <= body.arguments.items()
        ]

    def approved(self, call: CallRecord) -> bool:
        """Whether a person had approved this call, on these arguments, before it started."""
        return any(
            it.pending.id.endswith(f":{call.route}{'-' if call.route else ''}{call.key}.approval")
            and (it.answer.verb, it.pending.arguments) == ("approve", call.arguments)
            and it.sent < call.started
            for it in self.deliveries
            if it.pending and it.answer
        )

    def outcomes(self, call: CallRecord) -> list[Finished]:
        """What the journal says came of a call. There is one once it has finished."""
        entries = self.journals.get(call.route, ())
        return [entry for entry in entries if type(entry) is Finished and entry.key == call.key]

    @property
    def result(self) -> Result[Any] | None:
        """The `Result` of the last run."""
        return self.runs[-1].result

    @property
    def events(self) -> list[Event]:
        """The events of every run that was observed."""
        return [event for run in self.runs for event in run.events]

    def timeline(self) -> str:
        """A line for each thing that happened. Text from models and tools is escaped."""
        return "\n".join(
            f"{seconds:8.2f}s  {'/'.join(path) + ': ' if path else ''}{' '.join(map(_shown, words))}"
            for seconds, path, words in self.lines
        )


def _shown(word: object) -> str:
    match word:
        case str():
            text = word
        case Call():
            text = f"{word.name}({word.arguments})"
        case Response():
            text = ", ".join(map(_shown, word.calls)) or repr(word.text)
        case CallRecord():
            text = f"{word.tool}({jsontext.dumps(word.arguments)})"
        case [value]:
            text = repr(value)
        case _:
            text = repr(word)
    text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
    return text if len(text) <= 200 else f"{text[:197]}..."
