"""An agent with the tools of an MCP server, one of which needs approval. This file is also the server."""

import sys

import trio
from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations

from terzetto import Agent, Output, open_engine
from terzetto.mcp import Offer, Stdio, open_mcp
from terzetto.testing import ScriptedModel, call


def serve() -> None:
    server = MCPServer("notes", log_level="WARNING")
    notes = {"groceries": "milk", "draft": "old ideas"}

    @server.tool()
    def titles() -> list[str]:
        """List the notes."""
        return list(notes)

    @server.tool(annotations=ToolAnnotations(destructive_hint=True))
    def delete(title: str) -> str:
        """Delete a note, and give what it said."""
        return notes.pop(title)

    server.run()


async def main() -> None:
    # Leave the model out of open_engine() to use a real one through OpenRouter.
    model = ScriptedModel(call("notes_titles"), call("notes_delete", title="draft"), "The draft is gone.")
    async with (
        open_mcp(Stdio([sys.executable, __file__, "serve"]), Offer(prefix="notes_")) as notes,
        open_engine(model) as engine,
    ):
        agent = Agent("openai/gpt-5-mini", tools=[notes])
        result = await engine.run(agent, "Delete my draft")
        while result.status == "paused":
            for pending in result.pending:
                print("approving", pending.tool, pending.arguments)
            answers = [pending.approve() for pending in result.pending]
            result = await engine.run(agent, conversation=result.conversation, answers=answers)

    for item in result.conversation.items:
        if isinstance(item, Output):
            print("the server said", item.content)
    print(result.text)


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        serve()
    else:
        trio.run(main)
