"""Finds the object that `MODULE:NAME` names."""

import importlib
import sys
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import click

from ..agent import Agent


def load(reference: str) -> object:
    module, name = _module_and_name(reference)
    return _attribute(module, name)


def load_agent(reference: str) -> Agent[Any]:
    module, name = _module_and_name(reference)
    found = _attribute(module, name)
    if not isinstance(found, Agent):
        raise click.UsageError(f"{reference} is a {type(found).__name__}, not an Agent.{_agents_in(module)}")
    return found


def load_agents(place: str) -> list[Agent[Any]]:
    agents = [value for value in vars(_module(place)).values() if isinstance(value, Agent)]
    if not agents:
        raise click.UsageError(f"{place} has no Agent at its top level.")
    return agents


def _module_and_name(reference: str) -> tuple[ModuleType, str]:
    place, _, name = reference.rpartition(":")
    if not (place and name):
        raise click.UsageError(f"{reference!r} is not MODULE:NAME, as in trips:planner or trips.py:planner.")
    return _module(place), name


def _module(place: str) -> ModuleType:
    if not place or (place.startswith(".") and not place.endswith(".py")):
        raise click.UsageError(f"{place!r} is not a MODULE, as in trips or trips.py.")
    path = Path(place).expanduser().absolute() if place.endswith(".py") else None
    if path and not path.is_file():
        raise click.UsageError(f"There is no file {place}.")
    # As `python -m` and `python FILE` do.
    sys.path.insert(0, str(path.parent if path else Path.cwd()))
    module_name = path.stem if path else place
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # One of the module's own imports, for which its traceback is the best help.
        raise click.UsageError(f"There is no module {module_name} in {Path.cwd()} or installed.") from None
    if path and not (getattr(module, "__file__", None) and path.samefile(module.__file__ or "")):
        raise click.UsageError(f"{place} has the name of a module that is already in use: rename it.")
    return module


def _attribute(module: ModuleType, name: str) -> object:
    try:
        return attrgetter(name)(module)
    except AttributeError:
        raise click.UsageError(f"{module.__name__} has no {name}.{_agents_in(module)}") from None


def _agents_in(module: ModuleType) -> str:
    names = [name for name, value in vars(module).items() if isinstance(value, Agent)]
    return f" Its agents: {', '.join(names)}." if names else ""
