"""The guarantees about what a model is sent: Paired, Delivered and Stable."""

from collections import Counter
from collections.abc import Iterable, Iterator

from ...protocol import jsontext, notices, routes
from ...protocol.entries import Answered, Backgrounded, Finished, Reopened
from ...protocol.items import Item, Message
from ...protocol.ledger import Ledger
from ...protocol.model import FunctionDefinition
from ...protocol.wire.codec import is_from_model
from ..histories import pairing_fault
from ..trace import Delivery, RequestRecord, Trace


def paired(trace: Trace) -> Iterator[str]:
    """In every request each call has exactly one output, in call order."""
    for number, request in enumerate(trace.requests, 1):
        if fault := pairing_fault(request.items):
            yield f"in request {number}, {fault}"


def stable(trace: Trace) -> Iterator[str]:
    """Earlier items never change between requests, except at a recorded compaction."""
    latest: dict[str, RequestRecord] = {}
    for number, request in enumerate(trace.requests, 1):
        if request.is_side:
            continue
        before, latest[request.route] = latest.get(request.route, request), request
        if before.compactions == request.compactions and request.items[: len(before.items)] != before.items:
            yield f"request {number} changes what an earlier one had sent"
        if before is not request and before.compactions == request.compactions and not before.run.crashed:
            said, follows = (
                before.response.items if before.response else (),
                request.items[len(before.items) :],
            )
            if said and not (follows and is_from_model(follows[0])):
                yield f"in request {number}, a response does not follow the history that it answered"
        if request.is_fixed and _preamble(before) != _preamble(request):
            yield f"request {number} changes the instructions or the tools"


def _preamble(request: RequestRecord) -> object:
    settings = request.settings
    return settings.instructions, [tool for tool in settings.tools if isinstance(tool, FunctionDefinition)]


def delivered(trace: Trace) -> Iterator[str]:
    """What was accepted enters the history once, in order and in time. What was refused does not."""
    if not (trace.deliveries or any(body.spec.lifecycle != "sync" for body in trace.bodies)):
        return
    ledgers = {route: Ledger(route, entries) for route, entries in trace.journals.items()}
    yield from _steering(trace, _said(ledgers[""].transcript()) if "" in ledgers else [])
    yield from _answers(trace)
    for delivery in trace.deliveries:
        if delivery.task_id and (child := ledgers.get(routes.join(*routes.split_task_id(delivery.task_id)))):
            yield from _counted(delivery, _said(child.transcript()), is_due=_is_complete(child))
    for route, ledger in ledgers.items():
        yield from _late_results(trace, route, ledger)


def _said(items: Iterable[Item]) -> list[str]:
    return [item.text for item in items if type(item) is Message and item.role == "user"]


def _is_complete(ledger: Ledger) -> bool:
    return ledger.ended is not None and ledger.ended.status == "complete"


def _counted(delivery: Delivery, said: list[str], *, is_due: bool) -> Iterator[str]:
    count = said.count(delivery.text)
    if count > (delivery.accepted is not False) or (delivery.accepted and is_due and not count):
        how = "refused" if delivery.accepted is False else "accepted"
        yield f"{delivery.text!r} was {how}, and is in the history {count} times"


def _steering(trace: Trace, said: list[str]) -> Iterator[str]:
    messages = [it for it in trace.deliveries if not (it.answer or it.task_id)]
    # A hook may rewrite two messages to the same text, which then tells nothing.
    messages = [it for it in messages if sum(other.text == it.text for other in messages) == 1]
    for message in messages:
        # A letter waits in the inbox, and is accepted only when a run takes it from there.
        yield from _counted(message, said, is_due=not message.is_letter or trace.is_over)
        if message.is_letter or not (message.accepted and message.settled and message.text in said):
            continue
        sent = [it for it in trace.requests if not (it.route or it.is_side)]
        sent_by_then = sent[: sum(it.started < message.settled for it in sent) + 1]
        is_owed = bool(sent) and sent[-1].started > message.settled
        if not any(message.text in _said(it.items) for it in sent_by_then):
            if is_owed:
                yield f"{message.text!r} was accepted, and left out of the next request"
            elif trace.result and trace.result.status == "complete":
                yield f"{message.text!r} was accepted, and the run completed without sending it"
        for later in messages:
            if later.sent > message.settled and later.text in said[: said.index(message.text)]:
                yield f"{later.text!r} overtook {message.text!r}"


def _answers(trace: Trace) -> Iterator[str]:
    root = trace.journals.get("", [])
    taken = Counter(entry.answer.id for entry in root if type(entry) is Answered)
    taken.subtract(entry.id for entry in root if type(entry) is Reopened)
    for pending_id, count in taken.items():
        if count > 1:
            yield f"{pending_id} was answered {count} times"
    for delivery in trace.deliveries:
        if delivery.answer and delivery.accepted and delivery.answer.id not in taken:
            yield f"the answer to {delivery.answer.id} was accepted, and is not journaled"


def _late_results(trace: Trace, route: str, ledger: Ledger) -> Iterator[str]:
    entries = trace.journals[route]
    late = {entry.key for entry in entries if type(entry) is Backgrounded}
    settled = [entry for entry in entries if type(entry) is Finished and entry.key in late]
    shown = [
        jsontext.decode(line)["task_id"]
        for text in _said(ledger.transcript())
        if text.startswith(notices.LATE_RESULTS)
        for line in text.split("\n")[1:]
    ]
    if shown != (expected := [ledger.task_id(ledger.tasks[entry.key]) for entry in settled]):
        yield f"the tasks {expected} settled, and the history has the results of {shown}"
    if _is_complete(ledger):
        if ledger.open:
            yield f"a run completed while its calls {list(ledger.open)} were open"
        unsent = [news for news in ledger.queued if getattr(news, "outcome", None)]
        if unsent and not ledger.dismissed:
            yield "a run completed without showing the model a task's result"
