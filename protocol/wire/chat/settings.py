"""The fields of a Chat Completions request."""

from ...jsontext import JsonObject
from ...model import FunctionDefinition, Only, Settings
from ..checks import mapping
from ..settings import common_fields, describe, forced_name, is_function, write_tools
from ..target import Dialect


def body(settings: Settings, dialect: Dialect, preamble: None) -> JsonObject:
    fields = common_fields(settings, dialect)
    if fields.get("stream") and not dialect.openrouter and "stream_options" not in settings.params:
        fields["stream_options"] = {"include_usage": True}
    if "max_output_tokens" in fields:
        name = "max_completion_tokens" if dialect.openai else "max_tokens"
        fields.setdefault(name, fields.pop("max_output_tokens"))
    if not dialect.openrouter and (effort := mapping(fields.pop("reasoning", None)).get("effort")):
        fields.setdefault("reasoning_effort", effort)
    if settings.tools:
        fields.update(_tools(settings, dialect))
    if output := settings.output:
        schema = {"name": output.name, "schema": output.schema, "strict": output.strict}
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    if settings.instructions:
        fields["messages"] = [{"role": "system", "content": settings.instructions}]
    return fields


def _tools(settings: Settings, dialect: Dialect) -> JsonObject:
    choice, tools = settings.tool_choice, write_tools(settings, _function)
    if not isinstance(choice, Only):
        return {"tools": tools, "tool_choice": choice} if choice else {"tools": tools}
    named = [
        {"type": "function", "function": {"name": name}} if is_function(name, settings) else {"type": name}
        for name in choice.names
    ]
    if forced_name(choice):
        return {"tools": tools, "tool_choice": named[0]}
    if dialect.openai:
        allowed = {"type": "allowed_tools", "allowed_tools": {"mode": choice.mode, "tools": named}}
        return {"tools": tools, "tool_choice": allowed}
    return {"tools": write_tools(settings, _function, choice), "tool_choice": choice.mode}


def _function(tool: FunctionDefinition) -> JsonObject:
    strict = {} if tool.strict is None else {"strict": tool.strict}
    return {"type": "function", "function": {**describe(tool, "parameters"), **strict}}
