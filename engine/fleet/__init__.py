"""Runs and subagents on many machines: Temporal dispatches them, and the store holds their state.

docs/fleet.md is the guide. To learn how it works, read these in order:

    workflow.py   all that Temporal knows: wake a conversation until it rests
    shift.py      one worker's turn at one conversation
    remote.py     a subagent placed on the fleet, from its parent's side
    lending.py    how one budget holds across processes
"""

from ..extras import require

require("temporalio", extra="temporal")

from ..protocol.errors import FleetError, FleetUnreachable, RunFailed  # noqa: E402
from .fleet import Fleet, Temporal  # noqa: E402
from .shift import RunInfo  # noqa: E402

__all__ = ["Fleet", "FleetError", "FleetUnreachable", "RunFailed", "RunInfo", "Temporal"]
