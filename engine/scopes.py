"""Nurseries whose exception groups never reach the caller."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio


def bare(group: BaseExceptionGroup[BaseException]) -> BaseException:
    """The one exception to raise for a group of our making.

    Our tasks catch every `Exception`, so what is left is cancellation or the likes of `KeyboardInterrupt`.
    """
    error: BaseException = group.split(trio.Cancelled)[1] or group
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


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
