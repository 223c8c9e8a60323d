"""The guarantees about what a run leaves behind: Accounted, Observed and Resumable."""

from collections import Counter
from collections.abc import Iterator

from ...protocol import events as ev
from ...protocol.entries import Cut, Responded
from ...protocol.errors import ProviderError
from ...protocol.ledger import Ledger
from ...protocol.spec import Deferral
from ...protocol.usage import NO_USAGE, Usage
from ..histories import pairing_fault
from ..trace import RequestRecord, RunRecord, Trace


def accounted(trace: Trace) -> Iterator[str]:
    """Usage is the sum over the tree, and a request cut short counts as unknown."""
    has_crashed = False
    for run in trace.runs:
        has_crashed |= run.crashed
        if run.result and not has_crashed:
            spent = _usage([request for request in trace.requests if request.run is run])
            if _of_requests(run.result.usage) != spent:
                yield f"a run reports {run.result.usage}, and the provider saw {spent}"
    if not (trace.result and trace.result.status in ("complete", "stopped")):
        return
    reported, spent = _of_requests(trace.result.conversation.usage), _usage(trace.requests)
    if not has_crashed and reported != spent:
        yield f"the conversation reports {reported}, and the provider saw {spent}"
    # A crash can lose a response, or come between journaling a request and sending it. Both are unknown.
    kept = _usage([request for request in trace.requests if not request.run.crashed])
    lost = spent.requests - spent.unknown_requests - (reported.requests - reported.unknown_requests)
    if (
        reported.requests < spent.requests
        or not kept.total_tokens <= reported.total_tokens <= spent.total_tokens
        or lost < (reported.total_tokens < spent.total_tokens)
    ):
        yield f"after a crash the conversation reports {reported}, and the provider saw {spent}"


def _of_requests(usage: Usage) -> Usage:
    cost = round(usage.cost or 0, 9)
    return Usage(
        usage.input_tokens, usage.output_tokens, 0, 0, 0, cost, usage.requests, usage.unknown_requests
    )


def _usage(requests: list[RequestRecord]) -> Usage:
    known = [it.response.usage for it in requests if it.response and it.response.usage]
    refused = sum(isinstance(it.error, ProviderError) and it.error.status is not None for it in requests)
    counts = Usage(requests=len(requests), unknown_requests=len(requests) - len(known) - refused)
    return _of_requests(sum(known, NO_USAGE) + counts)


def observed(trace: Trace) -> Iterator[str]:
    """All subscribers see the same numbered events, in which starts and ends pair up."""
    for run in trace.runs:
        if run.crashed:
            continue
        if list(map(id, run.events)) != list(map(id, run.replayed)):
            yield f"subscribers saw different events: {len(run.events)} and {len(run.replayed)} of them"
        if [event.seq for event in run.events] != list(range(1, len(run.events) + 1)):
            yield "the events are not numbered from 1 without gaps"
        if run.events:
            yield from _unpaired(run.events)
            yield from _unannounced(trace, run)


def _unpaired(events: list[ev.Event]) -> Iterator[str]:
    under_way: Counter[tuple[str, str]] = Counter()
    for event in events:
        if not isinstance(event, ev.RunStarted | ev.Notice) and not under_way[event.route, "a run"]:
            yield f"{event} is outside its agent's run"
        match event:
            case ev.RunStarted() | ev.RunEnded():
                what = "a run"
            case ev.RequestStarted() | ev.RequestEnded() | ev.RequestRetracted():
                what = "a request"
            case ev.CallStarted() | ev.CallEnded():
                what = f"call {event.key}"
            case _:
                continue
        under_way[event.route, what] += 1 if type(event).__name__.endswith("Started") else -1
        # Repairs of parallel calls are requests that overlap.
        if under_way[event.route, what] < 0 or (under_way[event.route, what] > 1 and what != "a request"):
            yield f"{event} does not pair up"
    for (route, what), count in under_way.items():
        if count:
            yield f"{what} of {route or 'the root'} starts and never ends"


def _unannounced(trace: Trace, run: RunRecord) -> Iterator[str]:
    started = {(it.route, it.path, it.key) for it in run.events if type(it) is ev.CallStarted}
    for body in trace.bodies:
        if body.run is run and (body.route, body.path, body.key) not in started:
            yield f"{body.tool} ran at {body.path} with no event"
    announced = Counter(it.path for it in run.events if type(it) is ev.RequestStarted)
    if announced != Counter(it.path for it in trace.requests if it.run is run):
        yield "the requests that were announced are not those that were sent"


def resumable(trace: Trace) -> Iterator[str]:
    """Any prefix of a journal is a conversation, and what was returned or seen survives cancellation."""
    for route, entries in trace.journals.items():
        ledger, checked = Ledger(route), 0
        for position, entry in enumerate(entries):
            try:
                ledger.apply(entry)
            except Exception as error:
                yield f"entry {position} of {route or 'the root'}, {entry}, does not fold: {error!r}"
                return
            if fault := pairing_fault(ledger.items[checked:]):
                yield f"after entry {position} of {route or 'the root'}, {fault}"
            checked = len(ledger.items)
    for body in trace.bodies:
        is_pending = type(body.result) is Deferral or (body.result is None and body.spec.lifecycle == "human")
        if body.status == "completed" and not (body.run.crashed or is_pending):
            kept = trace.outcomes(body)
            if [it.status for it in kept] not in (["completed"], ["failed"]):
                yield f"{body.tool} returned {body.result!r}, and the journal has {kept}"
    for run in trace.runs:
        if run.result and not run.crashed:
            yield from _unkept_text(run, trace)
            if trace.stored is not None:
                stored = [entry for route, entry in trace.stored[: run.durable] if not route]
                if stored != run.result.conversation.journals.get("", []):
                    yield "the store and the run's conversation differ"


def _unkept_text(run: RunRecord, trace: Trace) -> Iterator[str]:
    seen: dict[str, str] = {}
    for event in run.events:
        if type(event) is ev.TextDelta:
            seen[event.route] = seen.get(event.route, "") + event.text
        elif type(event) is ev.RequestRetracted:
            seen.pop(event.route, None)
        elif type(event) is ev.RequestEnded and (text := seen.pop(event.route, "")):
            entries = trace.journals.get(event.route, [])
            kept = [
                it.text if isinstance(it, Cut) else it.response.text
                for it in entries
                if isinstance(it, Cut | Responded)
            ]
            if text not in kept:
                yield f"a subscriber saw {text!r}, which the conversation lacks"
