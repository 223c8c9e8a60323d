"""The ledger folds a journal, one entry at a time, and says what is owed next.

A fresh run, a resume after an approval, a webhook's result, the final turn and recovery after a
crash are all the same thing here: fold, then do what is owed. Every transition is in this file.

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

import enum
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Literal, TypeAlias

from attrs import evolve

from . import entries as e
from . import history, notices, routes
from .calls import CallState, Note, Round
from .detection import Verdict
from .items import Call, Item, Message, Output
from .jsontext import JsonObject
from .model import Response
from .pending import Answer, Pending
from .steps import CallResult, Step, Steps
from .usage import NO_USAGE, Tally, Usage

LOOP = "loop_detected"
BUDGET = "budget_"
_CUT_SHORT = ("length", "refusal", "content_filter")

Happening: TypeAlias = Response | Step | CallResult | Literal["input"]


class Owed(enum.Enum):
    REQUEST = enum.auto()
    GATHER = enum.auto()  # Results are in, and others may follow: request soon.
    WAIT = enum.auto()
    PAUSE = enum.auto()
    END = enum.auto()


def _is_for_budget(halt: e.Halted | None) -> bool:
    return halt is not None and halt.reason.startswith(BUDGET)


class Ledger:
    """The state of one agent's conversation. Only `apply` changes it."""

    def __init__(self, route: str = "", entries: Iterable[e.Entry] = ()) -> None:
        self.route = route
        self.position = 0

        # The conversation.
        self.items: list[Item] = []
        self.window = self.items  # What requests send. A compaction makes it a list of its own.
        self.estimate = 0  # The window's size in tokens.
        self.is_measured = False  # Whether that began as a server's count, with tools and instructions.
        self.queued: list[Item | CallState] = []
        self._has_input = False  # Whether any of the queue came from outside.
        self.happenings: list[Happening] = []  # What a loop detector would have seen.
        self.last_input = self.judged = 0  # Indexes into those.
        self.call_ids: set[str] = set()
        self.keys: dict[str, int] = {}  # Of runs and inputs, with the position of each.
        self.state: dict[str | None, JsonObject] = {}
        self.tally = Tally()
        self.escalations = 0
        self._warning: Message | None = None

        # Calls, children and pendings.
        self.round: Round | None = None
        self.open: dict[str, CallState] = {}
        self.ready: dict[str, CallState] = {}  # Those that became able to go on; the loop takes them.
        self.busy: set[str] = set()  # Those that need nothing from outside.
        self.unfunded: dict[str, str] = {}  # Subagents among those that this run cannot pay for, and why.
        self.tasks: dict[str, CallState] = {}
        self.children: dict[str, Usage] = {}
        self.unjoined: set[str] = set()
        self.placed: dict[str, e.Placed] = {}
        self.wanted: e.Wanted | None = None
        self.pendings: dict[str, Pending] = {}  # All that there have been, here and below.
        self.answers: dict[str, Answer] = {}
        self.awaited: dict[str, Pending] = {}
        self.deferred: dict[str, str] = {}  # From a deferred tool's own id to the pending's.

        self.signer: str | None = None
        self.began: e.Began | None = None
        self.ended: e.Ended | None = None
        self.asked: e.Requested | None = None
        self.asked_since_began = False
        self._begin_afresh(None)
        for entry in entries:
            self.apply(entry)

    def _begin_afresh(self, key: str | None) -> None:
        self.key = key
        self.steps = Steps()
        self.response: Response | None = None
        self.spent_before = self.tally.usage() if self.position else NO_USAGE
        self.seconds = 0.0
        self.params: JsonObject = {}
        self.consumed_choice: str | None = None
        self.halt: e.Halted | None = None
        self._halt_before: e.Halted | None = None  # The one that a spent budget stands in front of.
        self.verdict: Verdict | None = None
        self.escalating: Verdict | None = None
        self.nudges: dict[str, int] = {}
        self.nudge: e.Nudged | None = None
        self.compactions = 0  # Since the last response.
        self.unreviewed: Step | None = None
        self.interrupted = False
        self.dismissed = False
        self.was_cut = self._is_answer = False
        self.wants_reply = False  # The model has something to react to at once.
        self.has_results = False  # It has late results to react to.

    def apply(self, entry: e.Entry) -> None:
        self._FOLDS[type(entry)](self, entry)
        self.position += 1

    def owed(self) -> Owed:
        may_ask = self.round is None and not self.silenced
        if may_ask and self.wants_reply:
            return Owed.REQUEST
        if self.unfunded and self.busy <= self.unfunded.keys():
            return Owed.PAUSE if self.awaited else Owed.END
        if may_ask and self.has_results:
            return Owed.GATHER if self.busy else Owed.REQUEST
        if self.busy:
            return Owed.WAIT
        return Owed.PAUSE if self.open else Owed.END

    @property
    def silenced(self) -> bool:
        """Whether the run may send no more requests."""
        return self.halt is not None and not self.halt.final

    @property
    def stop_reason(self) -> str | None:
        """Why a run that ends now is not complete."""
        if self.silenced:
            return self.halt.reason if self.halt else None
        if self.unfunded:
            return next(iter(self.unfunded.values()))
        if self.interrupted:
            return "interrupted"
        if self.response and self.is_cut_short:
            return self.response.finish_reason
        return self.halt.reason if self.halt else None

    @property
    def is_cut_short(self) -> bool:
        return self.response is not None and self.response.finish_reason in _CUT_SHORT

    @property
    def has_answered(self) -> bool:
        """Whether the last thing the model did was to finish a response with no calls."""
        return self.response is not None and self._is_answer and not self.was_cut

    @property
    def next_estimate(self) -> int:
        """The tokens of the next request's history."""
        return self.estimate + sum(map(history.size, self._news())) if self.queued else self.estimate

    @property
    def usage(self) -> Usage:
        return self.tally.usage()

    def task_id(self, state: CallState) -> str:
        return (state.pending and state.pending.task_id) or routes.task_id(self.route, state.key)

    def transcript(self) -> list[Item]:
        """The whole history, with the open round and the queue after it.

        Only a call that awaits an answer lacks its output.
        """
        items = list(self.items)
        if self.round:
            items += self._round_items(self.round)
            for state in self.round.calls:
                if state.output:
                    items.append(state.output)
                elif not (state.waits or state.below):
                    told = notices.INTERRUPTED if state.started else notices.NOT_RUN
                    items.append(Output(state.call.call_id, notices.error_text(told), is_error=True))
        return items + self._news()

    # Runs.

    def _began(self, entry: e.Began) -> None:
        if entry.fresh:
            self._begin_afresh(entry.key)
            self.wants_reply = bool(self.queued) or self.ends_unanswered()
        elif _is_for_budget(self.halt):
            self.halt = self._halt_before  # This run has a budget of its own to judge by.
        if self.ended and self.ended.status == "failed":
            self.nudges = {}
        if entry.key is not None:
            self.keys.setdefault(entry.key, self.position)
            self.key = entry.key
        self.signer = entry.signer or self.signer
        self.began, self.ended, self.asked_since_began = entry, None, False
        self.unfunded = {}
        self.ready = {key: self.open[key] for key in sorted(self.busy, key=routes.call_order)}

    def ends_unanswered(self) -> bool:
        last = self.window[-1] if self.window else None
        return type(last) is Output or (type(last) is Message and last.role != "assistant")

    def _ended(self, entry: e.Ended) -> None:
        self.ended, self.wanted = entry, None
        if self.began:
            self.seconds += max(entry.at - self.began.at, 0)

    def _halted(self, entry: e.Halted) -> None:
        if not _is_for_budget(self.halt):
            self._halt_before = self.halt
        self.halt, self.unreviewed = entry, None
        if entry.notice:
            self.queued.append(Message("user", entry.notice))

    def _interrupted(self, entry: e.Interrupted) -> None:
        self.interrupted = True
        self.consumed_choice = None
        self.wants_reply = self._has_input

    def _dismissed(self, entry: e.Dismissed) -> None:
        self.dismissed, self.has_results = True, False

    def _reviewed(self, entry: e.Reviewed) -> None:
        self.params = self.params | entry.params
        self.unreviewed = None

    def _detected(self, entry: e.Detected) -> None:
        verdict = entry.verdict
        if verdict.action == "stop":
            self.verdict = verdict
            self._halted(e.Halted(LOOP))
        elif verdict.action == "block" and self.round:
            for index in verdict.calls:
                self.round.calls[index].blocked = verdict.message
        elif verdict.action in ("steer", "escalate"):
            self._warn(verdict.message)
            if verdict.action == "escalate":
                self.escalating = verdict

    def _warn(self, text: str) -> None:
        """All the warnings before one request make one message, which says each thing once."""
        if self._warning is None or self._warning not in self.queued:
            self._warning = Message("user", text)
            self.queued.append(self._warning)
        elif text not in self._warning.text:
            index = self.queued.index(self._warning)
            self._warning = self.queued[index] = Message("user", f"{self._warning.text}\n{text}")

    def _state_changed(self, entry: e.StateChanged) -> None:
        self.state[entry.tool] = self.state.get(entry.tool, {}) | entry.changes

    # News and requests.

    def _input(self, entry: e.Input) -> None:
        if entry.key is not None:
            self.keys[entry.key] = self.position
        self.queued += entry.items
        self.call_ids.update([item.call_id for item in entry.items if type(item) is Call])
        self.last_input = len(self.happenings)
        self.happenings.append("input")
        self.wants_reply = self._has_input = True

    def _nudged(self, entry: e.Nudged) -> None:
        self.nudge = entry
        self.nudges[entry.objection] = self.nudges.get(entry.objection, 0) + 1
        if entry.text:
            self.queued.append(Message("user", entry.text))
        self.wants_reply |= entry.asks

    def _news(self) -> list[Item]:
        """The queue as items, with each run of late results as one message."""
        items: list[Item] = []
        results: list[tuple[str, str, str, e.Finished]] = []
        for news in (*self.queued, None):
            if isinstance(news, CallState):
                assert news.outcome
                results.append((news.call.name, self.task_id(news), news.call.call_id, news.outcome))
                continue
            if results:
                items.append(notices.late_results(results))
                results = []
            if news is not None:
                items.append(news)
        return items

    def _extend(self, items: Iterable[Item]) -> None:
        items = list(items)
        self.items += items
        if self.window is not self.items:
            self.window += items
        self.estimate += sum(map(history.size, items))

    def _requested(self, entry: e.Requested) -> None:
        self.tally.requests += 1
        self.tally.unknown_requests += 1
        if entry.presumed:
            self.tally.add(entry.presumed)
        if entry.purpose in ("compaction", "repair"):
            return
        if self.was_cut and not self.queued:
            self.queued.append(Message("user", notices.ANSWER_AGAIN))
        if self.queued:
            self._extend(self._news())
            self.queued = []
        self.asked, self.unreviewed, self.asked_since_began = entry, None, True
        self.judged = len(self.happenings)
        self.wants_reply = True
        self.has_results = self.interrupted = self.dismissed = self.was_cut = self._has_input = False
        if entry.escalated and self.escalating:
            self.escalations += 1
            self.escalating = None

    def _charged(self, entry: e.Charged) -> None:
        self.tally.add(entry.usage).unknown_requests -= 1

    def _cut(self, entry: e.Cut) -> None:
        self.response = Response((Message("assistant", entry.text),))
        self._extend(self.response.items)
        self.was_cut = True

    def _responded(self, entry: e.Responded) -> None:
        assert self.round is None
        response = self.response = entry.response
        calls = [CallState(f"{self.position}.{n}", call) for n, call in enumerate(response.calls)]
        self.happenings.append(response)
        self.judged = len(self.happenings)
        self.nudge, self.compactions = None, 0
        self._is_answer = not calls and response.finish_reason != "pause"
        if self.asked and self.asked.presumed:
            self.tally.add(self.asked.presumed, -1).add(entry.presumed or NO_USAGE)
        if usage := response.usage:
            self.tally.add(usage).unknown_requests -= 1
            if usage.input_tokens:
                self.estimate, self.is_measured = usage.input_tokens, True
        if self.asked and not self.asked.escalated and (calls or self.asked.forced is None):
            self.consumed_choice = self.asked.forced
        self.wants_reply = self._has_input or (response.finish_reason == "pause" and not calls)
        if not calls:
            self._extend(response.items)
            return
        self.round = Round(response, calls, len(calls))
        self.nudges.pop("hook", None)
        for state in calls:
            self.open[state.key] = self.ready[state.key] = state
            self.busy.add(state.key)
            self.call_ids.add(state.call.call_id)

    def _compacted(self, entry: e.Compacted) -> None:
        self.window = [*entry.items, *self.window[entry.replaces :]]
        self.estimate, self.is_measured = sum(map(history.size, self.window)), False
        self.compactions += 1

    # Calls.

    def _repaired(self, entry: e.Repaired) -> None:
        state = self.open[entry.key]
        state.call = evolve(state.call, name=entry.name, arguments=entry.arguments)
        state.repaired = True

    def _admitted(self, entry: e.Admitted) -> None:
        state = self.tasks[entry.key] = self.open[entry.key]
        state.arguments, state.admitted_at = entry.arguments, entry.at

    def _started(self, entry: e.Started) -> None:
        state = self.open[entry.key]
        if not state.started:
            self.tally.tool_calls += 1
        state.started = True
        if entry.arguments is not None:
            state.arguments = entry.arguments

    def _backgrounded(self, entry: e.Backgrounded) -> None:
        state = self.tasks[entry.key] = self.open[entry.key]
        state.late = True
        self._tell(state, Output(state.call.call_id, entry.placeholder))

    def _finished(self, entry: e.Finished) -> None:
        state = self.open.pop(entry.key)
        state.outcome, state.mail = entry, None
        self.busy.discard(entry.key)
        self.ready.pop(entry.key, None)
        self.unfunded.pop(entry.key, None)
        if state.pending or state.below:
            self._withdrawn(e.Withdrawn(self.awaited_by(state)))
        if state.late:
            self.queued.append(state)
            self.happenings.append(CallResult(state.call, entry))
            self.has_results |= not self.dismissed or entry.status != "cancelled"
        else:
            self.tasks.pop(entry.key, None)
            self._tell(state, Output(state.call.call_id, entry.content, entry.status != "completed"))

    def _tell(self, state: CallState, output: Output) -> None:
        assert self.round
        assert state.output is None
        state.output = output
        self.round.missing -= 1
        if not self.round.missing:
            self._close(self.round)

    def _close(self, round: Round) -> None:
        self.round = None
        self._extend(self._round_items(round) + [state.output for state in round.calls if state.output])
        step = Step(round.response, tuple([CallResult(state.call, state.outcome) for state in round.calls]))
        self.steps.add(step)
        self.happenings.append(step)
        if self.halt and not _is_for_budget(self.halt):
            # The model called tools in its final turn. Asking once more could go on for ever.
            self.halt = evolve(self.halt, final=False)
            return
        self.unreviewed = step
        # After a deferral the model would only be able to say that it is waiting.
        if not (self.interrupted or any(state.is_deferred for state in round.calls)):
            self.wants_reply = True

    @staticmethod
    def _round_items(round: Round) -> list[Item]:
        calls = iter(round.calls)
        return [next(calls).call if type(item) is Call else item for item in round.response.items]

    # Pendings and children.

    def awaited_by(self, state: CallState) -> tuple[str, ...]:
        own = [state.pending.id] if state.pending and state.answer is None else []
        return (*own, *sorted(state.below or ()))

    def _reconsider(self, state: CallState) -> None:
        if state.waits:
            self.busy.discard(state.key)
        elif state.key not in self.busy:
            self.busy.add(state.key)
            self.ready[state.key] = state

    def _locate(self, pending_id: str) -> tuple[CallState, bool]:
        """The call that waits for a pending, and whether it does so through a child."""
        state = self.open[routes.call_towards(self.route, pending_id)]
        return state, routes.child_towards(self.route, pending_id) is not None

    def _paused(self, entry: e.Paused) -> None:
        pending = entry.pending
        state, is_below = self._locate(pending.id)
        self.pendings[pending.id] = self.awaited[pending.id] = pending
        if pending.task_id is not None:
            self.deferred[pending.task_id] = pending.id
        if not is_below:
            state.pending, state.answer = pending, None
            self._reconsider(state)
        elif state.below is None:
            state.below = {pending.id}
        else:
            state.below.add(pending.id)

    def _answered(self, entry: e.Answered) -> None:
        answer = self.answers[entry.answer.id] = entry.answer
        del self.awaited[answer.id]
        self.interrupted = False
        state, is_below = self._locate(answer.id)
        if is_below:
            assert state.below
            state.below.remove(answer.id)
            state.post(answer)
        else:
            state.answer = answer
        self._reconsider(state)

    def _reopened(self, entry: e.Reopened) -> None:
        del self.answers[entry.id]
        self._paused(e.Paused(self.pendings[entry.id]))

    def _withdrawn(self, entry: e.Withdrawn) -> None:
        for pending_id in entry.ids:
            del self.awaited[pending_id]
            state = self.open.get(routes.call_towards(self.route, pending_id))
            if state and state.below:
                state.below.discard(pending_id)

    def _sent(self, entry: e.Sent) -> None:
        state = self.open[entry.key]
        state.post(Note(f"note:{self.position}", entry.message))
        self._reconsider(state)

    def _suspended(self, entry: e.Suspended) -> None:
        if entry.reason:
            self.unfunded[entry.key] = entry.reason
            return
        state = self.open[entry.key]
        state.suspended = len(state.mail or ()) <= entry.seen
        self.busy.discard(entry.key)
        self._reconsider(state)

    def _spawned(self, entry: e.Spawned) -> None:
        assert entry.child  # An empty key would make a journal its own child.
        self.unjoined.add(entry.child)

    def _joined(self, entry: e.Joined) -> None:
        self.unjoined.discard(entry.child)
        if before := self.children.get(entry.child):
            self.tally.add(before, -1)
        self.tally.add(entry.usage)
        self.children[entry.child] = entry.usage

    def _placed(self, entry: e.Placed) -> None:
        self.placed[entry.child] = entry

    def _wanted(self, entry: e.Wanted) -> None:
        self.wanted = entry

    def _allowed(self, entry: e.Allowed) -> None:
        self.wanted = None

    _FOLDS: ClassVar[dict[type, Callable[[Ledger, Any], None]]] = {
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
