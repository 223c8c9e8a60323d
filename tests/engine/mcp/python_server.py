"""A server on the official Python SDK. Its argument is `stdio`, or `http` with $PORT set."""

import os
import sys
from pathlib import Path
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from pydantic import BaseModel

server = MCPServer("python", version="1.2", log_level="CRITICAL")


class Sum(BaseModel):
    total: int


class Name(BaseModel):
    name: str


@server.tool()
def add(a: int, b: int) -> Sum:
    """Add two numbers."""
    return Sum(total=a + b)


@server.tool(structured_output=False)
def pid() -> str:
    return str(os.getpid())


@server.tool()
def refuse() -> str:
    raise ToolError("no such order")


@server.tool(structured_output=False)
async def count(to: int, ctx: Context) -> str:
    for n in range(1, to + 1):
        await ctx.report_progress(n, to, f"step {n}")
    return "counted"


@server.tool()
async def hang(diary: str, ctx: Context) -> str:
    with Path(diary).open("a", buffering=1) as file:  # noqa: ASYNC230
        print("started", file=file)
        try:
            await ctx.report_progress(0)
            await anyio.sleep_forever()
        finally:
            print("cancelled", file=file)


@server.tool()
def screenshot(size: int) -> Image:
    return Image(data=b"x" * size, format="png")


@server.tool(annotations=ToolAnnotations(destructive_hint=True), structured_output=False)
def wipe() -> str:
    return "wiped"


def ask_name():
    return Elicit("Who are you?", Name)


@server.tool(structured_output=False)
def greet(who: Annotated[Name, Resolve(ask_name)]) -> str:
    return f"Hello, {who.name}"


@server.tool(structured_output=False)
async def learn(name: str, ctx: Context) -> str:
    server.add_tool(lambda: "new trick", name=name, structured_output=False)
    await ctx.notify_tools_changed()
    return "learnt"


@server.resource("note://hello", mime_type="text/plain")
def hello() -> str:
    return "Hello"


@server.prompt()
def review(code: str) -> str:
    return f"Review {code}"


if __name__ == "__main__":
    if sys.argv[1] == "stdio":
        server.run()
    else:
        server.run("streamable-http", host="127.0.0.1", port=int(os.environ["PORT"]))
