"""A tool's options, for type checkers and as they are checked at definition."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypedDict, get_args

from attrs import field, fields_dict, frozen

from ..protocol.detection import LoopKey
from ..protocol.errors import UsageError
from ..protocol.jsontext import JsonObject
from ..protocol.options import Validator, must_be, number, one_of, whole
from ..protocol.spec import TASK_TOOL, Lifecycle


class _AnyFunction(Protocol):
    """`Callable[..., object]`, in a form that pyright does not choose for a lambda's parameters."""

    @property
    def __call__(self) -> Any: ...


# The last covers the others, which are there because pyright's strict mode refuses an untyped lambda.
Callback: TypeAlias = (
    Callable[[Any], object] | Callable[[Any, Any], object] | Callable[[Any, Any, Any], object] | _AnyFunction
)

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Behaviour(TypedDict, total=False):
    """Every option but the name."""

    description: str | None
    lifecycle: Lifecycle
    require_approval: bool | Callback
    validate: Callback | None
    timeout: float | None
    max_concurrency: int | None
    exclusive: bool
    retry_safe: bool
    strict: bool | None
    to_model_output: Callback | None
    on_response: Callback | None
    on_input_start: Callback | None
    on_input_delta: Callback | None
    on_input_available: Callback | None
    input_examples: Sequence[Mapping[str, object]]
    metadata: Mapping[str, Any]
    provider_options: JsonObject | None
    provider_executed: bool
    ack: str | JsonObject | Callback | None
    grace: float
    poll_after: float | None
    check: Callback | None
    local: type[Any] | None
    loop_key: LoopKey
    next_turn_params: Mapping[str, Callback] | None


class ToolOptions(Behaviour, total=False):
    """The options of `@tool`. A subclass of `Tool` gives them as attributes and methods."""

    name: str


def _is(wanted: str, *kinds: Any, optional: bool = True) -> Validator:
    return must_be(wanted, lambda value: isinstance(value, kinds), optional=optional)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and bool(_NAME.fullmatch(name)) and name not in (TASK_TOOL, "shared")


def _is_loop_key(key: object) -> bool:
    return (
        key is False
        or callable(key)
        or (isinstance(key, list | tuple) and all(type(it) is str for it in key))
    )


_FLAG = _is("True or False", bool, optional=False)
_CALLBACK = must_be("a function", callable, optional=True)


@frozen(kw_only=True)
class Options:
    name: str = field(validator=must_be("1 to 64 letters, digits, _ or -, and not task or shared", _is_name))
    description: str | None = field(default=None, validator=_is("text", str))
    lifecycle: Lifecycle = field(default="sync", validator=one_of(*get_args(Lifecycle)))
    require_approval: bool | Callback = field(
        default=False, validator=_is("True, False or a function", bool, Callable, optional=False)
    )
    validate: Callback | None = field(default=None, validator=_CALLBACK)
    timeout: float | None = field(
        default=None,
        validator=must_be("seconds", lambda it: type(it) in (int, float) and it == it, optional=True),
    )
    max_concurrency: int | None = field(default=None, validator=whole(1, optional=True))
    exclusive: bool = field(default=False, validator=_FLAG)
    retry_safe: bool = field(default=False, validator=_FLAG)
    strict: bool | None = field(default=None, validator=_is("True, False", bool))
    to_model_output: Callback | None = field(default=None, validator=_CALLBACK)
    on_response: Callback | None = field(default=None, validator=_CALLBACK)
    on_input_start: Callback | None = field(default=None, validator=_CALLBACK)
    on_input_delta: Callback | None = field(default=None, validator=_CALLBACK)
    on_input_available: Callback | None = field(default=None, validator=_CALLBACK)
    input_examples: Sequence[Mapping[str, object]] = field(
        default=(), validator=_is("a list of arguments", list, tuple, optional=False)
    )
    metadata: Mapping[str, Any] = field(factory=dict, validator=_is("a mapping", Mapping, optional=False))
    provider_options: JsonObject | None = field(default=None, validator=_is("a dict", dict))
    provider_executed: bool = field(default=False, validator=_FLAG)
    ack: str | JsonObject | Callback | None = field(
        default=None, validator=_is("text, a dict, a function", str, dict, Callable)
    )
    grace: float = field(default=0.25, validator=number())
    poll_after: float | None = field(default=None, validator=number(optional=True))
    check: Callback | None = field(default=None, validator=_CALLBACK)
    local: type[Any] | None = None
    loop_key: LoopKey = field(
        default=None, validator=must_be("a function, a list of names, False", _is_loop_key, optional=True)
    )
    next_turn_params: Mapping[str, Callback] | None = field(
        default=None,
        validator=must_be(
            "a dict of functions",
            lambda it: isinstance(it, Mapping) and all(map(callable, it.values())),
            optional=True,
        ),
    )

    def __attrs_post_init__(self) -> None:
        if self.exclusive and self.lifecycle == "background":
            raise UsageError(
                "exclusive holds within a round, which a background call leaves: use max_concurrency"
            )
        if self.on_response and self.lifecycle in ("sync", "background"):
            raise UsageError('on_response needs the lifecycle "human", "manual" or "deferred"')
        if self.provider_executed and (self.require_approval or self.validate):
            raise UsageError(
                "a tool that the provider runs cannot be guarded by require_approval or validate"
            )


OPTION_NAMES = tuple(fields_dict(Options))


def refuse_unknown(names: Iterable[str]) -> None:
    for name in names:
        if name not in OPTION_NAMES:
            close = difflib.get_close_matches(name, OPTION_NAMES, 1)
            advice = f"did you mean {close[0]!r}?" if close else f"the options are {', '.join(OPTION_NAMES)}"
            raise UsageError(f"tools have no option {name!r}: {advice}")


def refuse_misspelt(owner: str, attributes: Iterable[str]) -> None:
    """A subclass may have any attributes, but a slip in the name of this one would leave it unguarded."""
    for name in attributes:
        if name != "require_approval" and re.fullmatch(r"(requires?|needs?)_approvals?", name):
            raise UsageError(f"{owner} has {name!r}, which is no option: did you mean 'require_approval'?")
