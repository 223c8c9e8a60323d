"""Everything that the world does to an agent in one example, as plain values that can be pasted."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, get_args

import attrs
from attrs import field, frozen

from ..protocol.errors import UsageError
from ..protocol.jsontext import Json, JsonObject
from ..protocol.options import one_of, whole

Decision = Literal["yes", "no", "twice", "late"]
Fault = Literal["throttled", "unavailable", "broken", "overflow", "refused"]
Deed = Literal[
    "steer", "send", "interrupt", "cancel", "leave", "crash", "outage", "cancel_task", "send_to_task"
]

_WIDTH = 100
_POSITIONAL = ("tool", "arguments", "calls", "deed")


@frozen
class Invoke:
    """One call by the model, and what becomes of it.

    Attributes:
        arguments: A string is sent as it is, whether or not it is JSON.
            For the `task` tool, a number as `task_id` picks among the tasks there are.
        seconds: How long the tool takes, before any real body.
        fails: The tool raises, in place of any real body.
        returns: The result, as JSON, of a body that is not real or of an answer from outside.
        answer: What a person says if asked: yes, no, yes twice over, or yes long after everyone else.
        id: The call's id on the wire, if not a new one.
    """

    tool: str
    arguments: JsonObject | str = field(factory=dict)
    seconds: float = 0
    fails: bool = False
    returns: Json = None
    answer: Decision = field(default="yes", validator=one_of(*get_args(Decision)))
    id: str | None = None


@frozen
class Respond:
    """What comes of one request.

    Attributes:
        text: By default, a final answer that fits the agent's `output`, if there are no calls.
        seconds: How long the stream takes.
        truncated: The token limit ends it, inside the last call if there is one.
        fault: A 429, a 503, a stream that breaks midway, a full context window, or a 400.
    """

    calls: Sequence[Invoke] = field(factory=list)
    text: str | None = None
    seconds: float = 0
    truncated: bool = False
    fault: Fault | None = field(default=None, validator=one_of(None, *get_args(Fault)))


@frozen
class Act:
    """Something done to the run from outside.

    Attributes:
        deed: A method of the `Run`, or `engine.send`. `"leave"` cancels the caller's scope.
            In a `"crash"` the process dies, and in an `"outage"` its store fails for the rest of the run.
        after: How many times a request or a body has started or ended by then.
            For a crash or an outage, how many entries the store has taken.
        ticks: Turns of the scheduler to let pass after that. A crash with none comes at the next write,
            and with any, before the store has confirmed the last.
    """

    deed: Deed = field(validator=one_of(*get_args(Deed)))
    after: int = 0
    ticks: int = 0

    @property
    def is_at_the_store(self) -> bool:
        return self.deed in ("crash", "outage")


@frozen(kw_only=True)
class Scenario:
    """One example as a value, which `check(scenario=...)` repeats.

    Attributes:
        replies: For each agent's name, what its requests get in turn. After those, a final answer.
        stored: Whether the engine has a store. A crash, an outage or a `send` implies one.
        waits: Whether answers reach a live run, or a paused one.
        moves_on: Whether the user says something new when resuming.
        observed: Whether anyone subscribes to events.
        schedule: Seeds the order in which trio runs tasks.
    """

    replies: Mapping[str, Sequence[Respond]] = field(factory=dict)
    acts: Sequence[Act] = field(factory=list)
    stored: bool = False
    waits: bool = False
    moves_on: bool = False
    observed: bool = True
    schedule: int = 0


def _deeds(deeds: Collection[Deed]) -> tuple[Deed, ...]:
    if unknown := [deed for deed in deeds if deed not in get_args(Deed)]:
        raise UsageError(f"Explore(acts=) takes a list of {', '.join(get_args(Deed))}, not {unknown}")
    return tuple(deeds)


@frozen(kw_only=True)
class Explore:
    """What `check` varies. Everything is on by default.

    Attributes:
        replies: The most replies of one agent before its final answer.
        parallel: The most calls in one reply.
        bad_calls: Malformed, ill-typed, unknown and truncated calls, and ids that repeat.
        faults: Failures of the provider.
        failures: Failures of tools.
        delays: Slow tools and slow streams.
        refusals: Pendings that are refused, answered twice or answered late.
        acts: What may be done to a run from outside.
    """

    replies: int = field(default=3, validator=whole(1))
    parallel: int = field(default=3, validator=whole(1))
    bad_calls: bool = True
    faults: bool = True
    failures: bool = True
    delays: bool = True
    refusals: bool = True
    acts: tuple[Deed, ...] = field(default=get_args(Deed), converter=_deeds)


def source_of(value: object, indent: str = "") -> str:
    """Python that builds the value, with defaults left out, on one line where that fits."""
    inner = indent + "    "
    parts: list[str] = []
    if attrs.has(kind := type(value)):
        opening, closing = f"{kind.__name__}(", ")"
        for position, each in enumerate(attrs.fields(kind)):
            default = each.default.factory() if hasattr(each.default, "factory") else each.default
            if (given := getattr(value, each.name)) != default:
                is_positional = len(parts) == position < 2 and each.name in _POSITIONAL
                parts.append(("" if is_positional else f"{each.name}=") + source_of(given, inner))
    elif isinstance(value, dict):
        opening, closing = "{}"
        parts = [f"{key!r}: {source_of(each, inner)}" for key, each in value.items()]
    elif isinstance(value, list | tuple):
        opening, closing = "[]"
        parts = [source_of(each, inner) for each in value]
    else:
        return repr(value)
    line = opening + ", ".join(parts) + closing
    if "\n" not in line and len(indent + line) <= _WIDTH - 16:
        return line
    return opening + "".join(f"\n{inner}{part}," for part in parts) + f"\n{indent}{closing}"
