"""Generated trees of agents, with every feature of the engine among their options."""

import functools

import trio
from attrs import frozen
from hypothesis import settings
from hypothesis import strategies as st

from terzetto import (
    Agent,
    Budget,
    Compaction,
    Escalation,
    Limits,
    LoopDetection,
    LoopGuard,
    ModelRepair,
    TaskPolicy,
    step_count_is,
)
from terzetto import hooks as h
from terzetto.testing import GUARANTEES, Simulation, verify
from terzetto.testing.checking import raise_what_user_code_did
from terzetto.testing.scenario import source_of
from terzetto.testing.strategies import BACKEND
from tests.properties.tools import REAL, TOOLS, caller_of
from tests.properties.wire import assert_sound_on_the_wire

BLOCKED = 2


async def _guard(use):
    await trio.lowlevel.checkpoint()
    if use.tool_input.get("n") == BLOCKED:
        return h.PreToolUseResult(block="Not that one.")
    return h.PreToolUseResult(mutated_input={"n": 1}) if use.tool_input.get("n") == 3 else None


def _broken_guard(use):
    if use.tool_input.get("n") == BLOCKED:
        raise RuntimeError("The guard is broken.")


def _decide(request):
    decision = {0: "ask_user", 1: "allow"}.get(request.tool_input.get("n", 0), "deny")
    return h.PermissionRequestResult(decision)


async def _dawdle(payload):
    await trio.sleep(0.5)


def _object_once(stop, hook_context):
    return h.StopResult(append_prompt="Check your work.") if stop.reason else None


_WATCHED = (h.SessionStart, h.SessionEnd, h.TurnStart, h.TurnEnd, h.PostModelCall, h.PostToolUse)
_GUARDS = {h.PreToolUse: _guard, h.PermissionRequest: _decide}
_SLOW = dict.fromkeys((*_WATCHED, h.PostToolUseFailure, h.UserPromptSubmit, h.DoomLoopDetected), _dawdle)
_STRONGER = Escalation("stronger")

FEATURES = {
    "one_round": {"stop_when": step_count_is(1)},
    "no_final_turn": {"stop_when": step_count_is(2), "final_turn": False},
    "narrow": {"limits": Limits(concurrency=1, background=1, subagents=1)},
    "two_wide": {"limits": Limits(concurrency=2, background=2, subagents=2)},
    "timeouts": {"limits": Limits(tool_timeout=20, request_timeout=20, approval_timeout=100)},
    "cancels_tasks": {"tasks": TaskPolicy(on_run_end="cancel")},
    "asks": {"require_approval": lambda name, arguments, ctx: arguments.get("n") == 1},
    "fallback": {"fallback": "other"},
    "typed": {"output": list[int]},
    "forced": {"tool_choice": "required"},
    "dynamic": {"instructions": lambda turn: f"This is turn {turn.number}."},
    "guards": {"hooks": h.Hooks(_GUARDS)},
    "broken_guard": {"hooks": h.Hooks({h.PreToolUse: _broken_guard})},
    "slow_hooks": {"hooks": h.Hooks(_SLOW | {h.Stop: [_dawdle, _object_once]})},
    "insists": {"hooks": h.Hooks({h.Stop: lambda stop: h.StopResult(force_resume=not stop.reason)})},
    "repair": {"repair": ModelRepair()},
    "compaction": {"compaction": Compaction(100)},
    "detection": {"loop_detection": LoopDetection(observe=None, steer=1, stop=2)},
    "escalation": {
        "loop_detection": LoopDetection(observe=None, steer=None, escalate=1, escalation=_STRONGER)
    },
    "loop_guard": {"loop_guard": lambda: LoopGuard(max_calls=4, repeat_threshold=2)},
    "narrowing": {"active_tools": lambda turn: () if turn.number == 1 else None},
    "strict": {"loop_detection": LoopDetection.strict(observe=None, block=2, stop=3)},
}
FEATURES["everything"] = {
    **FEATURES["repair"],
    **FEATURES["compaction"],
    **FEATURES["detection"],
    "hooks": h.Hooks(_GUARDS | _SLOW),
    "stop_when": step_count_is(2),
}

