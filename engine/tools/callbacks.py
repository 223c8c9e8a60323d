"""A tool's callbacks. Each is given what it names, so its names are checked when the tool is defined."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Awaitable, Callable, Collection
from typing import Any

import trio

from ..actors.job import Job
from ..actors.tree import logger
from ..protocol.errors import UsageError
from ..protocol.events import Notice
from ..protocol.spec import Place
from ..user_code import settled
from .context import Context
from .signature import Arguments, evaluate, takes_context


class Callback:
    """A function that may name any of the tool's `parameters`, and any of `offered`."""

    def __init__(
        self, option: str, function: Callable[..., Any], parameters: Collection[str], *offered: str
    ) -> None:
        self.option = option
        self._function = function
        self._parameters: dict[str, Any] = {}  # With what to pass if a dynamic tool's call leaves one out.
        self._offered: dict[str, str] = {}
        self._takes_the_rest = False
        for name, wanted in inspect.signature(function).parameters.items():
            has_default = wanted.default is not wanted.empty
            if wanted.kind is wanted.VAR_KEYWORD:
                self._takes_the_rest = True
            elif wanted.kind in (wanted.POSITIONAL_ONLY, wanted.VAR_POSITIONAL):
                raise UsageError(f"{option} is given its values by name, which {wanted} cannot take")
            elif name in parameters and not (name == "result" and name in offered):
                self._parameters[name] = wanted.default if has_default else None
            elif name in offered:
                self._offered[name] = name
            elif "ctx" in offered and takes_context(function, wanted):
                self._offered[name] = "ctx"
            elif not has_default:
                raise UsageError(
                    f"{option} asks for {name!r}, but can have {', '.join([*parameters, *offered])}"
                )

    def type_of(self, name: str) -> Any:
        wanted = inspect.signature(self._function).parameters.get(name)
        return evaluate(self._function, wanted.annotation) if wanted else Any

    def call(self, arguments: Arguments, **offered: Any) -> Any:
        offered["arguments"] = arguments
        values = {name: arguments.get(name, absent) for name, absent in self._parameters.items()}
        values |= {name: offered[source] for name, source in self._offered.items()}
        return self._function(**arguments | values if self._takes_the_rest else values)

    @trio.lowlevel.disable_ki_protection
    async def ask(self, arguments: Arguments, **offered: Any) -> Any:
        return await settled(self.call(arguments, **offered))

    async def tell(self, place: Place, arguments: Arguments, **offered: Any) -> None:
        """For a callback that only watches: if it raises, that is reported and the call goes on."""
        try:
            await self.ask(arguments, **offered)
        except Exception as error:
            logger.exception("%s raised", self.option)
            place.publish(Notice(self.option, f"It raised {type(error).__name__}."))

    def as_guard(self, local: Any) -> Callable[[Arguments, Job], Awaitable[Any]]:
        """It gets a copy, so that the body receives exactly what was judged."""
        return lambda arguments, job: self.ask(copy.deepcopy(arguments), ctx=Context(job, local))
