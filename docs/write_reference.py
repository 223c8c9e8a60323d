"""Writes reference.md from the public names and their docstrings: `make docs`.

A method or property is listed if it has a docstring and is not `FOR_THE_ENGINE`. A class whose docstring
says "Get one from" is not built by users, so its fields are shown in place of its constructor.
"""

import functools
import importlib
import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, is_typeddict

import attrs

import terzetto
from terzetto.protocol import errors

PAGE = Path(__file__).with_name("reference.md")
OPENING = """\
# Reference

Every public name, with its parameters and the first lines of its docstring; `help()` gives the rest.
A parameter that ends in `=` is optional. What is not listed here may change in any release.
"""
TOPICS = {
    "Running": "open_engine Engine Run Result Conversation Batch Mapped Replay ItemUpdate",
    "Agents": "Agent Turn Only Limits Compaction ModelRepair BrokenCall",
    "Stopping": "step_count_is has_tool_call max_tokens_used max_cost finish_reason_is Steps Step",
    "Spending": "Budget Usage Price",
    "Tools": "tool Tool ToolOptions Context ServerTool ToolSet Situation Rule",
    "Tasks and subagents": "subagent Assignment TaskPolicy TaskInfo TaskHandle",
    "Pauses": "Pending Answer Deferral",
    "Loops": "LoopDetection Escalation TextRepetition Verdict LoopGuard",
    "Histories": "Input Item Message Reasoning Call Output ServerItem Text Image File Response",
}
MODULES = ["providers", "stores", "events", "hooks", "formats", "testing", "mcp", "telemetry"]
MODULES += ["web", "web.ag_ui", "aio", "blocking", "fleet"]
# Aliases and constants cannot have a docstring.
DESCRIPTIONS = {
    "Input": "A string, a list of strings, `Image`s and `File`s (one user message), or a list of items.",
    "Item": "A `Message`, `Reasoning`, `Call`, `Output` or `ServerItem`.",
    "GUARANTEES": "The check for each of the ten guarantees, by its name.",
    "ScriptStep": "The type of a step of a `ScriptedModel`.",
    "Served": "The type of a reply of `open_server`.",
    "Elicited": 'What an elicitation handler returns: the form\'s values, `"decline"` or `"cancel"`.',
}
FOR_THE_ENGINE = {"Tool.with_spec", "ToolSet.can_change", "Handler.call", "Simulation.begin"}
FOR_THE_ENGINE |= {"Http.snapshot_name", "Http.cache_identity", "Offer.name_for"}
FOR_THE_ENGINE |= {f"Trace.{name}" for name in ("bodies", "guards", "deliveries", "stored", "journals")}
FOR_THE_ENGINE |= {"Trace.is_over", "Trace.lines", "RequestRecord.is_fixed", "RequestRecord.agent"}
FOR_THE_ENGINE |= {f"CallRecord.{name}" for name in ("agent", "spec", "is_faithful", "durable")}
MOST_OPTIONS_SHOWN = 12


def options_of(function: Any, parameter: inspect.Parameter) -> list[str]:
    """The names behind `**options: Unpack[...]`, if they are few."""
    unpacked = re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation))
    typed = unpacked and inspect.unwrap(function).__globals__.get(unpacked[1])
    names = list(typed.__annotations__) if typed else []
    return names if len(names) <= MOST_OPTIONS_SHOWN else []


def parameters(function: Any) -> str:
    names: list[str] = []
    for each in inspect.signature(function).parameters.values():
        options = options_of(function, each)
        if (options or each.kind is each.KEYWORD_ONLY) and not any(name[0] == "*" for name in names):
            names.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        if options:
            names += [f"{name}=" for name in options]
        elif each.name != "self":
            names.append(stars + each.name + ("" if each.default is each.empty else "="))
    return f"({', '.join(names)})"


def summary(value: Any) -> str:
    paragraph = inspect.cleandoc(value.__doc__ or "").partition("\n\n")[0]
    return " ".join(paragraph.split()).replace("|", "\\|")


def listing(lead: str, names: Iterable[str]) -> str:
    shown = ", ".join(f"`{name}`" for name in names if name[0] != "_")
    return f" {lead}: {shown}." if shown else ""


def describe_class(name: str, cls: type) -> tuple[str, str]:
    if issubclass(cls, BaseException):
        is_in_the_tree = issubclass(cls, errors.TerzettoError)
        return name, summary(cls) + ("" if is_in_the_tree else f" It is an `{cls.__base__.__name__}`.")
    if is_typeddict(cls):
        return name, summary(cls) + listing("Keys", cls.__annotations__)
    if "Get one from" in (cls.__doc__ or ""):
        fields = [each.name for each in attrs.fields(cls) if each.init] if attrs.has(cls) else []
        public = [each for each in fields if f"{name}.{each}" not in FOR_THE_ENGINE]
        return name, summary(cls) + listing("Fields", public)
    has_constructor = inspect.isfunction(cls.__init__) and not getattr(cls, "_is_protocol", False)
    return name + (parameters(cls.__init__) if has_constructor else ""), summary(cls)


def describe(name: str, value: Any) -> tuple[str, str]:
    if name in DESCRIPTIONS:
        return name, DESCRIPTIONS[name]
    if inspect.isclass(value):
        return describe_class(name, value)
    if isinstance(value, property | functools.cached_property):
        return name, summary(value)
    lead = "await " if inspect.iscoroutinefunction(value) else ""
    if inspect.isasyncgenfunction(inspect.unwrap(value)):
        lead = "async for ... in " if inspect.isasyncgenfunction(value) else "async with "
    return lead + name + parameters(value), summary(value)


def members(name: str, cls: type) -> Iterator[tuple[str, Any]]:
    # Of all public classes, only this one has its methods from a base that users do not know.
    for attribute in vars(cls.__base__ if cls is terzetto.LoopGuard else cls):
        member = None if attribute[0] == "_" else getattr(cls, attribute, None)
        is_ours = inspect.isfunction(member) or inspect.ismethod(member)
        is_ours |= isinstance(member, property | functools.cached_property)
        if is_ours and member.__doc__ and f"{name}.{attribute}" not in FOR_THE_ENGINE:
            yield f"{name}.{attribute}", member


def table(module: Any, names: Iterable[str]) -> Iterator[str]:
    yield from ("| Name | What it is |", "|---|---|")
    for name in names:
        value = getattr(module, name)
        for each in [(name, value), *(members(name, value) if inspect.isclass(value) else ())]:
            yield "| `{}` | {} |".format(*describe(*each))
    yield ""


def reference() -> str:
    lines = [OPENING, "## `terzetto`", ""]
    for topic, names in TOPICS.items():
        lines += [f"### {topic}", "", *table(terzetto, names.split())]
    tree = errors.__doc__.partition("\n\n")[2].strip()
    raised = [name for name in re.findall(r"(?:^|─ )(\w+)", tree) if name in terzetto.__all__]
    lines += ["### Errors", "", "```text", tree, "```", "", *table(terzetto, raised)]
    for suffix in MODULES:
        module = importlib.import_module(f"terzetto.{suffix}")
        lines += [f"## `{module.__name__}`", "", *table(module, module.__all__)]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
