"""Writes reference.md from the public names and their docstrings: `make docs`.

A method or property is for users if it has a docstring.
"""

import importlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

PAGE = Path(__file__).with_name("reference.md")
MODULES = ["", "providers", "stores", "events", "hooks", "formats", "testing"]
MODULES += ["mcp", "telemetry", "web", "web.ag_ui", "aio", "blocking", "fleet"]
OPENING = """\
# Reference

Every public name, with its parameters and the first lines of its docstring; `help()` gives the rest.
A parameter that ends in `=` is optional. What is not listed here may change in any release.
"""


def parameters(function: Any) -> str:
    names: list[str] = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(name.startswith("*") for name in names):
            names.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        if each.name != "self":
            names.append(stars + each.name + ("" if each.default is each.empty else "="))
    return f"({', '.join(names)})"


def summary(value: Any) -> str:
    paragraph = inspect.cleandoc(value.__doc__ or "").partition("\n\n")[0]
    return " ".join(paragraph.split()).replace("|", "\\|")


def row(name: str, value: Any) -> str:
    if isinstance(value, property):
        return f"| `{name}` | {summary(value)} |"
    if inspect.isroutine(value):
        awaited = "await " if inspect.iscoroutinefunction(value) else ""
        return f"| `{awaited}{name}{parameters(value)}` | {summary(value)} |"
    if not inspect.isclass(value):
        return f"| `{name}` | |"
    if issubclass(value, BaseException):
        return f"| `{name}`, under `{value.__mro__[1].__name__}` | {summary(value)} |"
    is_built_by_users = inspect.isfunction(value.__init__) and "Get one from" not in (value.__doc__ or "")
    is_protocol = getattr(value, "_is_protocol", False)
    shown = parameters(value.__init__) if is_built_by_users and not is_protocol else ""
    return f"| `{name}{shown}` | {summary(value)} |"


def rows(name: str, value: Any) -> Iterator[str]:
    yield row(name, value)
    for attribute in vars(value) if inspect.isclass(value) else ():
        member = None if attribute.startswith("_") else getattr(value, attribute, None)
        is_ours = inspect.isfunction(member) or inspect.ismethod(member) or isinstance(member, property)
        if is_ours and member.__doc__:
            yield row(f"{name}.{attribute}", member)


def reference() -> str:
    lines = [OPENING]
    for suffix in MODULES:
        module = importlib.import_module(f"terzetto.{suffix}".rstrip("."))
        lines += [f"## `{module.__name__}`", "", "| Name | What it is |", "|---|---|"]
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                lines += rows(name, value)
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
