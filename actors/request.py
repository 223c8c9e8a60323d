"""One request, through all its attempts: budget, timeout, retries and fallback."""

from __future__ import annotations

from collections.abc import Sequence

import trio
from attrs import evolve

from ..protocol import history, jsontext
from ..protocol.entries import Charged, Cut, Entry, Requested, Responded
from ..protocol.errors import ProviderError, UsageError
from ..protocol.events import (
    ArgumentsDelta,
    ArgumentsStarted,
    Event,
    RequestEnded,
    RequestRetracted,
    RequestStarted,
    TextDelta,
    Throttled,
)
from ..protocol.hooks import PostModelCall
from ..protocol.items import Item
from ..protocol.model import MAX_CALLS_PER_RESPONSE, Model, Request, Response, Settings
from ..protocol.usage import NO_USAGE, Price, Usage
from .mailbox import confirm
from .seat import Seat
from .spend import Hold

_NEVER_SENT = Usage(requests=-1)


async def ask(
    seat: Seat, settings: Settings, intent: Requested, items: Sequence[Item] | None = None
) -> Response:
    """Get a response and journal it. Raises `ProviderError` or `Exhausted`.

    With `items` this is a side request, of which only the usage is kept.
    """
    fallback = iter(seat.spec.fallback)
    failures: list[ProviderError] = []
    while True:
        attempt = _Attempt(seat, settings, intent, items)
        try:
            response = await attempt.make()
        except ProviderError as error:
            delay = seat.spec.model.retry_delay(error, failures) if error.retryable else None
            failures.append(error)
            if delay is not None:
                seat.publish(Throttled("retry", delay))
                await trio.sleep(delay)
            elif (error.retryable or error.status == 404) and (model := next(fallback, None)):
                settings, failures = evolve(settings, model=model), []
            else:
                raise
        else:
            if seat.spec.hooks:
                duration = trio.current_time() - attempt.sent_at
                await seat.hook(PostModelCall(response, duration, intent.purpose, attempt.turn))
            return response


def require_price(model: Model, name: str) -> None:
    if not (model.reports_cost or model.price(name)):
        raise UsageError(
            f"a cost budget needs the price of {name!r}, which its server does not report: "
            f"give the provider prices={{{name!r}: Price(input=..., output=...)}}"
        )


def _priced(usage: Usage, price: Price | None) -> Usage:
    return evolve(usage, cost=price.of(usage)) if price and usage.cost is None else usage


def _unreported(response: Response, charged: Usage, hold: Hold) -> Usage | None:
    """What the budget was charged beyond the usage that the response has."""
    cost = hold.cost if charged.cost is None else charged.cost
    if response.usage is None:
        return Usage(presumed_tokens=charged.total_tokens, presumed_cost=cost)
    return Usage(presumed_cost=cost) if charged.cost is None and cost else None


def _preamble_tokens(settings: Settings) -> int:
    if _preamble_tokens not in settings.memo:
        settings.memo[_preamble_tokens] = len(jsontext.encode((settings.instructions, settings.tools))) // 4
    return int(settings.memo[_preamble_tokens])


