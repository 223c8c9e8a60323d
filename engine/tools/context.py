"""`Context`: what a body can see of its call, and do in its run."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec

import trio
from typing_extensions import TypeVar

from ..actors.job import Job
from ..actors.tree import logger
from ..protocol import routes
from ..protocol.errors import InvalidArguments, RunOver, UsageError
from ..protocol.events import Custom
from ..protocol.items import Call, Item
from ..protocol.jsontext import Json, JsonObject
from ..protocol.spec import Deferral
from ..shapes import shape_of, to_json
from ..user_code import way_back

if TYPE_CHECKING:
    from ..agent import Agent
    from ..inputs import Input
    from ..result import Result

ContextT_co = TypeVar("ContextT_co", covariant=True, default=Any)
P = ParamSpec("P")
T = TypeVar("T")

_NOTHING: Mapping[str, Any] = MappingProxyType({})


def _in_trio(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """The run's state belongs to trio's thread, so a sync or asyncio body is sent there for it."""

    @functools.wraps(method)
    def from_anywhere(ctx: Context, /, *args: P.args, **kwargs: P.kwargs) -> T:
        def call() -> T:
            ctx._check_live()
            return method(ctx, *args, **kwargs)

        if trio.lowlevel.in_trio_run():
            return call()
        if ctx._token is None:
            portal = way_back.get()
            return portal.read(call) if portal else call()
        try:
            return trio.from_thread.run_sync(call, trio_token=ctx._token)
        except trio.RunFinishedError:
            raise RunOver("the run of this ctx has ended") from None

    return from_anywhere


class Context(Generic[ContextT_co]):
    """One call's view of its run. Get one from a tool's parameter annotated `Context` or `Context[Account]`.

    A sync body can use it from its thread, and reaches the async methods through
    `trio.from_thread.run`. Once the call has ended, whatever reads or changes the run raises `RunOver`.
    """

    # Only the context of a sync body sets these.
    _token: trio.lowlevel.TrioToken | None = None
    _idle: Callable[..., Awaitable[Any]] | None = None
    _waits: set[trio.CancelScope] | None = None
    _is_cancelled = False
    _is_revoked = False

    def __init__(self, job: Job, local: Any = None) -> None:
        self._job = job
        self._local = local

    @property
    def context(self) -> ContextT_co:
        """The object that the run was given. It is never stored or sent."""
        context: ContextT_co = self._job.seat.context
        return context

    @property
    def call(self) -> Call:
        """The call, as the history has it."""
        return self._job.state.call

    @property
    def call_id(self) -> str:
        """The provider's id for the call, which need not be unique."""
        return self.call.call_id

    @property
    def idempotency_key(self) -> str:
        """Names this call alone, and is the same whenever and wherever it is resumed or replayed."""
        seat = self._job.seat
        return routes.identify(*seat.tree.locate(routes.join(seat.origin.route, self._job.state.key)))

    @property
    def conversation_id(self) -> str:
        """The id of the conversation."""
        return self._job.seat.tree.locate("")[0]

    @property
    def path(self) -> tuple[str, ...]:
        """The names of the subagents from the root down to the caller."""
        return self._job.seat.origin.path

    @property
    def turn(self) -> int:
        """How many rounds the run had finished when this call was made."""
        return self._job.turn

    @property
    @_in_trio
    def items(self) -> tuple[Item, ...]:
        """The history so far, which ends before any round that is still open."""
        return tuple(self._job.seat.ledger.items)

    # State.

    @property
    def shared(self) -> Mapping[str, Json]:
        """A read-only copy of the state that this agent's tools share."""
        return self._read_state(None)

    @property
    def local(self) -> Mapping[str, Json]:
        """A read-only copy of this tool's own state."""
        return self._read_state(self._job.tool.definition.name)

    def set_shared(self, changes: Mapping[str, object] = _NOTHING, /, **more: object) -> None:
        """Set some keys. The change shows at once, and is journaled."""
        self._change_state(None, {**changes, **more})

    def set_local(self, changes: Mapping[str, object] = _NOTHING, /, **more: object) -> None:
        """As `set_shared`, for this tool's own state."""
        self._change_state(self._job.tool.definition.name, {**changes, **more})

    def _state_type(self, tool: str | None) -> Any:
        source = self._job.seat.spec.source
        return self._local if tool else source and source.agent.shared

    @_in_trio
    def _read_state(self, tool: str | None) -> Mapping[str, Json]:
        defaults = shape_of(hint).defaults if (hint := self._state_type(tool)) else {}
        return MappingProxyType(to_json(defaults | self._job.seat.state.get(tool, {})))

    @_in_trio
    def _change_state(self, tool: str | None, changes: JsonObject) -> None:
        changes = to_json(changes)
        if hint := self._state_type(tool):
            try:
                changes = shape_of(hint).patch(self._job.seat.state.get(tool, {}), changes)
            except InvalidArguments as error:
                raise UsageError(f"ctx.{'local' if tool else 'shared'} cannot take this: {error}") from None
        self._job.change_state(changes, tool)

    # Telling the outside.

    @_in_trio
    def log(self, entry: object) -> None:
        """Report progress, as a yield would: to subscribers, and to the log of a background task."""
        if self._job.log:
            self._job.log.add(_loggable(entry))
        self._job.progress(entry)

    @_in_trio
    def emit(self, name: str, value: object = None) -> None:
        """Publish a `Custom` event."""
        self._job.seat.publish(Custom(name, value))

    def defer(
        self,
        task_id: str | None = None,
        *,
        ack: str | JsonObject | None = None,
        poll_after: float | None = None,
        expires_at: float | None = None,
    ) -> Deferral:
        """What a deferred tool returns, to have its result given later.

        Args:
            task_id: An id of your own, such as a ticket's, under which the call can be answered.
            expires_at: Unix time after which the call fails as expired.
        """
        for name, seconds in (("poll_after", poll_after), ("expires_at", expires_at)):
            if seconds is not None and type(seconds) not in (int, float):
                raise UsageError(f"{name} must be a number of seconds, not {seconds!r}")
        return Deferral(task_id, to_json(ack), poll_after, expires_at)

    # The inbox of a background task.

    async def receive(self) -> Json:
        """Wait for the next message sent to this task."""
        return await self._within_call(self._job.receive)

    @_in_trio
    def receive_nowait(self) -> Json:
        """Raises `trio.WouldBlock` if no message is waiting."""
        return self._job.take_message()

    def messages(self) -> AsyncIterator[Json]:
        """The messages sent to this task, without end."""
        return _Messages(self)

    @_in_trio
    def on_message(self, handler: Callable[[Json], object]) -> None:
        """Give each message, earlier ones first, to `handler` in place of the last handler.

        It runs in trio's thread, and must not block.
        """
        if inspect.iscoroutinefunction(handler):
            raise UsageError("on_message takes a sync function: to await, loop over ctx.messages()")
        job = self._job

        def flush() -> None:
            while job.on_mail is flush and not job.is_over:
                try:
                    message = job.take_message()
                except trio.WouldBlock:
                    return
                try:
                    handler(message)
                except Exception:
                    logger.exception("the message handler of %s raised", job.id)

        job.on_mail = flush
        flush()

    async def run(self, agent: Agent[T], input: Input) -> Result[T]:
        """Run a subagent under this call, with the tree's budget, events and cancellation.

        Raises `ChildPaused` if it needs an answer and the run does not wait for those.
        """
        result: Result[T] = await self._within_call(
            self._job.seat.tree.host.run_nested, self._job, agent, input
        )
        return result

    def _check_live(self) -> None:
        if self._is_revoked or self._job.state.outcome:
            raise RunOver("the call of this ctx has ended")

    @trio.lowlevel.enable_ki_protection
    async def _within_call(self, wait: Callable[..., Awaitable[T]], *args: object) -> T:
        self._check_live()
        if self._idle:
            wait = functools.partial(self._idle, wait)
        if not trio.lowlevel.in_trio_run() and (portal := way_back.get()):
            return await portal.acall(wait, *args)
        if self._waits is None:
            return await wait(*args)
        # trio runs what an abandonable thread asks for outside the call's cancel scope.
        if not self._is_cancelled:
            with trio.CancelScope() as scope, contextlib.ExitStack() as stack:
                self._waits.add(scope)
                stack.callback(self._waits.discard, scope)
                return await wait(*args)
        raise RunOver("the call of this ctx was cancelled")

    def _cancel_waits(self) -> None:
        self._is_cancelled = True
        for scope in self._waits or ():
            scope.cancel()


def _loggable(entry: object) -> Json:
    try:
        return to_json(entry)
    except UsageError:
        # A repr could hold a secret, and the model reads the log.
        return f"<{type(entry).__name__}>"


class _Messages:
    """Not a generator, so that a loop over it can be left with nothing to close."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def __aiter__(self) -> _Messages:
        return self

    async def __anext__(self) -> Json:
        return await self._ctx.receive()
