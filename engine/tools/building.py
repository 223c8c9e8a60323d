"""Puts a body and its options together as the spec that actors know."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from attrs import frozen

from ..actors.job import Job
from ..actors.task_views import TaskHandle
from ..protocol import jsontext
from ..protocol.errors import InvalidArguments, ToolError, UsageError
from ..protocol.jsontext import Json, JsonObject
from ..protocol.model import FunctionDefinition
from ..protocol.spec import Place, ToolSpec
from ..shapes import Shape, shape_of, to_json
from ..shapes.scalars import has_decimals
from .bodies import make_body
from .callbacks import Callback
from .options import Options
from .results import ResultType, presenter, render
from .signature import Arguments, Signature, without


@frozen
class Built:
    options: Options
    spec: ToolSpec
    answer: Shape[Any] | None = None


def build(function: Callable[..., Any], signature: Signature, options: Options) -> Built:
    definition = FunctionDefinition(
        options.name,
        _describe(signature, options),
        signature.schema,
        options.strict,
        to_json(options.provider_options),
    )
    if options.provider_executed:
        return Built(
            options,
            ToolSpec(definition=definition, decode=dict, body=_not_ours, render=render, source="provider"),
        )

    def callback(option: str, *offered: str) -> Callback | None:
        given = getattr(options, option)
        return (
            Callback(option, given, signature.parameters, "arguments", *offered) if callable(given) else None
        )

    local = options.local
    if local is not None and shape_of(local).schema.get("type") != "object":
        raise UsageError("local must be a type with fields, such as a TypedDict")
    returns = (
        without(signature.returns, type(None))
        if options.lifecycle in ("human", "manual")
        else signature.returns
    )
    mapper, on_response = (
        callback("to_model_output", "ctx", "result"),
        callback("on_response", "ctx", "result"),
    )
    validate, approval = callback("validate", "ctx"), callback("require_approval", "ctx")
    result = ResultType(returns, is_mapped=mapper is not None)
    answer = result.answer_shape(on_response)
    spec = ToolSpec(
        definition=definition,
        decode=signature.decode,
        body=make_body(
            function, signature, local, result.conform, callback("on_input_available", "ctx", "call_id")
        ),
        render=result.render,
        in_full=signature.in_full,
        has_decimals=not signature.is_dynamic and has_decimals(signature.schema),
        lifecycle=options.lifecycle,
        validate=_validator(validate, local) if validate else None,
        approval=approval.as_guard(local) if approval else options.require_approval is True,
        present=presenter(mapper, local) if mapper else None,
        receive=result.receiver(on_response, local),
        result_schema=answer.schema if answer else None,
        watch_input=_input_watcher(options),
        ack=_ack(callback("ack"), options),
        check=_checker(Callback("check", options.check, (), "task", "params")) if options.check else None,
        timeout=options.timeout,
        grace=options.grace,
        poll_after=options.poll_after,
        max_concurrency=options.max_concurrency,
        exclusive=options.exclusive,
        retry_safe=options.retry_safe,
        has_inbox=bool(signature.context or options.on_input_available),
    )
    return Built(options, spec, answer)


async def _not_ours(arguments: Arguments, job: Job) -> None:
    raise ToolError("This tool is run by the provider, which gave no result for it.")


def _describe(signature: Signature, options: Options) -> str | None:
    description = signature.description if options.description is None else options.description
    lines = [description] if description else []
    if options.input_examples:
        lines.append("\nExamples:" if lines else "Examples:")
    for example in map(to_json, options.input_examples):
        lines.append(jsontext.dumps(example))
        try:
            signature.decode(example)
        except InvalidArguments as error:
            raise UsageError(f"the example {lines[-1]} is not valid: {error}") from None
    return "\n".join(lines) or None


def _validator(validate: Callback, local: Any) -> Callable[[Arguments, Job], Awaitable[None]]:
    guard = validate.as_guard(local)

    async def refuse_unless_valid(arguments: Arguments, job: Job) -> None:
        # It is meant to raise, but one that answers with a "no" or a complaint must not let the call through.
        verdict = await guard(arguments, job)
        if verdict is not None and verdict is not True:
            raise ToolError(
                verdict if verdict and isinstance(verdict, str) else "These arguments were refused."
            )

    return refuse_unless_valid


def _input_watcher(options: Options) -> Callable[[Place, str, str | None], Awaitable[None]] | None:
    start, delta = options.on_input_start, options.on_input_delta
    on_start = Callback("on_input_start", start, (), "call_id") if start else None
    on_delta = Callback("on_input_delta", delta, (), "call_id", "text") if delta else None

    async def watch(place: Place, call_id: str, text: str | None) -> None:
        if callback := on_start if text is None else on_delta:
            await callback.tell(place, {}, call_id=call_id, text=text)

    return watch if start or delta else None


def _ack(ack: Callback | None, options: Options) -> Callable[[Arguments], Json] | None:
    if inspect.iscoroutinefunction(options.ack):
        raise UsageError("ack must be a sync function, as the model waits for it")
    if ack:
        return lambda arguments: to_json(ack.call(arguments))
    fixed = to_json(options.ack)
    return None if fixed is None else lambda _: fixed


def _checker(check: Callback) -> Callable[[TaskHandle, JsonObject], Awaitable[Json]]:
    shape = shape_of(check.type_of("params"))

    async def run_check(task: TaskHandle, params: JsonObject) -> Json:
        return to_json(await check.ask({}, task=task, params=shape.structure(params)))

    return run_check
