"""The fields of a Responses request."""

from ...jsontext import Json, JsonObject
from ...model import FunctionDefinition, Only, Settings
from ..checks import mapping
from ..settings import common_fields, describe, forced_name, is_function, write_tools
from ..target import Dialect

_ENCRYPTED = "reasoning.encrypted_content"


def body(settings: Settings, dialect: Dialect, preamble: None) -> JsonObject:
    fields = common_fields(settings, dialect)
    if settings.instructions:
        fields["instructions"] = settings.instructions
    if dialect.openai or dialect.openrouter:
        fields.setdefault("store", False)
        # OpenAI's models without reasoning refuse to be asked for it.
        if not settings.model.startswith(("gpt-3", "gpt-4")):
            fields["include"] = list(dict.fromkeys([*fields.get("include", ()), _ENCRYPTED]))
    if settings.tools:
        fields["tools"] = write_tools(settings, _function)
        if choice := settings.tool_choice:
            fields["tool_choice"] = _only(choice, settings) if isinstance(choice, Only) else choice
    if output := settings.output:
        schema = {
            "type": "json_schema",
            "name": output.name,
            "schema": output.schema,
            "strict": output.strict,
        }
        fields["text"] = {**mapping(fields.get("text")), "format": schema}
    return fields


def _function(tool: FunctionDefinition) -> JsonObject:
    # This API may take a missing `strict` for true.
    return {"type": "function", **describe(tool, "parameters"), "strict": bool(tool.strict)}


def _only(choice: Only, settings: Settings) -> Json:
    tools = [
        {"type": "function", "name": name} if is_function(name, settings) else {"type": name}
        for name in choice.names
    ]
    if forced_name(choice) and "name" in tools[0]:
        return tools[0]
    return {"type": "allowed_tools", "mode": choice.mode, "tools": tools}
