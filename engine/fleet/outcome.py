"""How a run on a worker ended, as others can tell from its journal."""

from ..protocol.entries import Ended
from ..protocol.errors import FleetError, PromptRejected
from ..protocol.ledger import Ledger


def ending_of(id: str, ledger: Ledger, *, was_cancelled: bool) -> Ended:
    """For a conversation whose workflow has ended. A cancellation may have come too late to matter."""
    ended = ledger.ended
    if ended is None:
        if not was_cancelled:
            raise FleetError(f"{id!r} has not ended, and the fleet is not at work on it: wake it")
        return Ended("cancelled", 0)
    if ended.status == "complete" and not ledger.items:
        raise PromptRejected(f"a hook on the worker rejected the input of {id!r}")
    return ended
