"""The seam between the loop and whatever answers it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

from attrs import field, frozen

from .errors import ProviderError
from .items import Call, Item, answer_in
from .jsontext import Json, JsonObject
from .options import one_of
from .usage import Price, Usage

if TYPE_CHECKING:
    from .events import Event

MAX_CALLS_PER_RESPONSE = 100_000

# "pause" is a server that wants its own turn sent back, to go on with it.
FinishReason = Literal["stop", "tool_calls", "length", "refusal", "content_filter", "pause"]


@frozen
class FunctionDefinition:
    """A client tool as the model sees it. `extra` holds provider options, such as `defer_loading`."""

    name: str
    description: str | None
    parameters: JsonObject
    strict: bool | None = None
    extra: JsonObject | None = None


@frozen
class ServerTool:
    """A tool that the server runs. `config` goes into the request's `tools` as it is."""

    config: JsonObject
    id: str = ""

    @property
    def name(self) -> str:
        return self.id or f"server:{self.config.get('type')}"


Definition: TypeAlias = FunctionDefinition | ServerTool


def _names(names: Sequence[str] | str) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


@frozen
class Only:
    """A tool choice: the model must (`"required"`) or may (`"auto"`) call one of these tools.

    A name that no function tool has is taken as the type of a server tool.
    """

    names: tuple[str, ...] = field(converter=_names)
    mode: Literal["auto", "required"] = field(default="required", validator=one_of("auto", "required"))


ToolChoice: TypeAlias = Literal["auto", "none", "required"] | Only


@frozen
class OutputFormat:
    name: str
    schema: JsonObject
    strict: bool = False


@frozen(eq=False)
class Settings:
    """All of a request but its history. While it is the same object, its encoding can be reused.

    Attributes:
        params: Other fields of the body. `max_output_tokens` and `reasoning` are given as the
            Responses API has them and are translated; the rest pass through.
        memo: Scratch space for providers, which lives as long as these settings.
    """

    model: str
    instructions: str | None = None
    tools: tuple[Definition, ...] = ()
    tool_choice: ToolChoice | None = None
    output: OutputFormat | None = None
    params: Mapping[str, Json] = field(factory=dict)
    memo: dict[Any, Any] = field(factory=dict, init=False, repr=False)


@frozen(eq=False)
class Request:
    """One request to a model.

    Attributes:
        items: The history. While it is the same object it only grows, so what was encoded for an
            earlier request still holds. It is valid only until the request ends: copy it to keep it.
        session: Names this agent's conversation, for prompt caches and sticky routing.
        tree: The same for every request of one tree of agents, for fair queueing.
        memo: Scratch space for providers, which lives as long as the loop.
        estimate: A guess at the input tokens.
    """

    settings: Settings
    items: Sequence[Item]
    session: str = ""
    tree: str = ""
    memo: dict[Any, Any] = field(factory=dict, repr=False)
    estimate: int = 0


@frozen
class Response:
    """One finished reply. `usage` is None if the server reported none."""

    items: tuple[Item, ...]
    finish_reason: FinishReason = "stop"
    usage: Usage | None = None
    id: str = ""
    model: str = ""

    @property
    def text(self) -> str:
        """What the model said, without its reasoning."""
        return answer_in(self.items)

    @property
    def calls(self) -> list[Call]:
        """Its calls, in order."""
        return [item for item in self.items if type(item) is Call]


class Attempt(Protocol):
    """What a model tells the loop while it works on a request."""

    @property
    def wants_wire(self) -> bool:
        """Whether anyone reads `WireEvent`s, which cost too much to make for nobody."""

    def waiting(self, reason: str, seconds: float | None = None) -> None:
        """The request is queued behind a limit."""

    def sending(self) -> None:
        """The request is about to leave. From here on it counts, and may be billed."""

    async def deliver(self, events: Sequence[Event]) -> None:
        """Hand over the new events of one network read. Waits only under backpressure."""


class Model(Protocol):
    """A provider as the loop sees it."""

    async def respond(self, request: Request, attempt: Attempt) -> Response:
        """Make one attempt. Raises `ProviderError`."""

    def retry_delay(self, error: ProviderError, failures: Sequence[ProviderError]) -> float | None:
        """Seconds to wait before the next attempt, or None to give this model up.

        `failures` are the errors of this request's earlier attempts.
        """

    def price(self, model: str) -> Price | None:
        """What the model costs, if the user said so."""

    @property
    def reports_cost(self) -> bool:
        """Whether responses say what they cost."""
