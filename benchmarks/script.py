"""What the model does in one conversation. It travels as the prompt, so the server keeps no state.

Peers import this in their own environments, so it uses the standard library alone.
"""

from __future__ import annotations

import re
from dataclasses import astuple, dataclass, replace

_PROMPT = re.compile(r"script\((\d+), (\d+), (\d+), (\d+), (\d+), (\d+), (\d+)\)")


@dataclass(frozen=True)
class Work:
    """What a trial must be seen to have done: requests by the server, the rest by the worker."""

    requests: int
    calls: int
    characters: int


@dataclass(frozen=True)
class Script:
    """`rounds` rounds of `calls` parallel calls, then an answer in `deltas` pieces.

    Attributes:
        wait_ms: Before each reply.
        pace_ms: Between deltas.
        subagents: If any, the conversation has one round instead, which starts this many children
            on the rest of the script.
        fault_every: The server fails one request in this many.
    """

    rounds: int = 0
    calls: int = 0
    deltas: int = 1
    wait_ms: int = 0
    pace_ms: int = 0
    subagents: int = 0
    fault_every: int = 0

    @property
    def prompt(self) -> str:
        return f"script{astuple(self)}"

    @classmethod
    def found_in(cls, text: str) -> Script:
        match = _PROMPT.search(text)
        if match is None:
            raise ValueError("the request holds no script")
        return cls(*map(int, match.groups()))

    @property
    def child(self) -> Script:
        return replace(self, subagents=0)

    @property
    def words(self) -> list[str]:
        return [f" w{index}" if index else "w0" for index in range(self.deltas)]

    def calls_after(self, outputs: int) -> list[tuple[object, ...]]:
        """The arguments of the calls that follow so many outputs. None follow the last round."""
        if self.subagents:
            return [] if outputs else [(f"{index}: {self.child.prompt}",) for index in range(self.subagents)]
        if outputs >= self.rounds * self.calls:
            return []
        return [(index, 1) for index in range(outputs, outputs + self.calls)]

    @property
    def outputs(self) -> list[str]:
        """What the calls must have returned by the end."""
        if self.subagents:
            return ["".join(self.words)] * self.subagents
        return [str(index + 1) for index in range(self.rounds * self.calls)]

    def work(self, agents: int) -> Work:
        parents = agents if self.subagents else 0
        leaves = agents * (self.subagents or 1)
        return Work(
            requests=2 * parents + (self.rounds + 1) * leaves,
            calls=self.rounds * self.calls * leaves,
            characters=len("".join(self.words)) * (parents + leaves),
        )
