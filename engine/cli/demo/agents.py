"""The demo's two agents. They are the same on a real model and on the rule-based one."""

from ...agent import Agent
from ...protocol import jsontext
from ...protocol.spec import Limits
from ...stop import step_count_is
from ...subagents import Assignment, subagent
from ...tools import tool
from .folder import Folder


def lead_for(folder: Folder, model: str, question: str) -> Agent[str]:
    reader = Agent(
        model,
        name="reader",
        instructions="Call read_file on your file. Say in two sentences what it tells about the question.",
        tools=[tool(folder.read_file)],
        stop_when=step_count_is(8),
    )

    @subagent(lifecycle="sync")
    def study(path: str) -> Assignment[str]:
        """Have a reader study one file and report on it."""
        return Assignment(reader, jsontext.dumps({"file": path, "question": question}))

    return Agent(
        model,
        name="lead",
        instructions=(
            "You answer a question about a folder. First call list_files. Then call study for each file, "
            "all in one turn. Then answer from the reports, and name the files that you used."
        ),
        tools=[tool(folder.list_files), study],
        stop_when=step_count_is(30),
        limits=Limits(subagents=64, result_chars=2**24),
    )
