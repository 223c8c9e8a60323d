"""`Hooks`: the handlers of each hook, in the order in which they were registered."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack, overload

import trio

from ..actors.tree import run_detached
from ..protocol import hooks as h
from ..protocol.errors import UsageError
from ..protocol.hooks import RESULTS, Ruling
from ..tools import Context
from ..user_code import on_trio
from .chain import Link, rule
from .handler import Detached, Handler, HookContext, Matcher

P = TypeVar("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])
Entry: TypeAlias = Handler | Callable[..., Any]
HandlerMap: TypeAlias = Mapping[Any, Entry | Iterable[Entry]]  # A key type would have to match exactly.

# A decorator keeps a handler's own type, and a bound cannot be generic, so each hook with a result has one.
_Returns: TypeAlias = R | Detached | Awaitable[R | Detached | None] | None
_Handles: TypeAlias = Callable[[P], _Returns[R]] | Callable[[P, HookContext], _Returns[R]]
_OnUserPromptSubmit = TypeVar(
    "_OnUserPromptSubmit", bound=_Handles[h.UserPromptSubmit, h.UserPromptSubmitResult]
)
_OnPreToolUse = TypeVar("_OnPreToolUse", bound=_Handles[h.PreToolUse, h.PreToolUseResult])
_OnPermissionRequest = TypeVar(
    "_OnPermissionRequest", bound=_Handles[h.PermissionRequest, h.PermissionRequestResult]
)
_OnStop = TypeVar("_OnStop", bound=_Handles[h.Stop, h.StopResult])
_OnDoomLoopDetected = TypeVar(
    "_OnDoomLoopDetected", bound=_Handles[h.DoomLoopDetected, h.DoomLoopDetectedResult]
)


class _Options(TypedDict, total=False):
    matcher: Matcher
    filter: Callable[[Any], object]
    timeout: float
    subagents: bool


class Hooks:
    """Handlers for hooks. A hook is named by the class of its payload.

    Any number of agents and runs may share one. A change applies from the next event on.

    Args:
        handlers: For each hook, a function, a `Handler` or a list of them.
        timeout: Seconds for each async handler. `math.inf` is no limit.
        raise_errors: Whether a handler that fails ends the run with a `CallbackError`. Otherwise it
            is logged and, if it is a guard, refuses what it was asked about.
    """

    def __init__(
        self, handlers: HandlerMap | None = None, *, timeout: float = 30.0, raise_errors: bool = False
    ) -> None:
        if not (type(timeout) in (int, float) and timeout > 0):
            raise UsageError(f"Hooks: timeout must be a number above 0, not {timeout!r}")
        self._timeout = timeout
        self._raise_errors = raise_errors
        self._results = dict(RESULTS)
        self._in_flight: set[trio.CancelScope] = set()
        self._idle = trio.Event()
        # Replaced and never changed, so that a chain under way keeps the handlers that it began with.
        self.links: Mapping[type, tuple[Link, ...]] = {}
        for hook, entries in (handlers or {}).items():
            for entry in entries if isinstance(entries, Iterable) else [entries]:
                self._add(hook, entry if isinstance(entry, Handler) else Handler(entry))

    def define(self, hook: type, *, result: type | None = None) -> None:
        """Declare a hook of your own, for `emit`. Its handlers may return a `result`."""
        if not isinstance(hook, type) or hook.__name__ in {known.__name__ for known in self._results}:
            raise UsageError(f"a new hook is a class with a name that no other hook has, not {hook!r}")
        self._results[hook] = result

    @overload
    def on(
        self, hook: type[h.UserPromptSubmit], /, **options: Unpack[_Options]
    ) -> Callable[[_OnUserPromptSubmit], _OnUserPromptSubmit]: ...
    @overload
    def on(
        self, hook: type[h.PreToolUse], /, **options: Unpack[_Options]
    ) -> Callable[[_OnPreToolUse], _OnPreToolUse]: ...
    @overload
    def on(
        self, hook: type[h.PermissionRequest], /, **options: Unpack[_Options]
    ) -> Callable[[_OnPermissionRequest], _OnPermissionRequest]: ...
    @overload
    def on(self, hook: type[h.Stop], /, **options: Unpack[_Options]) -> Callable[[_OnStop], _OnStop]: ...
    @overload
    def on(
        self, hook: type[h.DoomLoopDetected], /, **options: Unpack[_Options]
    ) -> Callable[[_OnDoomLoopDetected], _OnDoomLoopDetected]: ...
    @overload
    def on(self, hook: type, /, **options: Unpack[_Options]) -> Callable[[F], F]: ...
    @overload
    def on(
        self,
        hook: type[P],
        function: Callable[[P], object] | Callable[[P, HookContext], object],
        /,
        **options: Unpack[_Options],
    ) -> Callable[[], None]: ...
    def on(self, hook: type, function: Any = None, /, **options: Unpack[_Options]) -> Any:
        """Add a handler, and get the function that removes it. With no function, this is a decorator.

        The options are those of `Handler`.
        """
        if function is not None:
            added = self._add(hook, Handler(function, **options))
            return functools.partial(self._remove, hook, lambda handler: handler is added)

        def register(function: F) -> F:
            self.on(hook, function, **options)
            return function

        return register

    def off(self, hook: type, function: Callable[..., Any]) -> None:
        """Remove a handler."""
        self._remove(hook, lambda handler: handler.function == function)

    def remove_all(self, hook: type | None = None) -> None:
        """Remove the handlers of one hook, or of all."""
        self.links = {each: links for each, links in self.links.items() if hook not in (None, each)}

    def has_handlers(self, hook: type) -> bool:
        """Whether this hook has any."""
        return hook in self.links

    async def emit(self, payload: object, within: Context[Any] | trio.Nursery | None = None) -> Ruling:
        """Run the handlers of the payload's hook.

        Args:
            within: What owns any detached work: the run of a tool's `ctx`, or a nursery. With
                neither, `emit` waits for that work once the handlers are done.
        """
        self._check(type(payload))
        return await on_trio(self._emit, payload, within)

    async def _emit(self, payload: object, within: Context[Any] | trio.Nursery | None) -> Ruling:
        links = self.links.get(type(payload), ())
        if isinstance(within, Context):
            place = within._job.seat
            return await rule(links, payload, place, place.detach)
        detached: list[tuple[Any, float]] = []
        ruling = Ruling(payload, blocked="The hook was aborted.")
        with self._abortable(trio.CancelScope()):
            ruling = await rule(links, payload, None, lambda *work: detached.append(work))
        async with trio.open_nursery() as nursery:
            for work, timeout in detached:
                await (within or nursery).start(self._work, work, timeout)
        return ruling

    async def drain(self) -> None:
        """Wait for what `emit` has set going outside runs. A run waits for its own."""
        await trio.lowlevel.checkpoint()
        while self._in_flight:
            await self._idle.wait()

    def abort_inflight(self) -> None:
        """Cancel what `emit` has set going outside runs. Cancelling a run cancels its own."""
        for scope in self._in_flight:
            scope.cancel()

    async def _work(self, work: Any, timeout: float, task_status: trio.TaskStatus[None]) -> None:
        with self._abortable(trio.CancelScope()):
            task_status.started()
            await run_detached(work, timeout)

    @contextlib.contextmanager
    def _abortable(self, scope: trio.CancelScope) -> Iterator[None]:
        self._in_flight.add(scope)
        try:
            with scope:
                yield
        finally:
            self._in_flight.remove(scope)
            idle, self._idle = self._idle, trio.Event()
            idle.set()

    def _check(self, hook: type) -> None:
        if hook not in self._results:
            known = ", ".join(each.__name__ for each in self._results)
            raise UsageError(f"{hook!r} is not a hook. Use one of the classes {known}, or define() it first")

    def _add(self, hook: type, handler: Handler) -> Handler:
        self._check(hook)
        link = Link(handler, self._results[hook], self._timeout, self._raise_errors)
        self.links = {**self.links, hook: (*self.links.get(hook, ()), link)}
        return handler

    def _remove(self, hook: type, is_unwanted: Callable[[Handler], bool]) -> None:
        kept = tuple(link for link in self.links.get(hook, ()) if not is_unwanted(link.handler))
        self.links = {each: links for each, links in {**self.links, hook: kept}.items() if links}
