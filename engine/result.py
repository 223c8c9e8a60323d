"""`Result`: how a run ended."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Generic, cast

from attrs import field, frozen
from typing_extensions import TypeVar

from .conversation import Conversation
from .protocol.detection import Verdict
from .protocol.entries import Status
from .protocol.errors import InvalidArguments, InvalidOutput
from .protocol.ledger import Ledger
from .protocol.model import Response
from .protocol.pending import Pending
from .protocol.steps import Steps
from .protocol.usage import Usage

OutputT = TypeVar("OutputT", default=str)


@frozen(eq=False)
class Result(Generic[OutputT]):
    """How a run ended. Get one from `engine.run` or `run.result`.

    Attributes:
        status: `"failed"` appears only on the partial result that an error carries.
        reason: Why it stopped: a stop condition's name, `"budget_requests"` and its like,
            `"loop_detected"`, `"interrupted"`, `"length"`, `"refusal"` or `"content_filter"`.
        text: That of the last response.
        usage: What this run spent, subagents included. `conversation.usage` also has earlier runs.
        steps: The root agent's rounds, those before a pause included.
        verdict: The loop that stopped the run, if one did.
    """

    status: Status
    reason: str | None
    text: str
    usage: Usage
    conversation: Conversation
    response: Response | None = field(repr=False)
    steps: Steps = field(repr=False)
    verdict: Verdict | None = field(repr=False)
    _parse: Callable[[str], Any] | None = field(repr=False)

    @property
    def pending(self) -> list[Pending]:
        """What the run awaits, at any depth."""
        return self.conversation.pending

    @functools.cached_property
    def output(self) -> OutputT:
        """The answer, as the agent's `output` type. Raises `InvalidOutput` if the run ended without one."""
        how = f"{self.status} ({self.reason})" if self.reason else self.status
        if not self._has_answer():
            raise InvalidOutput(f"the run is {how} and has no output; any partial answer is in `text`")
        try:
            output = self._parse(self.text) if self._parse else self.text
        except InvalidArguments as error:
            raise InvalidOutput(f"the run is {how}, and its last text is no valid output: {error}") from None
        return cast("OutputT", output)

    def _has_answer(self) -> bool:
        """Half a summary, or half a number, would pass for a whole one."""
        if self.status == "complete":
            return True
        if self.status == "cancelled" or self.reason == "interrupted" or self.response is None:
            return False
        return not self.response.calls and self.response.finish_reason == "stop"


def result_of(
    parse: Callable[[str], Any] | None,
    ledger: Ledger,
    status: Status,
    reason: str | None,
    usage: Usage,
    conversation: Conversation,
) -> Result[Any]:
    response = ledger.response
    text = response.text if response else ""
    return Result(status, reason, text, usage, conversation, response, ledger.steps, ledger.verdict, parse)
