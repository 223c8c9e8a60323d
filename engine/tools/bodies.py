"""Drives a body of any kind: async, sync, or a generator of either."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, closing
from typing import Any

from ..actors.job import Job
from ..protocol.errors import ToolError
from ..protocol.spec import Deferral
from ..user_code import placed, settled
from .callbacks import Callback
from .context import Context
from .signature import Arguments, Signature, layers
from .threads import run_in_thread

Body = Callable[[Arguments, Job], Awaitable[Any]]
Conform = Callable[[Any], Any]

_NO_YIELD: Any = object()


def make_body(
    function: Callable[..., Any], signature: Signature, local: Any, conform: Conform, before: Callback | None
) -> Body:
    """`conform` checks each yield, and `before` is told of the arguments just before the body gets them."""
    context = signature.context
    is_async = any(
        inspect.iscoroutinefunction(it) or inspect.isasyncgenfunction(it) for it in layers(function)
    )
    if inspect.iscoroutinefunction(function) and not (before or signature.is_dynamic):
        if context is None:
            return lambda arguments, job: placed(function(**arguments))
        return lambda arguments, job: placed(function(**arguments, **{context: Context(job, local)}))

    async def body(arguments: Arguments, job: Job) -> Any:
        ctx: Context = Context(job, local)
        if before:
            await before.tell(job.seat, copy.deepcopy(arguments), ctx=ctx, call_id=ctx.call_id)
        named = {"arguments": arguments} if signature.is_dynamic else arguments
        call = functools.partial(function, **named, **({context: ctx} if context else {}))
        value = call() if is_async else await run_in_thread(lambda: _exhaust(call(), ctx, conform), job, ctx)
        if inspect.isasyncgen(value):
            return await placed(_drain(value, ctx, conform), driving=value)
        return await settled(value)

    return body


async def _drain(generator: AsyncGenerator[Any, Any], ctx: Context, conform: Conform) -> Any:
    last = _NO_YIELD
    async with aclosing(generator):
        async for each in generator:
            last = _publish(each, ctx.log, conform)
    return _result(last)


def _exhaust(value: Any, ctx: Context, conform: Conform) -> Any:
    if not inspect.isgenerator(value):
        return value
    last = _NO_YIELD
    with closing(value):
        while True:
            try:
                last = _publish(next(value), ctx.log, conform)
            except StopIteration as end:
                return _result(last) if end.value is None else end.value


def _publish(value: Any, publish: Callable[[Any], None], conform: Conform) -> Any:
    if type(value) is not Deferral:
        publish(conform(value))
    return value


def _result(last: Any) -> Any:
    if last is _NO_YIELD:
        raise ToolError("The tool ended without a result.")
    return last
