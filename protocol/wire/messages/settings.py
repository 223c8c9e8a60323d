"""The fields of a Messages request."""

from ...jsontext import JsonObject
from ...model import FunctionDefinition, Only, ServerTool, Settings
from ..checks import count, mapping
from ..settings import common_fields, describe, forced_name, write_tools
from ..target import Dialect

DEFAULT_MAX_TOKENS = 16_384  # This API requires a limit.

_MODES = {"auto": "auto", "none": "none", "required": "any"}


def body(settings: Settings, dialect: Dialect, preamble: list[JsonObject]) -> JsonObject:
    fields = common_fields(settings, dialect)
    if settings.instructions and preamble:
        fields["system"] = [{"type": "text", "text": settings.instructions}, *preamble]
    elif settings.instructions or preamble:
        fields["system"] = settings.instructions or preamble
    config = dict(mapping(fields.pop("output_config", None)))
    if reasoning := mapping(fields.pop("reasoning", None)):
        fields.setdefault("thinking", _thinking(reasoning))
        if (effort := reasoning.get("effort")) not in (None, "none"):
            config.setdefault("effort", "low" if effort == "minimal" else effort)
    budget = count(mapping(fields.get("thinking")).get("budget_tokens"))
    fields.setdefault("max_tokens", fields.pop("max_output_tokens", DEFAULT_MAX_TOKENS + budget))
    if settings.output:
        config["format"] = {"type": "json_schema", "schema": settings.output.schema}
    if config:
        fields["output_config"] = config
    if settings.tools:
        fields.update(_tools(settings, is_serial=fields.pop("parallel_tool_calls", True) is False))
    return fields


def _thinking(reasoning: JsonObject) -> JsonObject:
    if reasoning.get("effort") == "none" or reasoning.get("enabled") is False:
        return {"type": "disabled"}
    shown = {"display": "summarized"} if reasoning.get("summary") else {}
    if reasoning.get("max_tokens"):
        return {"type": "enabled", "budget_tokens": reasoning["max_tokens"], **shown}
    return {"type": "adaptive", **shown}


def _tools(settings: Settings, *, is_serial: bool) -> JsonObject:
    wanted, only = settings.tool_choice or "auto", None
    choice: JsonObject
    if not isinstance(wanted, Only):
        choice = {"type": _MODES[wanted]}
    elif name := forced_name(wanted):
        configs = [tool.config for tool in settings.tools if isinstance(tool, ServerTool)]
        choice = {
            "type": "tool",
            "name": next((c.get("name", name) for c in configs if c.get("type") == name), name),
        }
    else:
        choice, only = {"type": _MODES[wanted.mode]}, wanted
    if is_serial and wanted != "none":
        choice["disable_parallel_tool_use"] = True
    tools = {"tools": write_tools(settings, _function, only)}
    return {**tools, "tool_choice": choice} if settings.tool_choice or is_serial else tools


def _function(tool: FunctionDefinition) -> JsonObject:
    return {**describe(tool, "input_schema"), **({"strict": True} if tool.strict else {})}
