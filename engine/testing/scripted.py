"""`ScriptedModel`: a provider that plays exact scenarios, with no network."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeAlias

import trio
from attrs import evolve, field, frozen

from ..protocol import jsontext
from ..protocol.errors import ProviderError
from ..protocol.events import ArgumentsDelta, ArgumentsStarted, Event, ReasoningDelta, TextDelta
from ..protocol.items import Call, Item, Message, Reasoning
from ..protocol.model import Attempt, FinishReason, Request, Response
from ..protocol.usage import Price, Usage
from ..shapes import to_json

_DEFAULT_USAGE = Usage(input_tokens=10, output_tokens=5)


class ScriptError(AssertionError):
    """The run and its script disagree."""


def call(name: str, arguments: Mapping[str, Any] | str | None = None, /, **named: Any) -> Call:
    """A tool call for a script. A string is taken as the raw arguments, valid or not."""
    text = (
        arguments if isinstance(arguments, str) else jsontext.dumps(to_json({**(arguments or {}), **named}))
    )
    return Call("", name, text)


@frozen(init=False)
class Reply:
    """A step with more to it than what is said.

    Attributes:
        pace: Seconds before each delta. Without it they all come at once.
        delay: Seconds between the deltas and the end of the response.
        error: Raised in place of that end.
    """

    items: tuple[Item, ...]
    finish_reason: FinishReason | None = None
    usage: Usage | None = _DEFAULT_USAGE
    pace: float = 0
    delay: float = 0
    error: Exception | None = field(default=None, eq=False)

    def __init__(
        self,
        *said: str | Item,
        finish_reason: FinishReason | None = None,
        usage: Usage | None = _DEFAULT_USAGE,
        pace: float = 0,
        delay: float = 0,
        error: Exception | None = None,
    ) -> None:
        items = tuple(Message("assistant", each) if isinstance(each, str) else each for each in said)
        self.__attrs_init__(items, finish_reason, usage, pace, delay, error)


Said: TypeAlias = str | Item | Sequence[str | Item] | Reply | Exception
ScriptStep: TypeAlias = Said | Callable[[Request], Said | Awaitable[Said]]


class ScriptedModel:
    """Answers each request with the next step: text, `call(...)`, a list of them, a `Reply` or an error.

    A step may also be a function of the `Request`. As a context manager, this fails if steps are left.

    Args:
        by_model: A script for each model name, for trees whose agents ask in no fixed order.
        otherwise: The step for every request that no script has one for.
        max_retries: For retryable errors, which are retried after a second.

    Attributes:
        requests: Every request so far, unless `record` is off.
    """

    def __init__(
        self,
        *steps: ScriptStep,
        by_model: Mapping[str, Sequence[ScriptStep]] | None = None,
        otherwise: ScriptStep | None = None,
        max_retries: int = 2,
        prices: Mapping[str, Price] | None = None,
        record: bool = True,
    ) -> None:
        self._scripts = {None: deque(steps)} | {name: deque(each) for name, each in (by_model or {}).items()}
        self._otherwise = otherwise
        self._max_retries = max_retries
        self._prices = prices or {}
        self._records = record
        self.requests: list[Request] = []

    def __enter__(self) -> ScriptedModel:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.assert_used()

    def assert_used(self) -> None:
        """Raise `ScriptError` if steps are left, as leaving its `with` block does."""
        if left := [step for script in self._scripts.values() for step in script]:
            raise ScriptError(
                f"{len(left)} of the script's steps were never asked for, starting with {left[0]!r}"
            )

    def connect(self, resources: object) -> ScriptedModel:
        return self

    @property
    def reports_cost(self) -> bool:
        return False

    def price(self, model: str) -> Price | None:
        return self._prices.get(model)

    def retry_delay(self, error: ProviderError, failures: Sequence[ProviderError]) -> float | None:
        return (error.retry_after or 1.0) if len(failures) < self._max_retries else None

    async def respond(self, request: Request, attempt: Attempt) -> Response:
        await trio.lowlevel.checkpoint()
        attempt.sending()
        if self._records:
            request = evolve(request, items=tuple(request.items))
            self.requests.append(request)
        reply = await self._next(request)
        deltas = deltas_of(reply.items)
        if reply.pace:
            for delta in deltas:
                await trio.sleep(reply.pace)
                await attempt.deliver([delta])
        elif deltas:
            await attempt.deliver(deltas)
        if reply.delay:
            await trio.sleep(reply.delay)
        if reply.error:
            raise reply.error
        has_calls = any(isinstance(item, Call) for item in reply.items)
        reason = reply.finish_reason or ("tool_calls" if has_calls else "stop")
        return Response(reply.items, reason, reply.usage, "scripted", request.settings.model)

    async def _next(self, request: Request) -> Reply:
        script = self._scripts.get(request.settings.model, self._scripts[None])
        step: Any = script.popleft() if script else self._otherwise
        if step is None:
            last = request.items[-1] if request.items else None
            raise ScriptError(
                f"the script has no step for a request to {request.settings.model!r} after {last!r}"
            )
        if callable(step):
            step = step(request)
            step = await step if inspect.isawaitable(step) else step
        if isinstance(step, Exception):
            raise step
        if isinstance(step, Reply):
            return step
        return Reply(*step) if isinstance(step, list | tuple) else Reply(step)


def deltas_of(items: Sequence[Item]) -> list[Event]:
    deltas: list[Event] = []
    for index, item in enumerate(items):
        if isinstance(item, Call):
            deltas += [
                ArgumentsStarted(item.call_id, item.name, index),
                ArgumentsDelta(item.arguments, index),
            ]
        elif isinstance(item, Message | Reasoning) and item.text:
            kind = TextDelta if isinstance(item, Message) else ReasoningDelta
            first, *rest = item.text.split(" ")
            deltas += [kind(word, index) for word in (first, *[f" {word}" for word in rest]) if word]
    return deltas
