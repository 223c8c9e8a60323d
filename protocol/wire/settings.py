"""What the three APIs have in common when they write settings."""

from collections.abc import Callable

from ..errors import UsageError
from ..jsontext import JsonObject
from ..model import Definition, FunctionDefinition, Only, ServerTool, Settings
from .checks import mapping
from .target import Dialect


def common_fields(settings: Settings, dialect: Dialect) -> JsonObject:
    """The caller's own parameters win over these."""
    for name in ("input", "messages"):
        if name in settings.params:
            raise UsageError(f"the parameter {name!r} would replace the history: pass it as the run's input")
    body: JsonObject = {"model": settings.model, "stream": True}
    # Claude caches nothing unless asked. At the top level the mark follows the end of the prompt.
    if dialect.cache and (dialect.anthropic or (dialect.openrouter and "anthropic/" in settings.model)):
        body["cache_control"] = {"type": "ephemeral"}
    body.update(settings.params)
    if dialect.openrouter and settings.output:
        body["provider"] = {"require_parameters": True, **mapping(body.get("provider"))}
    if not settings.tools:
        body.pop("parallel_tool_calls", None)
    return {name: value for name, value in body.items() if value is not None}


def write_tools(
    settings: Settings, write: Callable[[FunctionDefinition], JsonObject], only: Only | None = None
) -> list[JsonObject]:
    """With `only`, the other tools are left out: the last resort, as it costs the prompt cache."""
    return [
        tool.config if isinstance(tool, ServerTool) else {**write(tool), **(tool.extra or {})}
        for tool in settings.tools
        if only is None or _name_in_choice(tool) in only.names
    ]


def describe(tool: FunctionDefinition, schema_field: str) -> JsonObject:
    described = {"description": tool.description} if tool.description else {}
    return {"name": tool.name, **described, schema_field: tool.parameters}


def forced_name(choice: Only) -> str | None:
    return choice.names[0] if choice.mode == "required" and len(choice.names) == 1 else None


def is_function(name: str, settings: Settings) -> bool:
    return any(isinstance(tool, FunctionDefinition) and tool.name == name for tool in settings.tools)


def _name_in_choice(tool: Definition) -> object:
    return tool.config.get("type") if isinstance(tool, ServerTool) else tool.name
