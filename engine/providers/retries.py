"""How long to wait after a failure."""

from __future__ import annotations

import random
from collections.abc import Sequence

from ..protocol.errors import ProviderError

FIRST_BACKOFF = 0.5
# A server that asks for more has a daily quota or a long outage, which the caller should hear of.
LONGEST_WAIT = 300.0
# A request that the server always refuses, while it serves others, must end too.
REFUSALS_PER_RETRY = 5


def is_overload(error: ProviderError) -> bool:
    """Whether a passing failure is one that fewer requests would cure."""
    return error.failure == "transient" and (
        error.status == 529
        or (error.status == 503 and error.retry_after is not None)
        or "overload" in f"{error.code} {error.message}".lower()
    )


def is_too_long(error: ProviderError) -> bool:
    return (error.retry_after or 0) > LONGEST_WAIT


def retry_delay(error: ProviderError, failures: Sequence[ProviderError], max_retries: int) -> float | None:
    """For one request. A throttled one is sent back at once, to wait at the gate with the others."""
    earlier = sum(failure.failure == error.failure for failure in failures)
    if is_too_long(error):
        return None
    if error.failure == "throttled":
        return 0.0 if earlier < REFUSALS_PER_RETRY * max_retries else None
    if earlier >= max_retries:
        return None
    return (error.retry_after or 0) + random.uniform(0.5, 1) * min(FIRST_BACKOFF * 2.0 ** min(earlier, 6), 30)


def cooldown(error: ProviderError, strikes: int, *, is_alone: bool) -> float:
    """For everyone. `strikes` counts the pauses since a request was last answered, this one included."""
    if error.retry_after is not None:
        seconds = max(error.retry_after, 0.01)
        if strikes > 2 and not is_alone:
            # Some servers always name the same short time. Much work is lost if we give up too soon.
            seconds = max(seconds, min(seconds * 8.0 ** min(strikes - 2, 5), 60))
    elif strikes == 1 and not is_alone:
        # Narrowing may be all that it takes.
        seconds = 0.1
    else:
        # Four of these outlast a per-minute quota.
        seconds = min(4.0 ** min(strikes - 1, 3), 60)
    # Other processes were told the same.
    return seconds * random.uniform(1, 1.1)