LINKS = {
    "subagent": lambda child: child.as_tool(),
    "sync_subagent": lambda child: child.as_tool(lifecycle="sync"),
    "timed_subagent": lambda child: child.as_tool(timeout=30),
    "guarded_subagent": lambda child: child.as_tool(require_approval=True),
    "nested": lambda child: caller_of(child, f"{child.name}_caller"),
    "safe_nested": lambda child: caller_of(child, f"{child.name}_caller", retry_safe=True, timeout=100),
    "background_nested": lambda child: caller_of(child, f"{child.name}_caller", lifecycle="background"),
}
NAMES = ("root", "child", "grandchild")


@frozen
class Level:
    """One agent. `link` is how the one above it starts it."""

    tools: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    link: str = "subagent"


@functools.lru_cache(maxsize=256)
def build(levels, depth):
    level, below = levels[0], levels[1:]
    tools = [TOOLS[name] for name in level.tools]
    if below:
        tools.insert(0, LINKS[below[0].link](build(below, depth + 1)))
    options = {name: value for feature in level.features for name, value in FEATURES[feature].items()}
    return Agent("model", name=NAMES[depth], tools=tools, **options)


def _some(names, least, most):
    return st.lists(st.sampled_from(list(names)), min_size=least, max_size=most, unique=True).map(tuple)


def trees(tools=TOOLS, features=FEATURES, *, always=None, depth=3):
    chosen = _some(features, 0, 3).map(lambda some: (*some, always) if always else some)
    level = st.builds(Level, _some(tools, 1, 2), chosen, st.sampled_from(list(LINKS)))
    return st.lists(level, min_size=1, max_size=depth).map(tuple)


LIMITED = st.sampled_from(
    [
        *(Budget(requests=requests) for requests in (1, 2, 4)),
        *(Budget(tool_calls=calls) for calls in (0, 1, 3)),
        *(Budget(tokens=200), Budget(cost=0.003), Budget(seconds=30), Budget(depth=1)),
    ]
)
BUDGETS = st.one_of(st.just(Budget()), st.just(Budget(depth=4)), LIMITED)


def chains(tools, root_features=()):
    """Only the last agent has tools, so that an example is sure to get down to it."""
    link = st.sampled_from([name for name in LINKS if name.endswith("subagent")])
    above = st.builds(Level, features=_some(root_features, 1, 1)) if root_features else st.just(Level())
    below = st.builds(Level, _some(tools, 1, 2), link=link)
    return st.tuples(above, below) | st.tuples(above, st.builds(Level, link=link), below)


def examples(share=1.0, **others):
    """Settings for a property that gets this share of the profile's examples."""
    return settings(backend=BACKEND, max_examples=round(share * settings().max_examples), **others)


def simulation(levels, budget, **options):
    real = [*REAL, *(f"{name}_caller" for name in NAMES)]
    return Simulation(build(levels, 0), real=real, budget=budget, **options)


def judge(trace, levels, first=None):
    """A trace costs far more than its checks, so each is held to all ten guarantees, `first` first."""
    try:
        raise_what_user_code_did(trace)
        verify(trace, *sorted(GUARANTEES, key=lambda name: name != first))
        if first in ("Paired", "Stable"):
            assert_sound_on_the_wire(trace)
        for body in trace.bodies:
            above = [feature for level in levels[: len(body.path) + 1] for feature in level.features]
            _assert_rules_from_above(trace, body, levels, above)
    except AssertionError as error:
        error.add_note(f"{trace.timeline()}\n{source_of(trace.scenario)}")
        raise


def _assert_rules_from_above(trace, body, levels, features):
    """The harness sees the guards that an agent was compiled with. This checks that they are inherited."""
    hooks = [build(levels[depth:], depth).hooks for depth in range(len(body.path) + 1)]
    is_hooked = any(each.has_handlers(h.PreToolUse) for some in hooks for each in some)
    n = body.arguments.get("n")
    assert not (is_hooked and n == BLOCKED), "Gated does not hold: a guard from above was passed over"
    if "asks" in features and n == 1 and not is_hooked:
        assert trace.approved(body), "Gated does not hold: an approval rule from above was passed over"
