"""One function on one hook: when it applies, and how it is called."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeAlias, cast

import trio
from attrs import evolve, field, frozen

from ..protocol import jsontext
from ..protocol.hooks import ToolUse
from ..protocol.options import must_be, number
from ..protocol.spec import Place
from ..tools.context import ContextT_co
from ..user_code import settled

Matcher: TypeAlias = str | re.Pattern[str] | Callable[[str], object]

_function = must_be("a function", callable)


@frozen
class Detached:
    """Return this from a handler to have `work` done beside the run, which waits for it only at its end.

    Work that outlasts `timeout` is cancelled with a warning. Its errors are logged.
    """

    work: Callable[[], Awaitable[object]] = field(validator=_function)
    timeout: float = field(default=30.0, validator=number())

    async def do(self) -> None:
        await settled(self.work())


@frozen
class HookContext(Generic[ContextT_co]):
    """Where a hook fired, if in a run. Get one from a handler's second parameter."""

    hook_name: str
    _place: Place | None = field(repr=False)

    @property
    def session_id(self) -> str:
        """The id of the conversation, or of the subagent's within it."""
        return self._place.session if self._place else ""

    @property
    def path(self) -> tuple[str, ...]:
        """The names of the subagents that lead here."""
        return self._place.origin.path if self._place else ()

    @property
    def context(self) -> ContextT_co:
        """The caller's own object, as given to the run."""
        return cast("ContextT_co", self._place.context if self._place else None)


@frozen(eq=False)
class Handler:
    """A function of a hook's payload, sync or async, which may also take a `HookContext`.

    Attributes:
        matcher: A tool's exact name, a pattern to search its name for, or a test of its name.
        filter: A test of the payload, as rewritten so far.
        timeout: Seconds for an async function, in place of those of its `Hooks`.
        subagents: Whether it also hears of every subagent. `PreToolUse` and `PermissionRequest`
            handlers always do.
    """

    function: Callable[..., Any] = field(validator=_function)
    matcher: Matcher | None = field(
        default=None,
        kw_only=True,
        validator=must_be(
            "a name, a compiled pattern, a function",
            lambda it: isinstance(it, str | re.Pattern) or callable(it),
            optional=True,
        ),
    )
    filter: Callable[[Any], object] | None = field(
        default=None, kw_only=True, validator=must_be("a function", callable, optional=True)
    )
    timeout: float | None = field(default=None, kw_only=True, validator=number(optional=True))
    subagents: bool = field(default=False, kw_only=True)
    _takes_context: bool = field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "_takes_context", _required_arguments(self.function) > 1)

    @property
    def name(self) -> str:
        return getattr(self.function, "__qualname__", type(self.function).__name__)

    @trio.lowlevel.disable_ki_protection
    async def call(self, payload: Any, place: Place | None, timeout: float) -> Any:
        """What the function returns, or None if it does not apply. Raises `TimeoutError`."""
        timeout = timeout if self.timeout is None else self.timeout
        if self.matcher is not None and not await self._matches(getattr(payload, "tool_name", None), timeout):
            return None
        payload = _own_copy(payload)
        if self.filter and not await _settled(self.filter(payload), timeout):
            return None
        if self._takes_context:
            answer = self.function(payload, HookContext(type(payload).__name__, place))
        else:
            answer = self.function(payload)
        return None if answer is None else await _settled(answer, timeout)

    async def _matches(self, tool: str | None, timeout: float) -> object:
        if tool is None:
            return False
        if isinstance(self.matcher, re.Pattern):
            return self.matcher.search(tool)
        return await _settled(self.matcher(tool), timeout) if callable(self.matcher) else self.matcher == tool


def _required_arguments(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-ins have no signature.
        return 1
    return sum(it.default is it.empty and it.kind <= it.POSITIONAL_OR_KEYWORD for it in parameters)


def _own_copy(payload: Any) -> Any:
    """A change made in place would reach the body without the other guards or the journal seeing it."""
    if isinstance(payload, ToolUse):
        return evolve(payload, tool_input=jsontext.copy(payload.tool_input))
    return payload


async def _settled(answer: Any, timeout: float) -> Any:
    if not inspect.isawaitable(answer):
        return answer
    with trio.move_on_after(timeout):
        return await settled(answer)
    raise TimeoutError(f"no answer within {timeout:g} s")
