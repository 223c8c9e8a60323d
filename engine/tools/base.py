"""`Tool`: one thing that a model can call."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack

from attrs import evolve
from typing_extensions import ParamSpec, TypeVar

from ..protocol import jsontext
from ..protocol.errors import AnswerRefused, InvalidArguments, UsageError
from ..protocol.jsontext import JsonObject
from ..protocol.pending import Answer
from ..protocol.spec import ToolSpec
from ..shapes import to_json
from ..shapes.members import read_docstring
from . import signature
from .building import Built, build
from .direct import invoke
from .options import OPTION_NAMES, Behaviour, Options, ToolOptions, refuse_misspelt, refuse_unknown

P = ParamSpec("P", default=...)
ResultT = TypeVar("ResultT", default=Any)
ReturnT_co = TypeVar("ReturnT_co", covariant=True, default=Any)


class _Option:
    """An attribute that reads the checked option of the same name, unless a subclass overrides it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, tool: Tool | None, owner: type) -> Any:
        return self if tool is None else getattr(tool._built.options, self._name)


class Tool(Generic[P, ResultT, ReturnT_co]):
    """What `@tool` makes. Subclass it, with a method `run`, for a tool that holds dependencies.

    Make one with `@tool`, or subclass this and define `run`. A subclass gives the options of `@tool`
    as attributes, and the callbacks as methods. They are read once, when the tool is first used.
    """

    name: str = _Option()  # type: ignore[assignment]
    metadata: Any = _Option()
    loop_key: Any = _Option()
    next_turn_params: Any = _Option()

    if TYPE_CHECKING:
        run: Any

    @staticmethod
    def from_function(function: Callable[..., Any], /, **options: Unpack[ToolOptions]) -> Tool:
        """What `@tool` does. Raises `UsageError` for an undescribable function or a wrong option."""
        if isinstance(function, Tool | type) or not callable(function):
            raise UsageError(f"{function!r} cannot be made a tool: pass a function, and any options by name")
        named = next(it.__name__ for it in signature.layers(function) if hasattr(it, "__name__"))
        made = _tool_of(function, {"name": named, **options}, signature.of_function)
        made.__doc__ = function.__doc__
        return made

    @staticmethod
    def dynamic(
        name: str, schema: JsonObject | str | None, body: Callable[..., Any], **options: Unpack[Behaviour]
    ) -> Tool:
        """A tool whose JSON Schema is known only at run time. Its arguments are checked against that.

        Args:
            body: Takes `arguments`, the JSON object, and `ctx` if it wants.
        """
        try:
            parsed = jsontext.decode(schema) if isinstance(schema, str) else {} if schema is None else schema
        except ValueError as error:
            raise UsageError(f"tool {name!r}: its schema is not JSON: {error}") from None
        if not isinstance(parsed, Mapping):
            raise UsageError(f"tool {name!r}: its schema must be a JSON object")
        return _tool_of(body, {"name": name, **options}, functools.partial(signature.of_schema, dict(parsed)))

    @functools.cached_property
    def _built(self) -> Built:
        cls = type(self)
        if not hasattr(self, "run"):
            raise UsageError(f"{cls.__name__} needs a method `run`")
        given = [
            it
            for it in OPTION_NAMES
            if it in vars(self) or not isinstance(getattr(cls, it, _Option()), _Option)
        ]
        refuse_misspelt(cls.__name__, [name for name in dir(self) if not name.startswith("_")])
        options = {"name": re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()}
        options |= {name: getattr(self, name) for name in given}

        def describe(run: Callable[..., Any]) -> signature.Signature:
            read = signature.of_function(run)
            return evolve(read, description=read.description or read_docstring(cls.__doc__)[0])

        return _build(self.run, options, describe)

    @property
    def spec(self) -> ToolSpec:
        """The tool as the loop knows it. `spec.definition` is what the model is shown."""
        return self._built.spec

    def with_spec(self, **changes: Any) -> Self:
        """A copy with these fields of its spec changed."""
        changed = copy.copy(self)
        changed._built = evolve(self._built, spec=evolve(self.spec, **changes))
        return changed

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> ReturnT_co:
        """Call the function itself, with nothing checked."""
        returned: ReturnT_co = self.run(*args, **kwargs)
        return returned

    async def invoke(
        self,
        arguments: Mapping[str, object] | None = None,
        *,
        context: object = None,
        on_progress: Callable[[Any], object] | None = None,
    ) -> ResultT:
        """Run the tool outside any loop, on arguments as a model would give them, and give it a `ctx`.

        The arguments and the result are checked and `validate` is asked; approval, limits and the
        timeout are the loop's, and do not apply. What the tool raises comes out as it is.
        """
        result: ResultT = await invoke(self.spec, to_json(arguments or {}), context, on_progress)
        return result

    def resolve(self, id: str, value: ResultT) -> Answer:
        """The result of one of this tool's calls. Raises `AnswerRefused` if it does not fit its type.

        Args:
            id: That of the `Pending`, or the one given to `ctx.defer`.
        """
        shape = self._built.answer
        try:
            data = shape.unstructure(shape.conform(value)) if shape else to_json(value)
        except InvalidArguments as error:
            raise AnswerRefused(f"this is not a result of {self.name}: {error}", id) from None
        return evolve(Answer.resolve(id, data), tool=self.name)

    def fail(self, id: str, error: str | Exception) -> Answer:
        """An error for one of this tool's calls."""
        return evolve(Answer.fail(id, error), tool=self.name)

    def cancel(self, id: str, reason: str = "") -> Answer:
        """The answer that cancels one of this tool's calls."""
        return evolve(Answer.cancel(id, reason), tool=self.name)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>" if "_built" in vars(self) else super().__repr__()


_Describe = Callable[[Callable[..., Any]], signature.Signature]


def _tool_of(function: Callable[..., Any], options: Mapping[str, Any], describe: _Describe) -> Tool:
    made: Tool = Tool()
    made.run, made._built = function, _build(function, options, describe)
    return made


def _build(function: Callable[..., Any], options: Mapping[str, Any], describe: _Describe) -> Built:
    try:
        refuse_unknown(options)
        return build(function, describe(function), Options(**options))
    except UsageError as error:
        raise UsageError(f"tool {options['name']!r}: {str(error).removeprefix('Options: ')}") from None
