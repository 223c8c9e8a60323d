"""The ledger folds a journal, one entry at a time, and says what is owed next.

A fresh run, a resume after an approval, a webhook's result, the final turn and recovery after a
crash are all the same thing here: fold, then do what is owed.

This file has the state and what can be read from it. `transitions.py` has all that changes it.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Literal, TypeAlias

from . import entries as e
from . import history, notices, reasons, routes
from .calls import CallState, Round
from .detection import Verdict
from .items import Item, Message, Output
from .jsontext import JsonObject
from .model import Response
from .pending import Answer, Pending
from .steps import CallResult, Step, Steps
from .transitions import TRANSITIONS
from .usage import NO_USAGE, Tally, Usage

_CUT_SHORT = ("length", "refusal", "content_filter")

Happening: TypeAlias = Response | Step | CallResult | Literal["input"]


class Owed(enum.Enum):
    REQUEST = enum.auto()
    GATHER = enum.auto()  # Results are in, and others may follow: request soon.
    WAIT = enum.auto()
    PAUSE = enum.auto()
    END = enum.auto()


class Ledger:
    """The state of one agent's conversation. Only `apply` changes it, save that the loop empties `ready`."""

    def __init__(self, route: str = "", entries: Iterable[e.Entry] = ()) -> None:
        self.route = route
        self.position = 0

        # The history.
        self.items: list[Item] = []
        self.window = self.items  # What requests send. A compaction makes it a list of its own.
        self.estimate = 0  # The window's size in tokens.
        self.is_measured = False  # Whether that began as a server's count, with tools and instructions.
        self.queued: list[Item | CallState] = []  # News for the next request. A call stands for its result.
        self.has_input = False  # Whether any of the queue came from outside.
        self.call_ids: set[str] = set()
        self.keys: dict[str, int] = {}  # Of runs and inputs, with the position of each.
        self.state: dict[str | None, JsonObject] = {}  # `ctx.local` by tool, and `ctx.shared` under None.
        self.tally = Tally()

        # Loop detection.
        self.happenings: list[Happening] = []  # All that a detector is shown, so that it can be rebuilt.
        self.last_input = 0  # The index of the latest input among those.
        self.judged = 0  # How many of them a detector has given its verdicts on.
        self.warning: Message | None = None  # The detector's latest message to the model.
        self.escalations = 0

        # Calls, by key.
        self.round: Round | None = None
        self.open: dict[str, CallState] = {}  # Those with no outcome yet.
        self.ready: dict[str, CallState] = {}  # Those that became able to go on; the loop takes them.
        self.busy: set[str] = set()  # Those that need nothing from outside.
        self.unfunded: dict[str, str] = {}  # Subagents among those that this run cannot pay for, and why.
        self.tasks: dict[str, CallState] = {}

        # Children, by key.
        self.children: dict[str, Usage] = {}  # What each had spent when it last stopped.
        self.unjoined: set[str] = set()  # Those that are running, or were at a crash.
        self.placed: dict[str, e.Placed] = {}  # Those in other processes.
        self.wanted: e.Wanted | None = None  # If this loop is such a child, the allowance that it awaits.

        # Pendings, by id, here and below.
        self.pendings: dict[str, Pending] = {}  # All that there have been.
        self.answers: dict[str, Answer] = {}
        self.awaited: dict[str, Pending] = {}
        self.deferred: dict[str, str] = {}  # From a deferred tool's own id to the pending's.

        # Runs.
        self.created_at: float | None = None  # When the first began.
        self.signer: str | None = None
        self.began: e.Began | None = None
        self.ended: e.Ended | None = None
        self.asked: e.Requested | None = None
        self.asked_since_began = False
        self.begin_afresh(None)
        for entry in entries:
            self.apply(entry)

    def begin_afresh(self, key: str | None) -> None:
        """Reset the state that lasts for one run, with all its resumes."""
        self.key = key
        self.steps = Steps()
        self.spent_before = self.usage
        self.seconds = 0.0

        # The latest response.
        self.response: Response | None = None
        self.is_answer = False  # It has no calls, and the server is done with it.
        self.was_cut = False  # It is the text that a cancelled request had shown.
        self.unreviewed: Step | None = None  # Its round, until the stop conditions have seen that.

        # The next request.
        self.wants_reply = False  # The model has something to react to at once.
        self.has_results = False  # It has late results to react to.
        self.params: JsonObject = {}  # What tools have changed in the agent's.
        self.consumed_choice: str | None = None  # A forced tool choice that has produced its call.
        self.escalating: Verdict | None = None
        self.nudge: e.Nudged | None = None
        self.nudges: dict[str, int] = {}  # How often each objection was made.
        self.compactions = 0  # Since the last response.

        # Stopping.
        self.halt: e.Halted | None = None
        self.halt_before_budget: e.Halted | None = None  # Holds again once a spent budget is renewed.
        self.verdict: Verdict | None = None  # The loop that stopped the run.
        self.interrupted = False
        self.dismissed = False  # The tasks are being cancelled, as the run is ending.

    def apply(self, entry: e.Entry) -> None:
        TRANSITIONS[type(entry)](self, entry)
        self.position += 1

    # What is owed.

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
            return reasons.INTERRUPTED
        if self.response and self.is_cut_short:
            return self.response.finish_reason
        return self.halt.reason if self.halt else None

    @property
    def is_cut_short(self) -> bool:
        return self.response is not None and self.response.finish_reason in _CUT_SHORT

    @property
    def has_answered(self) -> bool:
        """Whether the last thing the model did was to finish a response with no calls."""
        return self.response is not None and self.is_answer and not self.was_cut

    def ends_unanswered(self) -> bool:
        last = self.window[-1] if self.window else None
        return type(last) is Output or (type(last) is Message and last.role != "assistant")

    # What was said and spent.

    @property
    def usage(self) -> Usage:
        return self.tally.usage() if self.position else NO_USAGE

    @property
    def next_estimate(self) -> int:
        """The tokens of the next request's history."""
        return self.estimate + sum(map(history.size, self.news())) if self.queued else self.estimate

    def news(self) -> list[Item]:
        """The queue as items, with late results that came one after another as one message."""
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

    def transcript(self) -> list[Item]:
        """The whole history, with the open round and the queue after it.

        Only a call that awaits an answer lacks its output.
        """
        items = list(self.items)
        if self.round:
            items += self.round.response_items()
            for state in self.round.calls:
                if state.output:
                    items.append(state.output)
                elif not (state.waits or state.below):
                    told = notices.INTERRUPTED if state.started else notices.NOT_RUN
                    items.append(Output(state.call.call_id, notices.error_text(told), is_error=True))
        return items + self.news()

    def task_id(self, state: CallState) -> str:
        return (state.pending and state.pending.task_id) or routes.task_id(self.route, state.key)
