"""Nurseries whose exception groups never reach the caller."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from .actors.cancellation import bare


@asynccontextmanager
async def open_background() -> AsyncIterator[trio.Nursery]:
    """A nursery whose tasks are cancelled when the block ends. What the block raises comes out as it is."""
    raised: BaseException | None = None
    try:
        async with trio.open_nursery() as nursery:
            try:
                yield nursery
            except trio.Cancelled:
                raise
            except BaseException as error:
                raised = error
            finally:
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        raised = raised or bare(group)
    except trio.Cancelled as cancelled:
        raised = raised or cancelled
    if raised:
        raise raised
