"""What a detector tells the loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Protocol

from attrs import field, frozen

from ..errors import UsageError
from ..jsontext import JsonObject
from ..options import whole

if TYPE_CHECKING:
    from ..model import Response
    from ..steps import CallResult, Step

Action = Literal["observe", "steer", "escalate", "block", "stop"]


@frozen
class Verdict:
    """A loop was seen.

    Attributes:
        message: For the model: what repeats, and a request to try something else.
        calls: The indexes, among the response's calls, of those that `block` refuses.
    """

    detector: str
    action: Action
    streak: int
    fingerprint: str
    message: str
    tool: str | None = None
    arguments: JsonObject | None = None
    calls: tuple[int, ...] = ()


@frozen
class Escalation:
    """Help for a stuck agent, for one request: a stronger model, OpenRouter's advisor, or both.

    Attributes:
        advisor: True, or parameters for the advisor.
        limit: How many times one conversation may escalate.
    """

    model: str | None = None
    advisor: bool | JsonObject = False
    limit: int = field(default=2, validator=whole(1))

    def __attrs_post_init__(self) -> None:
        if not self.model and self.advisor is False:
            raise UsageError("Escalation needs a model, an advisor or both")


class Watch(Protocol):
    """Follows one conversation. The same transcript always gives the same verdicts.

    A resumed loop rebuilds its watch by showing it the journaled steps again.
    """

    @property
    def remembers_earlier_runs(self) -> bool:
        """Whether streaks outlast new input from the user."""

    def before(self, response: Response, *, can_escalate: bool) -> Sequence[Verdict]:
        """Judge a response, before any of its calls runs."""

    def after(self, step: Step, *, can_escalate: bool) -> Sequence[Verdict]:
        """Judge a finished round."""

    def news(self, result: CallResult | None = None) -> None:
        """A task's late result has arrived or, with none, input from the user."""
