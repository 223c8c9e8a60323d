"""Temporal's client, from trio. It needs asyncio, so it lives on a loop in a thread of its own."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import trio
from temporalio import exceptions
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from ..bridge import run_on_asyncio
from ..protocol.errors import FleetError, FleetUnreachable, RunFailed
from .workflow import ConversationWorkflow, Wake

T = TypeVar("T")

_RPC_TIMEOUT = 20.0
_RECONNECT_DELAY = 0.5
_CALLS_AT_ONCE = 32  # So that a wide fan-out queues here, where no timeout runs.
_REFUSALS = (
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
)


@contextlib.asynccontextmanager
async def open_link(address: str, options: Mapping[str, Any], lease: float) -> AsyncIterator[Link]:
    loop, closing = asyncio.new_event_loop(), asyncio.Event()

    def serve() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(closing.wait())

    thread = threading.Thread(target=serve, name="terzetto temporal", daemon=True)
    thread.start()
    try:
        try:
            connecting = asyncio.wait_for(Client.connect(address, **options), _RPC_TIMEOUT)
            client = await run_on_asyncio(loop, connecting)
        except (RuntimeError, ValueError, TimeoutError) as error:
            raise FleetUnreachable(f"no Temporal server answers at {address}") from error
        yield Link(loop, client, address, lease)
    finally:
        loop.call_soon_threadsafe(closing.set)
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(thread.join)


class Link:
    """Each method raises `FleetError` if the server refuses, or `FleetUnreachable`."""

    def __init__(self, loop: asyncio.AbstractEventLoop, client: Client, address: str, lease: float) -> None:
        self.loop = loop
        self.client = client
        self._address = address
        self._lease = lease
        self._calls = trio.CapacityLimiter(_CALLS_AT_ONCE)

    async def call(self, awaitable: Awaitable[T]) -> T:
        try:
            return await run_on_asyncio(self.loop, awaitable)
        except RPCError as error:
            if error.status in _REFUSALS:
                raise FleetError(f"the Temporal server at {self._address} refused: {error}") from error
            raise FleetUnreachable(f"the Temporal server at {self._address} failed: {error}") from error

    async def wake(self, queue: str, id: str) -> None:
        async with self._calls:
            # If this were cut short, it could reach the server after the cancellation that follows it.
            with trio.CancelScope(shield=True):
                await self.call(
                    self.client.start_workflow(
                        ConversationWorkflow.run,
                        Wake(id, self._lease),
                        id=_workflow_id(queue, id),
                        task_queue=queue,
                        start_signal="wake",
                        rpc_timeout=timedelta(seconds=_RPC_TIMEOUT),
                    )
                )

    async def wait(self, queue: str, id: str) -> bool:
        """Wait until the conversation rests, and say whether it was cancelled. Raises `RunFailed`."""
        try:
            await self._ended(queue, id)
        except WorkflowFailureError as failure:
            cause = failure.cause
            if isinstance(cause, exceptions.CancelledError | exceptions.TerminatedError):
                return True
            raise _explained(id, cause.__cause__ or cause) from None
        return False

    async def cancel(self, queue: str, id: str) -> None:
        """Returns once the conversation has stopped, however that came about."""
        cancel = partial(self._handle(queue, id).cancel, rpc_timeout=timedelta(seconds=_RPC_TIMEOUT))
        async with self._calls:
            await self.call(_if_known(cancel))
        with contextlib.suppress(WorkflowFailureError):
            await self._ended(queue, id)

    async def _ended(self, queue: str, id: str) -> None:
        handle = self._handle(queue, id)
        while True:
            with contextlib.suppress(FleetUnreachable):
                return await self.call(_if_known(handle.result))
            # A long poll fails with its connection. This request is retried, and fails only with the server.
            await trio.sleep(_RECONNECT_DELAY)
            await self.call(_if_known(partial(handle.describe, rpc_timeout=timedelta(seconds=_RPC_TIMEOUT))))

    def _handle(self, queue: str, id: str) -> WorkflowHandle[Any, None]:
        return self.client.get_workflow_handle(_workflow_id(queue, id))


def _workflow_id(queue: str, id: str) -> str:
    return f"{queue}/{id}"


async def _if_known(request: Callable[[], Awaitable[object]]) -> None:
    """Temporal forgets a workflow some time after it has ended."""
    try:
        await request()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


def _explained(id: str, cause: BaseException) -> FleetError:
    if not isinstance(cause, exceptions.ApplicationError):
        return RunFailed(f"every worker that took {id!r} up died or fell silent", "TimeoutError")
    if cause.type == FleetError.__name__:
        return FleetError(cause.message)
    return RunFailed(cause.message, cause.type or "")
