"""Calls the user's functions that steer a run, which unlike tools fail it if they raise."""

from collections.abc import Callable
from typing import Any

import trio

from .protocol.errors import CallbackError
from .user_code import settled


@trio.lowlevel.disable_ki_protection
async def consult(what: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """The function may be sync or async. Raises `CallbackError`, naming `what`."""
    try:
        return await settled(function(*arguments))
    except Exception as error:
        raise CallbackError(f"{what} raised {type(error).__name__}: {error}") from error
