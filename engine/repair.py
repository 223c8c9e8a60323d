"""One chance to mend a call that does not decode, before it reaches the gate."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeAlias

from attrs import evolve, field, frozen

from .actors.spend import Exhausted
from .output import unfenced
from .protocol import choices, jsontext
from .protocol.errors import InvalidArguments
from .protocol.items import Call, Item, Message
from .protocol.jsontext import JsonObject
from .protocol.model import FunctionDefinition, Settings
from .protocol.spec import Ask, Place, Plan
from .shapes.scalars import has_decimals
from .user_code import on_trio, settled

logger = logging.getLogger("terzetto")

_INSTRUCTIONS = (
    "A tool call's arguments were refused. Reply with only the corrected arguments, as one JSON object "
    "that fits the schema. Keep what the caller meant, and invent no values."
)


@frozen
class BrokenCall:
    """A call with an unknown name, or with arguments that are not JSON or do not fit.

    Get one from the argument of an agent's `repair`.

    Attributes:
        messages: The history that the model was answering.
        tools: The tools that may be called, by name.
    """

    call: Call
    error: InvalidArguments
    messages: Sequence[Item] = field(repr=False)
    tools: Mapping[str, FunctionDefinition] = field(repr=False)
    context: Any = field(repr=False)
    _settings: Settings = field(repr=False)
    _ask: Ask = field(repr=False)

    def mended(self, arguments: JsonObject | None = None, *, name: str | None = None) -> Call:
        """The call with other arguments, or to another tool."""
        text = self.call.arguments if arguments is None else jsontext.dumps(arguments)
        return evolve(self.call, name=name or self.call.name, arguments=text)

    async def ask(self, instructions: str, prompt: str, *, model: str | None = None) -> str:
        """Ask a model, with tools off. The request counts towards the run's usage and budget."""
        settings = choices.aside(self._settings, instructions, model)
        return (await on_trio(self._ask, settings, [Message("user", prompt)])).text


Repair: TypeAlias = Callable[[BrokenCall], Call | Awaitable[Call | None] | None]


@frozen
class ModelRepair:
    """Asks a model, by default the agent's own, to correct the arguments."""

    model: str | None = None

    async def __call__(self, broken: BrokenCall) -> Call | None:
        if (tool := broken.tools.get(broken.call.name)) is None:
            return None
        prompt = (
            f"Tool: {tool.name}\nSchema: {jsontext.dumps(tool.parameters)}\n"
            f"Arguments: {broken.call.arguments}\nError: {broken.error}"
        )
        reply = (await broken.ask(_INSTRUCTIONS, prompt, model=self.model)).strip()
        try:
            arguments = jsontext.decode(unfenced(reply), exact=has_decimals(tool.parameters))
        except ValueError:
            return None
        return broken.mended(arguments) if type(arguments) is dict else None


async def attempt(
    repair: Repair, call: Call, error: InvalidArguments, place: Place, plan: Plan, ask: Ask
) -> Call | None:
    """A repair that raises, or returns anything but a call, has failed."""
    tools = {name: tool.definition for name, tool in plan.tools.items()}
    broken = BrokenCall(call, error, tuple(place.ledger.window), tools, place.context, plan.settings, ask)
    try:
        mended: Call | None = await settled(repair(broken))
        if mended is None or (isinstance(mended, Call) and isinstance(mended.arguments, str)):
            return mended
        raise TypeError(f"a repair returns broken.mended(...) or None, not {type(mended).__name__}")
    except Exhausted:
        return None  # The next request stops the run, for the same reason.
    except Exception:
        logger.exception("the repair of a call to %r failed", call.name[:100])
        return None
