"""What was spent, what it costs and what may be spent."""

from __future__ import annotations

from attrs import field, frozen

from .options import number, whole


@frozen
class Usage:
    """Totals for a response, a run or a conversation, subagents included.

    Attributes:
        input_tokens: All input, the cached part included.
        output_tokens: All output, reasoning included.
        cost: Dollars, or None if no server reported a cost and no price was known.
        requests: Attempts sent, failed ones included.
        unknown_requests: Those that may have been billed but reported no usage, such as one cut short.
        presumed_tokens: What a token or cost budget was charged for those, as is `presumed_cost`.
            These are estimates, and no part of the other totals.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None
    requests: int = 0
    unknown_requests: int = 0
    tool_calls: int = 0
    presumed_tokens: int = 0
    presumed_cost: float = 0.0

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Tally().add(self).add(other).usage()

    def __sub__(self, other: Usage) -> Usage:
        return self if other is NO_USAGE else Tally().add(self).add(other, -1).usage()


NO_USAGE = Usage()


class Tally:
    """A running total, cheaper to add to than a frozen `Usage`."""

    __slots__ = (
        "cache_write_tokens",
        "cached_tokens",
        "cost",
        "input_tokens",
        "output_tokens",
        "presumed_cost",
        "presumed_tokens",
        "reasoning_tokens",
        "requests",
        "tool_calls",
        "unknown_requests",
    )

    def __init__(self) -> None:
        self.input_tokens = self.output_tokens = self.reasoning_tokens = 0
        self.cached_tokens = self.cache_write_tokens = 0
        self.requests = self.unknown_requests = self.tool_calls = self.presumed_tokens = 0
        self.presumed_cost = 0.0
        self.cost: float | None = None

    def add(self, usage: Usage, sign: int = 1) -> Tally:
        self.input_tokens += sign * usage.input_tokens
        self.output_tokens += sign * usage.output_tokens
        self.cached_tokens += sign * usage.cached_tokens
        self.cache_write_tokens += sign * usage.cache_write_tokens
        self.reasoning_tokens += sign * usage.reasoning_tokens
        self.requests += sign * usage.requests
        self.unknown_requests += sign * usage.unknown_requests
        self.tool_calls += sign * usage.tool_calls
        self.presumed_tokens += sign * usage.presumed_tokens
        self.presumed_cost += sign * usage.presumed_cost
        if usage.cost is not None:
            self.cost = (self.cost or 0.0) + sign * usage.cost
        return self

    def usage(self) -> Usage:
        return Usage(
            self.input_tokens,
            self.output_tokens,
            self.cached_tokens,
            self.cache_write_tokens,
            self.reasoning_tokens,
            # Sums of decimal prices gather binary dust that differs with their order.
            None if self.cost is None else round(self.cost, 12),
            self.requests,
            self.unknown_requests,
            self.tool_calls,
            self.presumed_tokens,
            round(self.presumed_cost, 12) or 0.0,
        )


@frozen
class Price:
    """Dollars per million tokens. Cache reads and writes cost as much as other input unless given."""

    input: float = field(validator=number())
    output: float = field(validator=number())
    cached: float | None = field(default=None, validator=number(optional=True))
    cache_write: float | None = field(default=None, validator=number(optional=True))

    def of(self, usage: Usage) -> float:
        plain = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        return (
            max(plain, 0) * self.input
            + usage.cached_tokens * (self.input if self.cached is None else self.cached)
            + usage.cache_write_tokens * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        ) / 1e6


@frozen
class Budget:
    """Limits for a whole tree of agents. What was spent before a pause still counts after it.

    Attributes:
        requests: Attempts sent, retries included. Exact.
        tool_calls: Bodies started, subagents included. Exact.
        tokens: Input and output. A request in flight holds an estimate.
        cost: Dollars. Needs a server that reports costs, or `prices` on the provider.
        seconds: Time spent running, not counting pauses.
        depth: Levels of subagents under the root.
    """

    requests: int | None = field(default=None, validator=whole(0, optional=True))
    tool_calls: int | None = field(default=None, validator=whole(0, optional=True))
    tokens: int | None = field(default=None, validator=whole(0, optional=True))
    cost: float | None = field(default=None, validator=number(optional=True))
    seconds: float | None = field(default=None, validator=number(optional=True))
    depth: int = field(default=8, validator=whole(0))
