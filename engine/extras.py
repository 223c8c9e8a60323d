"""Dependencies that are imported on first use."""

import importlib
from types import ModuleType

import trio

# Not `sys.modules`, which has a module as soon as some thread starts on it.
_preloaded: set[str] = set()


def require(module: str, *, extra: str) -> ModuleType:
    """Import a module that comes with an extra, or say what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this feature needs {error.name}: install the {extra!r} extra, as terzetto[{extra}]",
            name=error.name,
        ) from error


async def preload(module: str) -> None:
    """Import a large module in a thread, so that the host program's tasks go on meanwhile."""
    if module not in _preloaded:
        await trio.to_thread.run_sync(importlib.import_module, module, limiter=trio.CapacityLimiter(1))
        _preloaded.add(module)
