"""What an interrupt makes of each open call: the foreground ends, and tasks go on."""

from ..protocol.calls import CallState
from .scribe import Scribe
from .seat import Seat


def break_off_round(seat: Seat, scribe: Scribe) -> None:
    """The turn and the pool have stopped. Give every call of the round its output."""
    ledger, tasks = seat.ledger, scribe.tasks
    for state in list(ledger.open.values()):
        job = tasks.live.get(state.key)
        if state.waits:
            if _holds_its_round(seat, state):
                scribe.record(state.broken_off())
        elif job and job.tool.lifecycle == "sync":
            tasks.cancel(state, "The call was interrupted.")
        elif job:
            tasks.send_to_background(job)
        elif state.late or (state.answer and state.answer.verb != "approve"):
            ledger.ready[state.key] = state  # It was only passing through the pool, as a task or a result.
        else:
            scribe.record(state.broken_off())


def _holds_its_round(seat: Seat, state: CallState) -> bool:
    """Whether a call that awaits an answer is in the foreground: neither a task, nor about to be one."""
    assert seat.plan
    tool = seat.plan.tools.get(state.call.name)
    return not (state.late or (state.suspended and tool and tool.lifecycle == "background"))
