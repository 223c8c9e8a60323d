"""What a function says of itself: its parameters, its result and its docstring."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import types
import typing
from collections import abc
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

from attrs import NOTHING, frozen

from ..protocol import jsontext
from ..protocol.errors import InvalidArguments, UsageError
from ..protocol.jsontext import JsonObject
from ..protocol.spec import Deferral
from ..shapes import check, to_json
from ..shapes.constraints import flatten, is_field_info
from ..shapes.members import Member, read_docstring
from ..shapes.schemas import validator_for
from ..shapes.shape import shape_of_parameters
from ..shapes.writing import to_readable_json
from .context import Context

Arguments = dict[str, Any]

_CONTEXT = re.compile(r"""['"]?(terzetto\.)?Context\[""")
_WRAPPERS = (abc.Awaitable, abc.AsyncIterator, abc.AsyncGenerator, abc.AsyncIterable)
_SYNC_WRAPPERS = (abc.Iterator, abc.Generator, abc.Iterable)


@frozen
class Signature:
    """A body as the model and the pipeline see it.

    Attributes:
        context: The name of the parameter that takes the `Context`.
        returns: The type of the result, or of each yield.
        is_dynamic: The arguments are passed as one dict.
    """

    schema: JsonObject
    decode: Callable[[JsonObject], Arguments]
    defaults: JsonObject
    context: str | None
    returns: Any
    description: str | None
    is_dynamic: bool = False

    @property
    def parameters(self) -> abc.KeysView[str]:
        properties: JsonObject = self.schema.get("properties", {})
        return properties.keys()

    def in_full(self, given: JsonObject) -> JsonObject:
        """The arguments as the body will understand them, so that a rule sees 500 where a model wrote "500".

        An approved call runs on these, so a value that would not read back the same stays as written.
        """
        full = self.defaults | given
        try:
            arguments = self.decode(given)
        except InvalidArguments:
            return full
        for name in given:
            # Writing and comparing run the code of the user's own types.
            with contextlib.suppress(Exception):
                written = to_readable_json(arguments[name])
                is_respelled = jsontext.encode(written) != jsontext.encode(given[name])
                if is_respelled and self.decode(given | {name: written})[name] == self.decode(given)[name]:
                    full[name] = written
        return full


def of_function(function: Callable[..., Any]) -> Signature:
    signature = inspect.signature(function)
    description, said = read_docstring(_docstring(function))
    context, members, hints, defaults = None, [], {}, {}
    for name, parameter in signature.parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise UsageError(f"a model passes arguments by name, which the parameter {parameter} cannot take")
        if name == "self":
            raise UsageError(
                "make a method a tool once it is bound, as tool(instance.method), or subclass Tool"
            )
        if takes_context(function, parameter):
            context = name
        elif name not in _bound_keywords(function):
            hints[name], default = _hint_and_default(function, parameter)
            members.append(Member(name, name, name, default is NOTHING, default))
            if default is not NOTHING:
                defaults[name] = default
    shape = shape_of_parameters(members, hints, said)
    structure = shape.structure
    decode = (lambda given: defaults | structure(given)) if defaults else structure
    return Signature(shape.schema, decode, shape.defaults, context, _returns(function), description)


def of_schema(schema: JsonObject, body: Callable[..., Any]) -> Signature:
    schema = {"type": "object", "properties": {}} | to_json(schema)
    if schema["type"] != "object":
        raise UsageError('its schema must have the type "object"')
    validator_for(schema)
    parameters = inspect.signature(body).parameters
    context = next((name for name, each in parameters.items() if takes_context(body, each)), None)
    try:
        inspect.signature(body).bind(**dict.fromkeys(["arguments", *([context] if context else [])]))
    except TypeError:
        raise UsageError("its body must take `arguments`, and may take `ctx`") from None

    def decode(given: JsonObject) -> Arguments:
        check(given, schema)
        arguments: Arguments = to_json(given)
        return arguments

    return Signature(schema, decode, {}, context, _returns(body), None, is_dynamic=True)


def takes_context(function: Callable[..., Any], parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    # The context's own type is not evaluated: it is often imported only for type checkers.
    if isinstance(annotation, str) and _CONTEXT.match(annotation):
        return True
    try:
        hint = evaluate(function, annotation)
    except UsageError:
        hint = Any
    if Context in (typing.get_origin(each) or each for each in alternatives(hint)):
        return True
    return parameter.name == "ctx" and hint is Any


def evaluate(function: Callable[..., Any], annotation: Any) -> Any:
    if annotation is inspect.Parameter.empty:
        return Any
    scope = getattr(list(layers(function))[-1], "__globals__", {})
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, scope, include_extras=True)["it"]
    except (NameError, TypeError, AttributeError, SyntaxError) as error:
        raise UsageError(
            f"the annotation {annotation!r} cannot be evaluated ({error}): "
            "define or import the type at the top level of its module"
        ) from None


def layers(function: Any) -> Iterator[Any]:
    """A callable, and then whatever it wraps."""
    yield function
    if isinstance(function, functools.partial):
        yield from layers(function.func)
    elif hasattr(function, "__wrapped__"):
        yield from layers(function.__wrapped__)
    elif not inspect.isroutine(function):
        yield from layers(function.__call__)


def alternatives(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def without(hint: Any, unwanted: type) -> Any:
    rest = tuple(each for each in alternatives(hint) if each is not unwanted)
    return typing.Union[rest] if rest else Any  # noqa: UP007


def _docstring(function: Callable[..., Any]) -> str | None:
    return next((it.__doc__ for it in layers(function) if not isinstance(it, functools.partial)), None)


def _bound_keywords(function: Callable[..., Any]) -> Mapping[str, Any]:
    """What a partial has filled in is not the model's to see or change."""
    return {
        k: v for it in layers(function) if isinstance(it, functools.partial) for k, v in it.keywords.items()
    }


def _hint_and_default(function: Callable[..., Any], parameter: inspect.Parameter) -> tuple[Any, Any]:
    hint, default = evaluate(function, parameter.annotation), parameter.default
    if is_field_info(default):
        hint, default = Annotated[hint, default], parameter.empty
    if default is not parameter.empty:
        return hint, default
    for marker in flatten(getattr(hint, "__metadata__", ())):
        if is_field_info(marker) and not marker.is_required():
            if marker.default_factory:
                raise UsageError(f"give the parameter {parameter.name} a plain default, not a factory")
            return hint, marker.default
    return hint, NOTHING


def _returns(function: Callable[..., Any]) -> Any:
    hint = evaluate(function, inspect.signature(function).return_annotation)
    origin = typing.get_origin(hint) or hint
    if origin in _WRAPPERS or (
        origin in _SYNC_WRAPPERS and any(map(inspect.isgeneratorfunction, layers(function)))
    ):
        hint = next(iter(typing.get_args(hint)), Any)
    return Any if hint in (typing.NoReturn, typing.Never) else without(hint, Deferral)
