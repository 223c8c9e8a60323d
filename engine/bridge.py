"""One long-lived trio thread, for programs that are not on trio, and the way back to asyncio.

Whatever crosses in either direction takes the caller's contextvars with it. Cancelling the caller
cancels the work on the other side and waits for it to stop, so nothing outlives its call.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, Self, TypeVar, TypeVarTuple

import trio

from .protocol.errors import UsageError

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_CLOSED = "the trio thread has been closed, or was left behind by a fork: open the engine where it is used"


class _Errand(Generic[T]):
    """One call on the trio side. Its future holds a value or an error once the call has stopped."""

    def __init__(self, portal: Portal, function: Callable[[], Awaitable[T]]) -> None:
        self._portal = portal
        self._function = function
        self._scope = trio.CancelScope()
        self.future: concurrent.futures.Future[T] = concurrent.futures.Future()
        portal._post(self._start)

    def _start(self) -> None:
        try:
            self._portal.nursery.start_soon(self._run, name="terzetto errand")
        except RuntimeError:
            self.future.set_exception(UsageError(_CLOSED))

    async def _run(self) -> None:
        try:
            with self._scope:
                try:
                    self.future.set_result(await self._function())
                except BaseException as error:
                    if _is_cancellation(error):
                        raise
                    self.future.set_exception(error)
        finally:
            if not self.future.done():
                self.future.set_exception(UsageError("the engine was closed while this call was running"))

    def cancel(self) -> None:
        with contextlib.suppress(UsageError):
            self._portal._post(self._scope.cancel)

    def wait(self) -> T:
        """A second Ctrl-C stops waiting for the cancelled call."""
        try:
            self.future.exception()
        except BaseException:
            self.cancel()
            self.future.exception()
            raise
        return self.future.result()

    async def await_on_asyncio(self) -> T:
        stopped = _when_done(self.future)
        try:
            await stopped.wait()
        except asyncio.CancelledError:
            self.cancel()
            while not self.future.done():
                with contextlib.suppress(asyncio.CancelledError):
                    await stopped.wait()
            raise
        return self.future.result()


def _is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.split(trio.Cancelled)[1] is None
    return isinstance(error, trio.Cancelled)


def _when_done(future: concurrent.futures.Future[Any]) -> asyncio.Event:
    event, loop = asyncio.Event(), asyncio.get_running_loop()

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody waits.
            loop.call_soon_threadsafe(event.set)

    future.add_done_callback(wake)
    return event


class _Holding(Generic[T]):
    """Keeps an async context manager open in one trio task, as its nurseries and scopes require."""

    def __init__(self, portal: Portal, manager: AbstractAsyncContextManager[T]) -> None:
        self._portal = portal
        self._manager = manager
        self._left = trio.Event()
        self.entered: concurrent.futures.Future[T] = concurrent.futures.Future()
        self.errand = _Errand(portal, self._hold)
        self.errand.future.add_done_callback(self._pass_on_failure)

    async def _hold(self) -> None:
        async with self._manager as value:
            self.entered.set_result(value)
            await self._left.wait()

    def _pass_on_failure(self, held: concurrent.futures.Future[None]) -> None:
        if not self.entered.done():
            self.entered.set_exception(held.exception())

    def leave(self) -> _Errand[None]:
        if not self.entered.done():
            self.errand.cancel()
        with contextlib.suppress(UsageError):
            self._portal._post(self._left.set)
        return self.errand


class Portal:
    """Lets other threads run trio code in a nursery. Make it on the trio side."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.nursery = nursery
        self._token = trio.lowlevel.current_trio_token()
        self._thread = threading.current_thread()

    def _post(self, function: Callable[[], object]) -> None:
        try:
            if not self._thread.is_alive():
                raise trio.RunFinishedError
            self._token.run_sync_soon(contextvars.copy_context().run, function)
        except trio.RunFinishedError:
            raise UsageError(_CLOSED) from None

    def _refuse_own_thread(self) -> None:
        if threading.current_thread() is self._thread:
            raise UsageError("a blocking call from the trio thread would never end: in a tool, await ctx.run")

    def call(self, function: Callable[[*Ts], Awaitable[T]], *arguments: *Ts) -> T:
        """Run a trio function and block. Ctrl-C cancels it, and is raised once it has stopped."""
        self._refuse_own_thread()
        return _Errand(self, lambda: function(*arguments)).wait()

    async def acall(self, function: Callable[[*Ts], Awaitable[T]], *arguments: *Ts) -> T:
        """Run a trio function from asyncio. Cancellation is raised once the function has stopped."""
        return await _Errand(self, lambda: function(*arguments)).await_on_asyncio()

    def soon(self, function: Callable[[], T]) -> concurrent.futures.Future[T]:
        """Have trio call a quick sync function, before any call made after this one."""
        future: concurrent.futures.Future[T] = concurrent.futures.Future()

        def call_it() -> None:
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

        self._post(call_it)
        return future

    def read(self, function: Callable[[], T]) -> T:
        """Call a quick sync function between two steps of trio's tasks, blocking until then."""
        return function() if threading.current_thread() is self._thread else self.soon(function).result()

    @contextlib.contextmanager
    def enter(self, manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
        """Hold a trio context manager open. It is not told what the block raises, and cannot hide it."""
        self._refuse_own_thread()
        holding = _Holding(self, manager)
        try:
            yield holding.entered.result()
        except BaseException:
            with contextlib.suppress(Exception):
                holding.leave().wait()
            raise
        holding.leave().wait()

    @contextlib.asynccontextmanager
    async def aenter(self, manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        """As `enter`, from asyncio."""
        holding = _Holding(self, manager)
        try:
            await _when_done(holding.entered).wait()
            yield holding.entered.result()
        except BaseException:
            with contextlib.suppress(Exception):
                await holding.leave().await_on_asyncio()
            raise
        await holding.leave().await_on_asyncio()


class Bridge(Portal):
    """A portal to a trio thread of its own. Close it, or use it in a `with` or `async with` block."""

    def __init__(self) -> None:
        started = threading.Event()
        self._ended: concurrent.futures.Future[None] = concurrent.futures.Future()

        async def serve() -> None:
            async with trio.open_nursery() as nursery:
                Portal.__init__(self, nursery)
                started.set()
                await trio.sleep_forever()

        def run() -> None:
            try:
                trio.run(serve)
            finally:
                self._ended.set_result(None)
                started.set()

        # A daemon, so that a bridge which is never closed, as in a notebook, lets the process end.
        threading.Thread(target=run, name="terzetto trio", daemon=True).start()
        started.wait()

    def _stop(self) -> None:
        with contextlib.suppress(UsageError):
            self._post(self.nursery.cancel_scope.cancel)

    def close(self) -> None:
        """Cancel every call, and wait for the thread to end."""
        self._refuse_own_thread()
        self._stop()
        self._thread.join()

    async def aclose(self) -> None:
        """As `close`, from asyncio."""
        self._stop()
        await _when_done(self._ended).wait()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


async def run_on_asyncio(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[T]) -> T:
    """From trio, await something on another thread's asyncio loop, in a task of its own.

    Cancellation cancels that task and waits for it. If it returns all the same, its result is kept.
    """
    token, stopped = trio.lowlevel.current_trio_token(), trio.Event()
    tasks: list[asyncio.Future[T]] = []

    def start() -> None:
        tasks.append(asyncio.ensure_future(awaitable))
        tasks[0].add_done_callback(lambda _: token.run_sync_soon(stopped.set))

    loop.call_soon_threadsafe(start)
    try:
        await stopped.wait()
    except trio.Cancelled:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        with trio.CancelScope(shield=True):
            await stopped.wait()
        if tasks[0].cancelled() or tasks[0].exception():
            raise
    if tasks[0].cancelled():
        # asyncio's own exception is no `Exception`, and would take down every task on the trio side.
        raise concurrent.futures.CancelledError("the task was cancelled on its asyncio loop")
    return tasks[0].result()
