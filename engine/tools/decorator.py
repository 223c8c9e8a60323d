"""`@tool`. Its overloads find the type of the result in each kind of function."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from .base import Tool
from .options import ToolOptions, refuse_unknown

P = ParamSpec("P")
T = TypeVar("T")


class ToolDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, T]], /, **options: Unpack[ToolOptions]
    ) -> Tool[P, T, Coroutine[Any, Any, T]]: ...
    @overload
    def __call__(
        self, function: Callable[P, AsyncIterator[T]], /, **options: Unpack[ToolOptions]
    ) -> Tool[P, T, AsyncIterator[T]]: ...
    @overload
    def __call__(
        self, function: Callable[P, Iterator[T]], /, **options: Unpack[ToolOptions]
    ) -> Tool[P, T, Iterator[T]]: ...
    @overload
    def __call__(self, function: Callable[P, T], /, **options: Unpack[ToolOptions]) -> Tool[P, T, T]: ...
    @overload
    def __call__(self, /, **options: Unpack[ToolOptions]) -> ToolDecorator: ...


def _tool(function: Any = None, /, **options: Any) -> Any:
    """Make a tool of a function: async, sync, or a generator of either. Use it bare or with options.

    The model is shown its name, its docstring and a schema of its parameters. One annotated `Context`
    is filled in by the loop instead. Raises `UsageError` if any of that cannot be done.
    """
    if function is None:
        refuse_unknown(options)
        return functools.partial(_tool, **options)
    return Tool.from_function(function, **options)


tool: ToolDecorator = _tool
