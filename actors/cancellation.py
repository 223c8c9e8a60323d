"""Tidies a cancellation on its way up."""

import trio

from .tree import logger


def bare(group: BaseExceptionGroup[BaseException]) -> BaseException:
    """The one exception to raise for a group of our making.

    Our tasks catch every `Exception`, so what is left is cancellation or the likes of `KeyboardInterrupt`.
    """
    first = group.exceptions[0]
    if all(type(each) is trio.Cancelled for each in group.exceptions):
        return first
    error: BaseException = group.split(trio.Cancelled)[1] or first
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def without_failures(group: BaseExceptionGroup[BaseException], culprit: str) -> BaseException:
    """A nursery in the user's code can fail just as it is cancelled. That is logged, and goes no further."""
    failures, rest = group.split(Exception)
    if failures:
        logger.error("%s raised while it was being cancelled", culprit, exc_info=failures)
    assert rest
    return rest


def release_frames(cancellation: BaseException) -> None:
    """A nursery keeps each task's `Cancelled` until the last is gone, and a traceback keeps its frames.

    With thousands of subagents that brings on full garbage collections, which cost more than the rest.
    """
    cancellation.__traceback__ = cancellation.__context__ = None
