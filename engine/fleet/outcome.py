"""How a run on a worker ended, as others can tell from its journal."""

from ..protocol.entries import Ended
from ..protocol.errors import FleetError, PromptRejected, RunFailed
from ..protocol.ledger import Ledger


def ending_of(id: str, ledger: Ledger, *, was_cancelled: bool) -> Ended:
    """For a conversation whose workflow has ended. A cancellation may have come too late to matter."""
    ended = ledger.ended
    if was_cancelled and (ended is None or ended.status != "complete" or ledger.queued):
        return Ended("cancelled", 0)
    if ended is None:
        raise FleetError(f"{id!r} has not ended, and the fleet is not at work on it: wake it")
    if ended.status == "failed":
        raise RunFailed(f"the run of {id!r} failed with {ended.reason}", ended.reason or "")
    if ended.status == "complete" and not ledger.items:
        raise PromptRejected(f"a hook on the worker rejected the input of {id!r}")
    return ended
