"""Which of a server's tools the model is offered, and as what."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import trio
from attrs import field, frozen
from mcp_types import CallToolResult

from ..protocol.errors import InvalidArguments, ToolError, UsageError
from ..protocol.items import Text, text_of
from ..protocol.jsontext import JsonObject
from ..protocol.options import must_be, one_of
from ..protocol.spec import TASK_TOOL
from ..shapes import check
from ..tools import Context, Tool
from ..tools.options import Behaviour
from ..tools.results import render
from .connection import Connection, logger
from .content import as_json, content_of, for_model
from .errors import McpError
from .schemas import fault_in, loosened

_LOOP_KEY = "openrouter/loopKey"
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64


def _names(names: Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


def _optional_names(names: Iterable[str] | None) -> frozenset[str] | None:
    return None if names is None else _names(names)


@frozen(kw_only=True)
class Offer:
    """How a server's tools are offered. Every name here is the server's own, without the prefix.

    Attributes:
        prefix: Goes before each name that the model sees.
        include, exclude: Exclusion wins.
        defaults: Options of `@tool` for every tool, such as `timeout`.
        options: The same for single tools. They win over `defaults` and over what the server says.
        guard_destructive: Whether a tool that the server marks as destructive needs approval.
        resources: Whether to add `list_resources` and `read_resource`, if the server has resources.
        progress: Whether the server's progress becomes `CallProgress` events.
        follow_changes: Whether to list the tools again when the server says so, and after reconnecting.
        on_invalid_schema: `"loosen"` lets a property whose schema cannot be checked take anything.
    """

    prefix: str = field(default="", validator=must_be("text", lambda it: isinstance(it, str)))
    include: frozenset[str] | None = field(default=None, converter=_optional_names)
    exclude: frozenset[str] = field(default=frozenset(), converter=_names)
    defaults: Behaviour = field(factory=Behaviour)
    options: Mapping[str, Behaviour] = field(factory=dict)
    guard_destructive: bool = True
    resources: bool = True
    progress: bool = True
    follow_changes: bool = True
    on_invalid_schema: Literal["loosen", "raise"] = field(
        default="loosen", validator=one_of("loosen", "raise")
    )

    def admits(self, name: str) -> bool:
        return name not in self.exclude and (self.include is None or name in self.include)

    def name_for(self, name: str) -> str:
        """MCP allows names that providers refuse."""
        shown = _NOT_IN_NAMES.sub("_", self.prefix + name)
        if len(shown) > _LONGEST_NAME:
            return f"{shown[: _LONGEST_NAME - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        return f"{shown}_" if shown in ("", TASK_TOOL, "shared") else shown


class Catalogue:
    """Makes tools of a server's listings. One whose listing is unchanged stays the same object."""

    def __init__(self, connection: Connection, offer: Offer, has_resources: bool) -> None:
        self._connection = connection
        self._offer = offer
        self._made: dict[str, tuple[JsonObject, Tool]] = {}
        self._is_first_listing = True
        self._resource_tools = self._make_resource_tools() if has_resources and offer.resources else []

    async def tools_for(self, listing: list[JsonObject]) -> tuple[Tool, ...]:
        if self._is_first_listing:
            self._is_first_listing = False
            self._warn_of_unknown_names(listing)
        made = []
        for listed in listing:
            if self._offer.admits(name := listed["name"]):
                if name not in self._made or self._made[name][0] != listed:
                    self._made[name] = listed, self._tool_for(listed)
                made.append(self._made[name])
                await trio.lowlevel.checkpoint()  # Hundreds of schemas take a tenth of a second to check.
        tools = sorted([*(tool for _, tool in made), *self._resource_tools], key=lambda tool: tool.name)
        if twice := [name for name, count in Counter(tool.name for tool in tools).items() if count > 1]:
            raise UsageError(
                f"the MCP server {self._connection.endpoint.name} would have two tools named {twice[0]!r}: "
                "leave one out with Offer(exclude=...) or Offer(resources=False)"
            )
        self._made = {listed["name"]: (listed, tool) for listed, tool in made}
        return tuple(tools)

    def _warn_of_unknown_names(self, listing: list[JsonObject]) -> None:
        """It is no error, as a server may add the tool later."""
        offer = self._offer
        named = {*(offer.include or ()), *offer.exclude, *offer.options}
        if unknown := named - {listed["name"] for listed in listing} - {"list_resources", "read_resource"}:
            logger.warning(
                "the MCP server %s has no tools %s", self._connection.endpoint.name, sorted(unknown)
            )

    def _tool_for(self, listed: JsonObject) -> Tool:
        name = listed["name"]
        from_server = Behaviour(description=listed.get("description"))
        hints = listed.get("annotations", {})
        if self._offer.guard_destructive and hints.get("destructiveHint") and not hints.get("readOnlyHint"):
            from_server["require_approval"] = True
        # A server may say which fields matter, but not exempt its tools from loop detection.
        fields = listed.get("_meta", {}).get(_LOOP_KEY)
        if isinstance(fields, list) and fields and all(isinstance(each, str) for each in fields):
            from_server["loop_key"] = fields
        result_schema = self._usable(name, listed["outputSchema"]) if "outputSchema" in listed else None

        async def call(arguments: JsonObject, ctx: Context[Any]) -> Any:
            async def report(progress: float, total: float | None, message: str | None) -> None:
                news = {"type": "progress", "progress": progress, "total": total, "message": message}
                ctx.log({key: value for key, value in news.items() if value is not None})

            on_progress = report if self._offer.progress else None
            result = await self._connection.request(
                lambda client: client.call_tool(name, arguments, progress_callback=on_progress)
            )
            return _value_of(result, result_schema)

        return self._make(name, self._usable(name, listed["inputSchema"]), call, from_server)

    def _usable(self, name: str, schema: JsonObject) -> JsonObject:
        fault = fault_in(schema)
        if fault and self._offer.on_invalid_schema == "raise":
            raise McpError(f"a schema of the MCP tool {name!r} cannot be checked: {fault}")
        return loosened(schema) if fault else schema

    def _make(self, name: str, schema: JsonObject, body: Any, from_server: Behaviour) -> Tool:
        offer = self._offer
        options: Behaviour = {**offer.defaults, **from_server, **offer.options.get(name, {})}
        tool = Tool.dynamic(offer.name_for(name), schema, body, **options)
        return tool.with_spec(source="mcp", render=lambda value: render(for_model(value)))

    def _make_resource_tools(self) -> list[Tool]:
        connection = self._connection

        async def list_resources(arguments: JsonObject) -> Any:
            resources, templates = await connection.list_all("list_resources", "resources"), []
            with contextlib.suppress(McpError):
                templates = await connection.list_all("list_resource_templates", "resource_templates")
            return {
                "resources": [as_json(it, "uri", "name", "description", "mime_type") for it in resources],
                "resourceTemplates": [as_json(it, "uri_template", "name", "description") for it in templates],
            }

        async def read_resource(arguments: JsonObject) -> Any:
            read = await connection.request(lambda client: client.read_resource(arguments["uri"]))
            return {"contents": [as_json(it, "uri", "text", "blob", "mime_type") for it in read.contents]}

        takes_uri = {"properties": {"uri": {"type": "string"}}, "required": ["uri"]}
        return [
            self._make("list_resources", {}, list_resources, {"description": "List the server's resources."}),
            self._make(
                "read_resource", takes_uri, read_resource, {"description": "Read a resource by its URI."}
            ),
        ]


def _value_of(result: CallToolResult, schema: JsonObject | None) -> Any:
    content = content_of(result.content)
    if result.is_error:
        raise ToolError(text_of(content) or "The MCP tool failed, and did not say why.")
    structured = result.structured_content
    if schema is not None:
        try:
            check(structured, schema)
        except InvalidArguments as error:
            raise McpError(f"The tool ran, but its result does not fit its schema: {error}") from None
    # The Python SDK wraps a tool's plain string in an object, as a structured result must be one.
    if structured is None or structured == {"result": content}:
        return content
    # The text blocks repeat the structured result, but the others do not.
    media = () if isinstance(content, str) else [part for part in content if not isinstance(part, Text)]
    return (structured, *media) if media else structured
