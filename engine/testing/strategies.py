"""Draws scenarios. An agent's replies are drawn when it first asks, from the tools that it then has."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, get_args

from attrs import evolve, field, frozen
from hypothesis import strategies as st
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS

from ..protocol import jsontext
from ..protocol.errors import UsageError
from ..protocol.jsontext import Json, JsonObject
from ..protocol.model import OutputFormat
from ..protocol.spec import ToolSpec
from ..shapes import to_json
from . import values
from .scenario import Act, Explore, Fault, Invoke, Respond, Scenario

Strategy: TypeAlias = st.SearchStrategy[Any]
Arguments: TypeAlias = Mapping[str, Strategy] | Strategy
Twist: TypeAlias = Callable[[Any], Any]

# Under its own name, Hypothesis makes five examples in six by copying parts of the one before. Few of
# those differ in when something happens, so faults of timing go unfound. Under another name it draws
# each example afresh, and shrinks as usual.
BACKEND = "terzetto"
AVAILABLE_PROVIDERS[BACKEND] = AVAILABLE_PROVIDERS["hypothesis"]

_KEPT = 1024
_FROM_OUTSIDE = ("human", "manual", "deferred")
_SECONDS = (0.1, 1, 45, 600)
_TASK_ARGUMENTS = st.fixed_dictionaries(
    {"task_id": st.integers(0, 2), "action": st.sampled_from(("check", "result", "cancel", "wait", "steer"))}
).map(lambda it: it | {"message": "Hurry."} if it["action"] == "steer" else it)


def _with(**changes: Any) -> Twist:
    return functools.partial(evolve, **changes)


def _now_and_then(make: Callable[..., Any], twists: list[Twist], *parts: Strategy) -> Strategy:
    """Makes values of the parts. It leaves two in three without a twist, and shrinks to that."""

    def assemble(drawn: tuple[Any, ...]) -> Any:
        *values, twist = drawn
        return twist(make(*values)) if twist else make(*values)

    return st.tuples(*parts, st.sampled_from([None, *[None] * 2 * len(twists), *twists])).map(assemble)


def _cut_in_half(invoke: Invoke) -> Invoke:
    text = jsontext.dumps(invoke.arguments)
    return evolve(invoke, arguments=text[: len(text) // 2])


def _ill_typed(invoke: Invoke) -> Invoke:
    return evolve(invoke, arguments={name: [[1.5]] for name in invoke.arguments or ["unknown"]})


def _repeated(most: int, reply: Respond) -> Respond:
    return evolve(reply, calls=[*reply.calls, *reply.calls[-1:]][-most:])


def _under_one_id(reply: Respond) -> Respond:
    return evolve(reply, calls=[evolve(invoke, id="0") for invoke in reply.calls])


@frozen
class _Offer:
    """A tool on offer. Each example wraps its tools anew, so two are the same if they look it."""

    tool: ToolSpec = field(eq=False)
    is_simulated: bool
    is_answered: bool
    looks: bytes

    @classmethod
    def of(cls, tool: ToolSpec, is_simulated: bool) -> _Offer:
        looks = tool.definition.name, tool.definition.parameters, tool.result_schema, tool.lifecycle
        is_answered = bool(tool.approval) or tool.lifecycle in _FROM_OUTSIDE
        return cls(tool, is_simulated, is_answered, jsontext.encode(looks))


class Strategies:
    """The strategies of one `check`. They are kept, as making one costs more than drawing from it."""

    def __init__(
        self, explore: Explore, arguments: Mapping[str, Arguments], results: Mapping[str, Strategy]
    ) -> None:
        self._explore = explore
        self._arguments = arguments
        self._results = results
        self._invoke = functools.lru_cache(_KEPT)(self._make_invoke)
        self._replies = functools.lru_cache(_KEPT)(self._make_replies)

    @functools.cached_property
    def scenarios(self) -> st.SearchStrategy[Scenario]:
        """All of a scenario but its replies."""
        deeds = self._explore.acts
        acts = (
            st.builds(Act, st.sampled_from(deeds), st.integers(0, 14), st.integers(0, 5)) if deeds else None
        )
        manners = [
            {"stored": stored, "waits": waits, "moves_on": moves_on, "observed": observed}
            for observed, waits in ((True, False), (True, True), (False, False))
            for stored in (False, True)
            for moves_on in (False, True)
            for _ in range(1 if stored else 8 if moves_on else 18)
        ]

        def assemble(drawn: tuple[list[Act], JsonObject, int]) -> Scenario:
            acts, manner, schedule = drawn
            needs_a_run = not all(act.is_at_the_store for act in acts)
            scenario = Scenario(acts=acts, schedule=schedule, **manner)
            return evolve(scenario, observed=True) if needs_a_run else scenario

        some_acts = st.builds(list) if acts is None else st.builds(list) | st.lists(acts, max_size=3)
        return st.tuples(some_acts, st.sampled_from(manners), st.integers(0, 255)).map(assemble)

    def replies(
        self, tools: Mapping[str, ToolSpec], simulated: frozenset[str], output: OutputFormat | None
    ) -> st.SearchStrategy[list[Respond]]:
        invokes = tuple(self._invoke(_Offer.of(tool, name in simulated)) for name, tool in tools.items())
        return self._replies(invokes, values.fitting(output.schema) if output else None)

    def _make_replies(self, invokes: tuple[Strategy, ...], answers: Strategy | None) -> Strategy:
        explore = self._explore
        twists = [_with(calls=[]), _with(text="Let me see.")]
        twists.append(functools.partial(_repeated, explore.parallel))
        if explore.delays:
            twists += [_with(seconds=seconds) for seconds in _SECONDS[1:3]]
        if explore.faults:
            twists += [_with(fault=fault) for fault in get_args(Fault)]
        if explore.bad_calls:
            twists += [_with(truncated=True), _with(calls=[], text=""), _under_one_id]
        calls = st.lists(st.one_of(invokes), min_size=1, max_size=explore.parallel)
        reply = _now_and_then(Respond, twists, calls if invokes else st.builds(list))
        if answers is not None:
            reply |= answers.map(lambda it: Respond(text=jsontext.dumps(it)))
        # A plain list would be empty one time in four, and exercise nothing.
        some = st.lists(reply, min_size=1, max_size=explore.replies)
        return st.tuples(st.sampled_from(range(16)), some).map(lambda it: it[1] if it[0] else [])

    def _make_invoke(self, offer: _Offer) -> Strategy:
        explore, tool, name = self._explore, offer.tool, offer.tool.definition.name
        returns: Strategy = st.none()
        if offer.is_simulated or tool.lifecycle in _FROM_OUTSIDE:
            returns = (
                self._results[name].map(to_json)
                if name in self._results
                else values.fitting(tool.result_schema)
            )
        if tool.source == "builtin":
            return _TASK_ARGUMENTS.map(functools.partial(Invoke, name))
        twists: list[Twist] = []
        if explore.delays:
            twists += [
                _with(seconds=seconds) for seconds in _SECONDS * (3 if tool.lifecycle == "background" else 1)
            ]
        if explore.failures:
            twists += [_with(fails=True), _with(fails=True, seconds=1)]
        if explore.refusals and not offer.is_answered:  # A rule of the agent may still ask.
            twists += [_with(answer=answer) for answer in ("no", "no", "twice", "late")]
        if explore.bad_calls:
            twists += [_cut_in_half, _ill_typed, _with(tool="no_such_tool"), _with(id="0")]
        arguments = self._arguments_of(tool)
        invokes = _now_and_then(lambda given, it: Invoke(name, given, returns=it), twists, arguments, returns)
        if explore.refusals and offer.is_answered:
            answers = st.sampled_from(("yes", "yes", "yes", "no", "twice", "late"))
            invokes = st.tuples(invokes, answers).map(lambda it: evolve(it[0], answer=it[1]))
        if explore.delays and tool.lifecycle == "background":
            # Within its grace a task is hardly different from any other call.
            return invokes | st.tuples(invokes, st.sampled_from(_SECONDS[1:])).map(
                lambda it: evolve(it[0], seconds=it[1])
            )
        return invokes

    def _arguments_of(self, tool: ToolSpec) -> st.SearchStrategy[Json]:
        name, schema = tool.definition.name, tool.definition.parameters
        given = self._arguments.get(name, {})
        if isinstance(given, st.SearchStrategy):
            return given.map(to_json)
        if unknown := given.keys() - schema.get("properties", {}).keys():
            raise UsageError(f"arguments has a strategy for {sorted(unknown)}, which {name} does not take")
        return values.objects(schema, {key: each.map(to_json) for key, each in given.items()}, schema)


@functools.lru_cache(maxsize=64)
def from_schemas_alone(explore: Explore) -> Strategies:
    """Shared, for properties that make a new simulation in each example."""
    return Strategies(explore, {}, {})
