"""Stop conditions. Each is asked after every round, with that round among the steps."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias, get_args

from .protocol.errors import UsageError
from .protocol.model import FinishReason
from .protocol.steps import Steps

StopCondition: TypeAlias = Callable[[Steps], bool | Awaitable[bool]]


def _named(name: str, condition: Callable[[Steps], bool]) -> StopCondition:
    """A condition's name is the `reason` of the runs that it stops."""
    condition.__name__ = name
    return condition


def _check_amount(condition: str, amount: float) -> None:
    if type(amount) not in (int, float) or not amount >= 0:
        raise UsageError(f"{condition} needs a number from 0 up, not {amount!r}")


def step_count_is(rounds: int) -> StopCondition:
    """Allow exactly this many rounds."""
    if type(rounds) is not int or rounds < 1:
        raise UsageError(f"step_count_is needs an integer from 1 up, not {rounds!r}")
    return _named("step_count", lambda steps: len(steps) >= rounds)


def has_tool_call(name: str) -> StopCondition:
    """Stop after the round in which this tool is called."""
    if not isinstance(name, str):
        raise UsageError(f"has_tool_call needs a tool's name, not {name!r}")
    return _named("tool_call", lambda steps: name in steps.called)


def max_tokens_used(tokens: int) -> StopCondition:
    """Stop once this agent's own responses have used so many tokens. For a hard limit, use a `Budget`."""
    _check_amount("max_tokens_used", tokens)
    return _named("max_tokens", lambda steps: steps.usage.total_tokens >= tokens)


def max_cost(dollars: float) -> StopCondition:
    """Stop once this agent's own responses have cost so much. For a hard limit, use a `Budget`."""
    _check_amount("max_cost", dollars)
    return _named("max_cost", lambda steps: (steps.usage.cost or 0) >= dollars)


def finish_reason_is(reason: FinishReason) -> StopCondition:
    """Stop after a round whose response ended for this reason."""
    if reason not in (known := get_args(FinishReason)):
        raise UsageError(f"finish_reason_is needs one of {', '.join(known)}, not {reason!r}")
    return _named("finish_reason", lambda steps: reason in steps.finish_reasons)