class _Attempt:
    def __init__(
        self, seat: Seat, settings: Settings, intent: Requested, items: Sequence[Item] | None
    ) -> None:
        self._seat = seat
        self._settings = settings
        self._intent = intent
        self._side_items = items
        self._shown: list[Event] = []
        self._timeout: trio.CancelScope | None = None
        self._streaming_calls: dict[int, ArgumentsStarted] | None = None
        self._is_sent = False
        self.sent_at = 0.0
        self.turn = len(seat.ledger.steps)

    async def make(self) -> Response:
        seat, spend = self._seat, self._seat.tree.spend
        price = seat.spec.model.price(self._settings.model)
        if spend.budget.cost is not None:
            try:
                require_price(seat.spec.model, self._settings.model)
            except UsageError as error:
                seat.tree.fail(error)  # The caller's mistake, even where only a subagent meets it.
                raise
        estimate = self._estimate()
        hold = await spend.reserve(self._settings.model, estimate, price, self.waiting)
        usage: Usage | None = None
        presumed = hold.presumed
        self._record(evolve(self._intent, presumed=presumed) if presumed else self._intent)
        try:
            response = await self._respond(estimate)
            if (usage := response.usage) and price:
                response = evolve(response, usage=(usage := _priced(usage, price)))
            elif usage is None:
                # It stays unknown in the accounts, but the budget must be charged something.
                usage = _priced(Usage(estimate, sum(map(history.size, response.items))), price)
        except BaseException as error:
            refused = isinstance(error, ProviderError) and (error.status or 0) >= 400 and not self._shown
            if isinstance(error, ProviderError) and error.usage:
                self._charge(usage := _priced(error.usage, price), presumed)
            elif refused or not self._is_sent:
                usage = NO_USAGE
                self._charge(NO_USAGE if self._is_sent else _NEVER_SENT, presumed)
            if self._is_sent:
                self._end_without_response(error)
            raise
        finally:
            spend.settle(hold, usage, sent=self._is_sent)
        if self._side_items is None:
            items = history.with_unique_ids(response.items, seat.ledger.call_ids, seat.ledger.position)
            response = response if items is response.items else evolve(response, items=items)
            seat.record(Responded(response, presumed and _unreported(response, usage, hold)))
        elif response.usage:
            self._charge(response.usage, presumed)
        seat.publish(RequestEnded(self.turn, self._intent.purpose, response))
        return response

    def _estimate(self) -> int:
        ledger = self._seat.ledger
        if self._side_items is not None:
            return _preamble_tokens(self._settings) + sum(map(history.size, self._side_items))
        return ledger.next_estimate + (0 if ledger.is_measured else _preamble_tokens(self._settings))

    def _charge(self, usage: Usage, presumed: Usage | None) -> None:
        self._record(Charged(usage - presumed if presumed else usage))

    def _record(self, entry: Entry) -> None:
        # A repair is asked for by a call's task, which is not the loop's own.
        if self._intent.purpose == "repair":
            self._seat.mailbox.post(entry)
        else:
            self._seat.record(entry)

    async def _respond(self, estimate: int) -> Response:
        seat = self._seat
        if seat.tree.writer and self._intent.purpose == "repair":
            await confirm(seat.mailbox)
        elif seat.tree.writer:
            await seat.tree.writer.flush()
        if self._side_items is None:
            request = Request(
                self._settings, seat.ledger.window, seat.session, seat.tree.id, seat.memo, estimate
            )
        else:
            request = Request(self._settings, self._side_items, seat.session, seat.tree.id, {}, estimate)
        if seconds := seat.spec.limits.request_timeout:
            with trio.CancelScope() as self._timeout:
                response = await seat.spec.model.respond(request, self)
            if self._timeout.cancelled_caught:
                raise ProviderError(f"no complete response within {seconds:g} s", failure="transient")
        else:
            response = await seat.spec.model.respond(request, self)
        if len(response.items) > MAX_CALLS_PER_RESPONSE and len(response.calls) > MAX_CALLS_PER_RESPONSE:
            raise ProviderError(f"the response has more than {MAX_CALLS_PER_RESPONSE} calls")
        return response

    def _end_without_response(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self._seat.publish(
                RequestRetracted(self.turn, self._intent.purpose, str(error), getattr(error, "status", None))
            )
            return
        if text := "".join([event.text for event in self._shown if type(event) is TextDelta]):
            self._seat.record(Cut(text))
        self._seat.publish(RequestEnded(self.turn, self._intent.purpose, None))

    # What the model calls.

    @property
    def wants_wire(self) -> bool:
        log = self._seat.tree.events
        return log is not None and log.replay.wire

    def waiting(self, reason: str, seconds: float | None = None) -> None:
        self._seat.publish(Throttled(reason, seconds))

    def sending(self) -> None:
        seat = self._seat
        self._is_sent, self.sent_at = True, trio.current_time()
        if self._timeout:
            self._timeout.deadline = self.sent_at + (seat.spec.limits.request_timeout or 0)
        if seat.plan and seat.plan.watches_input:
            self._streaming_calls = {}
        seat.publish(RequestStarted(self.turn, self._settings.model, self._intent.purpose))

    async def deliver(self, events: Sequence[Event]) -> None:
        if self._side_items is not None:
            return
        self._shown += events
        if log := self._seat.tree.events:
            log.publish(self._seat.origin, events)
            if log.brakes:
                await log.hold_back()
        if self._streaming_calls is not None:
            await self._tell_tools(events, self._streaming_calls)

    async def _tell_tools(self, events: Sequence[Event], calls: dict[int, ArgumentsStarted]) -> None:
        assert self._seat.plan
        for event in events:
            if type(event) is ArgumentsStarted:
                call, text = calls.setdefault(event.index, event), None
            elif type(event) is ArgumentsDelta and event.index in calls:
                call, text = calls[event.index], event.text
            else:
                continue
            if (tool := self._seat.plan.tools.get(call.tool)) and tool.watch_input:
                await tool.watch_input(self._seat, call.call_id, text)
