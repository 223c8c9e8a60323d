"""An agent, and how it is to be explored: gives a trace for each scenario."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeAlias, TypedDict, Unpack

from hypothesis import strategies as st

from ..agent import Agent
from ..inputs import Input
from ..protocol.errors import UsageError
from ..protocol.spec import ToolSpec
from ..protocol.usage import Budget
from ..tools import Tool
from .driver import Driver
from .scenario import Explore, Respond, Scenario
from .strategies import Arguments, Strategies, Strategy, from_schemas_alone
from .trace import ContextT, Trace
from .world import World

Named: TypeAlias = Tool[..., Any] | str


class Options(TypedDict, Generic[ContextT], total=False):
    """What `check` and `Simulation` take.

    Attributes:
        input: The user's first message.
        context: Makes a new `ctx.context` for each example.
        real: The tools whose own bodies run. Any other returns a generated value of its type.
        arguments: For a tool, a strategy for each of some of its parameters, or one for a dict of them all.
        results: For a tool that is not real, or is answered from outside, a strategy for its result.
    """

    input: Input
    context: Callable[[], ContextT]
    real: Iterable[Named]
    arguments: Mapping[Any, Arguments]
    results: Mapping[Any, Strategy]
    budget: Budget
    explore: Explore


def name_of(tool: Named) -> str:
    if not isinstance(tool, Tool | str):
        raise UsageError(f"{tool!r} is neither a tool nor a tool's name")
    return tool if isinstance(tool, str) else tool.name


def _require_strategies(tool: str, given: Iterable[object]) -> None:
    for each in given:
        if not isinstance(each, st.SearchStrategy):
            raise UsageError(f"{tool} needs a Hypothesis strategy, such as st.just({each!r}), not {each!r}")


class Simulation:
    """What `check` is made of, for properties that also generate the agent or take several steps.

    Attributes:
        named: The names of the tools that the options mention, and `real` of those whose bodies run.
    """

    def __init__(self, agent: Agent[Any], **options: Unpack[Options]) -> None:
        if not isinstance(agent, Agent):
            raise UsageError(f"expected an Agent, not {agent!r}")
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join(sorted(Options.__optional_keys__))
            raise UsageError(f"unknown option {', '.join(sorted(unknown))}; a check takes {known}")
        if not callable(options.get("context", dict)):
            raise UsageError("context must be a function that makes one, as each example needs its own")
        if isinstance(options.get("real"), str | Tool):
            raise UsageError("real takes a list of tools")
        self._agent = agent
        self._options = options
        self._real = list(options.get("real", ()))
        self.real = set(map(name_of, self._real))
        arguments = {name_of(tool): each for tool, each in options.get("arguments", {}).items()}
        results = {name_of(tool): each for tool, each in options.get("results", {}).items()}
        for name, given in arguments.items():
            _require_strategies(name, given.values() if isinstance(given, Mapping) else [given])
        for name, result in results.items():
            _require_strategies(name, [result])
        self.named = self.real | arguments.keys() | results.keys()
        if not isinstance(explore := options.get("explore", Explore()), Explore):
            raise UsageError(f"explore takes an Explore, such as Explore(faults=False), not {explore!r}")
        self.strategies = (
            Strategies(explore, arguments, results) if arguments or results else from_schemas_alone(explore)
        )

    def _is_listed(self, tool: ToolSpec) -> bool:
        """Listing a `Tool` does not list another of the same name, elsewhere in the tree."""
        return tool.definition.name in self.real and any(
            each.spec.definition is tool.definition
            if isinstance(each, Tool)
            else each == tool.definition.name
            for each in self._real
        )

    def explore(self, data: st.DataObject) -> Trace:
        """Draw a scenario and play it. The trace's `scenario` repeats it."""
        return self.play(data.draw(self.strategies.scenarios), data)

    def play(self, scenario: Scenario, data: st.DataObject | None = None) -> Trace:
        """Play a scenario to its end. With `data`, more replies are drawn."""
        driver = self.begin(scenario, data)
        driver.play(driver.see_it_through)
        return driver.trace

    def begin(self, scenario: Scenario, data: st.DataObject | None = None) -> Driver:
        """A driver that has not run anything yet."""
        options = self._options
        context = options["context"]() if "context" in options else None
        trace = Trace(scenario, context, options.get("budget", Budget()))

        def draw(*about: Any) -> list[Respond]:
            assert data
            return data.draw(self.strategies.replies(*about))

        world = World(trace, self._is_listed, draw if data else None)
        return Driver(world, self._agent, options.get("input", "Hello."))
