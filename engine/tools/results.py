"""From what a body returns, or an answer holds, to what the model is shown."""

from __future__ import annotations

import typing
from collections.abc import Awaitable, Callable
from typing import Any

from ..actors.job import Job
from ..actors.tree import logger
from ..protocol import jsontext, notices
from ..protocol.errors import InvalidArguments, ToolError, UsageError
from ..protocol.items import File, Image, Part, Text, text_of
from ..protocol.jsontext import Json
from ..protocol.spec import Rendered
from ..shapes import Shape, shape_of, to_json
from .callbacks import Callback
from .context import Context
from .signature import Arguments

_PARTS = (Text, Image, File)


class ResultType:
    """A tool's return annotation. With `is_mapped`, the model sees something else, so any type will do."""

    def __init__(self, hint: Any, *, is_mapped: bool) -> None:
        self._is_mapped = is_mapped
        self._is_text = hint in (str, Any)
        self.shape: Shape[Any] | None = None
        try:
            if hint is not Any and not _mentions_parts(hint):
                self.shape = shape_of(hint)
        except UsageError as error:
            if not is_mapped:
                raise UsageError(f"its result: {error}") from None

    def conform(self, value: Any) -> Any:
        try:
            return self.shape.conform(value) if self.shape else value
        except InvalidArguments as error:
            # Not a ToolError: the text quotes the value, which the tool never meant the model to see.
            raise InvalidResult(str(error)) from None

    def render(self, value: Any) -> Rendered:
        if self._is_text and type(value) is str:
            return Rendered(jsontext.well_formed(value), False)
        value = self.conform(value)
        try:
            return render(value)
        except UsageError as error:
            if self._is_mapped:
                return Rendered(f"<{type(value).__name__}>", False)
            raise InvalidResult(str(error)) from None

    def receiver(
        self, on_response: Callback | None, local: Any
    ) -> Callable[[Json, Arguments, Job], Awaitable[Any]]:
        answer_shape = self.answer_shape(on_response)

        async def receive(data: Json, arguments: Arguments, job: Job) -> Any:
            try:
                value = answer_shape.structure(data) if answer_shape else data
            except InvalidArguments as error:
                raise ToolError(f"The result given for this call is not valid: {error}") from None
            return (
                await on_response.ask(arguments, ctx=Context(job, local), result=value)
                if on_response
                else value
            )

        return receive

    def answer_shape(self, on_response: Callback | None) -> Shape[Any] | None:
        """What an answer must be: the result itself, or whatever `on_response` makes one from."""
        if on_response is None:
            return self.shape
        return None if (hint := on_response.type_of("result")) is Any else shape_of(hint)


class InvalidResult(UsageError):
    """A tool's result does not fit its return annotation, or has no JSON form."""


def _mentions_parts(hint: Any) -> bool:
    return hint in _PARTS or any(map(_mentions_parts, typing.get_args(hint)))


def render(value: Any) -> Rendered:
    if type(value) in _PARTS:
        value = (value,)
    if type(value) in (list, tuple) and any(type(each) in _PARTS for each in value):
        parts = tuple(map(_as_part, value))
        return Rendered(text_of(parts), False, parts)
    data = to_json(value)
    if type(data) is str:
        return Rendered(jsontext.well_formed(data), False)
    return Rendered(jsontext.dumps(data), True)


def _as_part(value: Any) -> Part:
    if isinstance(value, Image | File):
        return value
    return Text(render(value.text if type(value) is Text else value).text)


def presenter(
    to_model_output: Callback, local: Any
) -> Callable[[Any, Rendered, Arguments, Job], Awaitable[Rendered]]:
    async def present(value: Any, real: Rendered, arguments: Arguments, job: Job) -> Rendered:
        try:
            mapped = await to_model_output.ask(arguments, ctx=Context(job, local), result=value)
            if mapped is None:
                return real
            shown = render(mapped)
        except ToolError as error:
            return Rendered(real.text, real.is_json, notices.error_text(str(error)), is_error=True)
        except Exception:
            logger.exception("to_model_output of call %s raised", job.id)
            return Rendered(real.text, real.is_json, notices.UNPRESENTED)
        return Rendered(real.text, real.is_json, shown.content or shown.text)

    return present
