"""The simulated world around one conversation: its script, its clock and its record."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeAlias

from attrs import evolve

from ..actors.gate import Waits
from ..protocol.entries import Responded
from ..protocol.model import OutputFormat
from ..protocol.spec import ToolSpec
from .scenario import Fault, Invoke, Respond
from .trace import Moment, RequestRecord, Span, Trace
from .virtual import VirtualClock

if TYPE_CHECKING:
    from ..actors.tree import Tree

Draw: TypeAlias = Callable[[Mapping[str, ToolSpec], frozenset[str], OutputFormat | None], list[Respond]]


class World:
    """Shared by the simulated models, tools and store, and by the user who drives the runs.

    Args:
        draw: Makes up more replies for an agent whose tools are new.
    """

    def __init__(self, trace: Trace, is_listed: Callable[[ToolSpec], bool], draw: Draw | None) -> None:
        self.trace = trace
        self._is_listed = is_listed
        self.draw = draw
        self.clock = VirtualClock()
        self.on_step: Callable[[], None] = lambda: None
        self.tree: Tree | None = None
        self.planned: dict[str, tuple[RequestRecord, Respond]] = {}  # By the id of the response.
        self._script = {name: list(replies) for name, replies in trace.scenario.replies.items()}
        self._used: Counter[str] = Counter()
        self._drawn_for: dict[str, set[str]] = {}
        self._moments = 0
        self._abort: BaseException | None = None

    def now(self) -> Moment:
        self._moments += 1
        return Moment(self._moments, self.clock.now)

    def note(self, *words: object, path: tuple[str, ...] = ()) -> None:
        if not self.has_crashed:
            self.trace.lines.append((self.clock.now, path, words))

    def runs_for_real(self, tool: ToolSpec) -> bool:
        """A subagent's body and the `task` tool's are the engine's own."""
        return tool.is_subagent or tool.source == "builtin" or self._is_listed(tool)

    @property
    def has_crashed(self) -> bool:
        return self.trace.runs[-1].crashed and not self.trace.runs[-1].lost_its_store

    def lose_the_store(self) -> None:
        self.note("the store fails")
        self.trace.runs[-1].crashed = self.trace.runs[-1].lost_its_store = True

    def crash(self) -> None:
        """From here on the process is only being cleared away, and nothing that it does counts."""
        self.note("the process crashes")
        self.trace.runs[-1].crashed = True
        for span in (*self.trace.requests, *self.trace.bodies):
            if span.ended is None:
                span.ended, span.status = self.now(), "crashed"
        self.on_step()

    @contextlib.contextmanager
    def during(self, span: Span) -> Iterator[None]:
        self.on_step()
        error = None
        try:
            yield
        except BaseException as raised:
            error = raised
            raise
        finally:
            if span.ended is None:
                span.ended = self.now()
                if isinstance(error, Waits):
                    span.status = "paused"
                elif isinstance(error, Exception):
                    span.status, span.error = "failed", error
                else:
                    span.status = "cancelled" if error else "completed"
                self.on_step()

    # The script.

    def next_reply(self, agent: str, tools: Mapping[str, ToolSpec], output: OutputFormat | None) -> Respond:
        script = self._script.setdefault(agent, [])
        if self.draw and (agent not in self._drawn_for or tools.keys() - self._drawn_for[agent]):
            self._drawn_for.setdefault(agent, set()).update(tools)
            simulated = frozenset(name for name, tool in tools.items() if not self.runs_for_real(tool))
            try:
                script[self._used[agent] : self._used[agent]] = self.draw(tools, simulated, output)
            except BaseException as error:
                # Hypothesis ends an example by raising. That must not pass through the engine.
                self.draw, self._abort = None, error
        if self._used[agent] == len(script):
            script.append(Respond())
        self._used[agent] += 1
        return script[self._used[agent] - 1]

    def next_fault(self, agent: str) -> Fault | None:
        """A side request takes no reply from the script, unless the next one is a fault."""
        upcoming = self._script.get(agent, [])[self._used[agent] :]
        fault = upcoming[0].fault if upcoming else None
        self._used[agent] += fault is not None
        return fault

    def draw_anew(self) -> None:
        self._drawn_for.clear()

    def finish(self) -> None:
        """Put the replies that were asked for into the trace's scenario, which then repeats this example."""
        if self._abort:
            raise self._abort
        used = {name: script[: self._used[name]] for name, script in self._script.items()}
        for script in used.values():
            while script and script[-1] == Respond():
                script.pop()
        replies = {name: script for name, script in used.items() if script}
        self.trace.scenario = evolve(self.trace.scenario, replies=replies)

    def behind(self, route: str, key: str) -> tuple[RequestRecord, Invoke]:
        """The request that a call came from, and the plan for it."""
        assert self.tree
        position, _, index = key.partition(".")
        entry = self.tree.journals[route][int(position)]
        assert isinstance(entry, Responded)
        request, reply = self.planned[entry.response.id]
        return request, reply.calls[int(index)]
