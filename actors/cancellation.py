"""Tidies a cancellation on its way up."""

from .tree import logger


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
    cancellation.__traceback__ = None
