"""Optional dependencies, imported on first use."""

import importlib
from types import ModuleType


def require(module: str, *, extra: str) -> ModuleType:
    """Import a module that comes with an extra, or say what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this feature needs {error.name}: install the {extra!r} extra, as terzetto[{extra}]",
            name=error.name,
        ) from error
