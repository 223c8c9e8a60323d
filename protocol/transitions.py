"""What each kind of entry does to a ledger. Every transition is in this file.

    ┌────────▶ REQUEST ── a response with calls ──▶ round: calls become `ready`
    │             │                                    │ each has an output: its outcome,
    │             │ a response with none               │ or a placeholder if it is a task
    │             ▼                                    ▼
    └── news ── WAIT for tasks ─▶ PAUSE ◀───────── the round closes, into the history
                  │                only pendings are left
                  ▼
                 END

Two rules keep every history valid. A round enters it whole, and only once each call has an output.
News (input, notices and late results) queues up, and enters only when a request is sent.

A pending is recorded by the loop whose call waits, and by every loop above it. Answers come in at
the root and travel down as mail for the call that leads there. So each ledger decides alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from attrs import evolve

from . import entries as e
from . import history, notices, reasons, routes
from .calls import CallState, Note, Round
from .items import Call, Item, Message, Output
from .model import Response
from .steps import CallResult, Step
from .usage import NO_USAGE

if TYPE_CHECKING:
    from .ledger import Ledger


# Runs.


def _began(ledger: Ledger, entry: e.Began) -> None:
    if entry.fresh:
        ledger.begin_afresh(entry.key)
        ledger.wants_reply = bool(ledger.queued) or ledger.ends_unanswered()
    elif _is_budget_halt(ledger.halt):
        ledger.halt = ledger.halt_before_budget  # This run has a budget of its own to judge by.
    if ledger.ended and ledger.ended.status == "failed":
        ledger.nudges = {}
    if entry.key is not None:
        ledger.keys.setdefault(entry.key, ledger.position)
        ledger.key = entry.key
    if ledger.created_at is None:
        ledger.created_at = entry.at
    ledger.signer = entry.signer or ledger.signer
    ledger.began, ledger.ended, ledger.asked_since_began = entry, None, False
    ledger.unfunded = {}
    ledger.ready = {key: ledger.open[key] for key in sorted(ledger.busy, key=routes.call_order)}


def _ended(ledger: Ledger, entry: e.Ended) -> None:
    ledger.ended, ledger.wanted = entry, None
    if ledger.began:
        ledger.seconds += max(entry.at - ledger.began.at, 0)


def _halted(ledger: Ledger, entry: e.Halted) -> None:
    if not _is_budget_halt(ledger.halt):
        ledger.halt_before_budget = ledger.halt
    ledger.halt, ledger.unreviewed = entry, None
    if entry.notice:
        ledger.queued.append(Message("user", entry.notice))


def _is_budget_halt(halt: e.Halted | None) -> bool:
    return halt is not None and reasons.is_budget(halt.reason)


def _interrupted(ledger: Ledger, entry: e.Interrupted) -> None:
    ledger.interrupted = True
    ledger.consumed_choice = None
    ledger.wants_reply = ledger.has_input and not entry.rests


def _dismissed(ledger: Ledger, entry: e.Dismissed) -> None:
    ledger.dismissed, ledger.has_results = True, False


def _reviewed(ledger: Ledger, entry: e.Reviewed) -> None:
    ledger.params = ledger.params | entry.params
    ledger.unreviewed = None


def _detected(ledger: Ledger, entry: e.Detected) -> None:
    verdict = entry.verdict
    if verdict.action == "stop":
        ledger.verdict = verdict
        _halted(ledger, e.Halted(reasons.LOOP))
    elif verdict.action == "block" and ledger.round:
        for index in verdict.calls:
            ledger.round.calls[index].blocked = verdict.message
    elif verdict.action in ("steer", "escalate"):
        _warn(ledger, verdict.message)
        if verdict.action == "escalate":
            ledger.escalating = verdict


def _warn(ledger: Ledger, text: str) -> None:
    """All the warnings before one request make one message, which says each thing once."""
    if ledger.warning is None or ledger.warning not in ledger.queued:
        ledger.warning = Message("user", text)
        ledger.queued.append(ledger.warning)
    elif text not in ledger.warning.text:
        index = ledger.queued.index(ledger.warning)
        ledger.warning = ledger.queued[index] = Message("user", f"{ledger.warning.text}\n{text}")


def _state_changed(ledger: Ledger, entry: e.StateChanged) -> None:
    ledger.state[entry.tool] = ledger.state.get(entry.tool, {}) | entry.changes


# News and requests.


def _input(ledger: Ledger, entry: e.Input) -> None:
    if entry.key is not None:
        ledger.keys[entry.key] = ledger.position
    ledger.queued += entry.items
    ledger.call_ids.update([item.call_id for item in entry.items if type(item) is Call])
    ledger.last_input = len(ledger.happenings)
    ledger.happenings.append("input")
    ledger.wants_reply = ledger.has_input = True


def _nudged(ledger: Ledger, entry: e.Nudged) -> None:
    ledger.nudge = entry
    ledger.nudges[entry.objection] = ledger.nudges.get(entry.objection, 0) + 1
    if entry.text:
        ledger.queued.append(Message("user", entry.text))
    ledger.wants_reply |= entry.asks


def _add_to_history(ledger: Ledger, items: Iterable[Item]) -> None:
    items = list(items)
    ledger.items += items
    if ledger.window is not ledger.items:
        ledger.window += items
    ledger.estimate += sum(map(history.size, items))


def _requested(ledger: Ledger, entry: e.Requested) -> None:
    ledger.tally.requests += 1
    ledger.tally.unknown_requests += 1
    if entry.presumed:
        ledger.tally.add(entry.presumed)
    if entry.purpose in ("compaction", "repair"):
        return
    if ledger.was_cut and not ledger.queued:
        ledger.queued.append(Message("user", notices.ANSWER_AGAIN))
    if ledger.queued:
        _add_to_history(ledger, ledger.news())
        ledger.queued = []
    ledger.asked, ledger.unreviewed, ledger.asked_since_began = entry, None, True
    ledger.judged = len(ledger.happenings)
    ledger.wants_reply = True
    ledger.has_results = ledger.interrupted = ledger.dismissed = ledger.was_cut = ledger.has_input = False
    if entry.escalated and ledger.escalating:
        ledger.escalations += 1
        ledger.escalating = None


def _charged(ledger: Ledger, entry: e.Charged) -> None:
    ledger.tally.add(entry.usage).unknown_requests -= 1


def _cut(ledger: Ledger, entry: e.Cut) -> None:
    ledger.response = Response((Message("assistant", entry.text),))
    _add_to_history(ledger, ledger.response.items)
    ledger.was_cut = True


def _responded(ledger: Ledger, entry: e.Responded) -> None:
    assert ledger.round is None
    response = ledger.response = entry.response
    calls = [CallState(f"{ledger.position}.{n}", call) for n, call in enumerate(response.calls)]
    ledger.happenings.append(response)
    ledger.judged = len(ledger.happenings)
    ledger.nudge, ledger.compactions = None, 0
    ledger.is_answer = not calls and response.finish_reason != "pause"
    if ledger.asked and ledger.asked.presumed:
        ledger.tally.add(ledger.asked.presumed, -1).add(entry.presumed or NO_USAGE)
    if usage := response.usage:
        ledger.tally.add(usage).unknown_requests -= 1
        if usage.input_tokens:
            ledger.estimate, ledger.is_measured = usage.input_tokens, True
    if ledger.asked and not ledger.asked.escalated and (calls or ledger.asked.forced is None):
        ledger.consumed_choice = ledger.asked.forced
    ledger.wants_reply = ledger.has_input or (response.finish_reason == "pause" and not calls)
    if not calls:
        _add_to_history(ledger, response.items)
        return
    ledger.round = Round(response, calls, len(calls))
    ledger.nudges.pop("hook", None)
    for state in calls:
        ledger.open[state.key] = ledger.ready[state.key] = state
        ledger.busy.add(state.key)
        ledger.call_ids.add(state.call.call_id)


def _compacted(ledger: Ledger, entry: e.Compacted) -> None:
    ledger.window = [*entry.items, *ledger.window[entry.replaces :]]
    ledger.estimate, ledger.is_measured = sum(map(history.size, ledger.window)), False
    ledger.compactions += 1


# Calls.


def _repaired(ledger: Ledger, entry: e.Repaired) -> None:
    state = ledger.open[entry.key]
    state.call = evolve(state.call, name=entry.name, arguments=entry.arguments)
    state.repaired = True


def _admitted(ledger: Ledger, entry: e.Admitted) -> None:
    state = ledger.tasks[entry.key] = ledger.open[entry.key]
    state.arguments, state.admitted_at = entry.arguments, entry.at


def _started(ledger: Ledger, entry: e.Started) -> None:
    state = ledger.open[entry.key]
    if not state.started:
        ledger.tally.tool_calls += 1
    state.started = True
    if entry.arguments is not None:
        state.arguments = entry.arguments


def _backgrounded(ledger: Ledger, entry: e.Backgrounded) -> None:
    state = ledger.tasks[entry.key] = ledger.open[entry.key]
    state.late = True
    _give_output(ledger, state, Output(state.call.call_id, entry.placeholder))


def _finished(ledger: Ledger, entry: e.Finished) -> None:
    state = ledger.open.pop(entry.key)
    state.outcome, state.mail = entry, None
    ledger.busy.discard(entry.key)
    ledger.ready.pop(entry.key, None)
    ledger.unfunded.pop(entry.key, None)
    if state.pending or state.below:
        _withdrawn(ledger, e.Withdrawn(state.awaited_ids()))
    if state.late:
        ledger.queued.append(state)
        ledger.happenings.append(CallResult(state.call, entry))
        ledger.has_results |= not ledger.dismissed or entry.status != "cancelled"
    else:
        ledger.tasks.pop(entry.key, None)
        _give_output(ledger, state, Output(state.call.call_id, entry.content, entry.status != "completed"))


def _give_output(ledger: Ledger, state: CallState, output: Output) -> None:
    assert ledger.round
    assert state.output is None
    state.output = output
    ledger.round.missing -= 1
    if not ledger.round.missing:
        _close_round(ledger, ledger.round)


def _close_round(ledger: Ledger, round: Round) -> None:
    ledger.round = None
    _add_to_history(ledger, round.response_items() + [state.output for state in round.calls if state.output])
    step = Step(round.response, tuple([CallResult(state.call, state.outcome) for state in round.calls]))
    ledger.steps.add(step)
    ledger.happenings.append(step)
    if ledger.halt and not _is_budget_halt(ledger.halt):
        # The model called tools in its final turn. Asking once more could go on for ever.
        ledger.halt = evolve(ledger.halt, final=False)
        return
    ledger.unreviewed = step
    # After a deferral the model would only be able to say that it is waiting.
    if not (ledger.interrupted or any(state.is_deferred for state in round.calls)):
        ledger.wants_reply = True


# Pendings and children.


def _reconsider(ledger: Ledger, state: CallState) -> None:
    """A call that has begun to wait is no longer busy, and one that has stopped is ready again."""
    if state.waits:
        ledger.busy.discard(state.key)
    elif state.key not in ledger.busy:
        ledger.busy.add(state.key)
        ledger.ready[state.key] = state


def _locate(ledger: Ledger, pending_id: str) -> tuple[CallState, bool]:
    """The call that waits for a pending, and whether it does so through a child."""
    state = ledger.open[routes.call_towards(ledger.route, pending_id)]
    return state, routes.child_towards(ledger.route, pending_id) is not None


def _paused(ledger: Ledger, entry: e.Paused) -> None:
    pending = entry.pending
    state, is_below = _locate(ledger, pending.id)
    ledger.pendings[pending.id] = ledger.awaited[pending.id] = pending
    if pending.task_id is not None:
        ledger.deferred[pending.task_id] = pending.id
    if not is_below:
        state.pending, state.answer = pending, None
        _reconsider(ledger, state)
    elif state.below is None:
        state.below = {pending.id}
    else:
        state.below.add(pending.id)


def _answered(ledger: Ledger, entry: e.Answered) -> None:
    answer = ledger.answers[entry.answer.id] = entry.answer
    del ledger.awaited[answer.id]
    ledger.interrupted = False
    state, is_below = _locate(ledger, answer.id)
    if is_below:
        assert state.below
        state.below.remove(answer.id)
        state.post(answer)
    else:
        state.answer = answer
    _reconsider(ledger, state)


def _reopened(ledger: Ledger, entry: e.Reopened) -> None:
    del ledger.answers[entry.id]
    _paused(ledger, e.Paused(ledger.pendings[entry.id]))


def _withdrawn(ledger: Ledger, entry: e.Withdrawn) -> None:
    for pending_id in entry.ids:
        del ledger.awaited[pending_id]
        state = ledger.open.get(routes.call_towards(ledger.route, pending_id))
        if state and state.below:
            state.below.discard(pending_id)


def _sent(ledger: Ledger, entry: e.Sent) -> None:
    state = ledger.open[entry.key]
    state.post(Note(f"note:{ledger.position}", entry.message))
    _reconsider(ledger, state)


def _suspended(ledger: Ledger, entry: e.Suspended) -> None:
    if entry.reason:
        ledger.unfunded[entry.key] = entry.reason
        return
    state = ledger.open[entry.key]
    state.suspended = len(state.mail or ()) <= entry.seen
    ledger.busy.discard(entry.key)
    _reconsider(ledger, state)


def _spawned(ledger: Ledger, entry: e.Spawned) -> None:
    assert entry.child  # An empty key would make a journal its own child.
    ledger.unjoined.add(entry.child)


def _joined(ledger: Ledger, entry: e.Joined) -> None:
    ledger.unjoined.discard(entry.child)
    if before := ledger.children.get(entry.child):
        ledger.tally.add(before, -1)
    ledger.tally.add(entry.usage)
    ledger.children[entry.child] = entry.usage


def _placed(ledger: Ledger, entry: e.Placed) -> None:
    ledger.placed[entry.child] = entry


def _wanted(ledger: Ledger, entry: e.Wanted) -> None:
    ledger.wanted = entry


def _allowed(ledger: Ledger, entry: e.Allowed) -> None:
    ledger.wanted = None


TRANSITIONS: dict[type, Callable[[Ledger, Any], None]] = {
    e.Began: _began,
    e.Input: _input,
    e.Nudged: _nudged,
    e.Requested: _requested,
    e.Responded: _responded,
    e.Charged: _charged,
    e.Cut: _cut,
    e.Repaired: _repaired,
    e.Admitted: _admitted,
    e.Started: _started,
    e.Backgrounded: _backgrounded,
    e.Finished: _finished,
    e.Paused: _paused,
    e.Answered: _answered,
    e.Reopened: _reopened,
    e.Withdrawn: _withdrawn,
    e.Sent: _sent,
    e.Spawned: _spawned,
    e.Joined: _joined,
    e.Placed: _placed,
    e.Wanted: _wanted,
    e.Allowed: _allowed,
    e.Suspended: _suspended,
    e.StateChanged: _state_changed,
    e.Reviewed: _reviewed,
    e.Halted: _halted,
    e.Interrupted: _interrupted,
    e.Dismissed: _dismissed,
    e.Detected: _detected,
    e.Compacted: _compacted,
    e.Ended: _ended,
}
