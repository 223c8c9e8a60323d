"""The guarantees about what runs: Gated, Once, Contained and Bounded."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath
from traceback import extract_tb

from ...protocol import jsontext, notices
from ...protocol.entries import Started
from ...protocol.errors import ProviderError, StoreError, TerzettoError
from ...protocol.hooks import PreToolUse
from ...protocol.items import text_of
from ..trace import CallRecord, Trace


def gated(trace: Trace) -> Iterator[str]:
    """No body runs unless its gate passed on exactly the arguments it receives."""
    for body in trace.bodies:
        for fault in _gate_faults(trace, body):
            yield f"{body.tool} ran on {body.arguments}, though {fault}"


def _gate_faults(trace: Trace, body: CallRecord) -> Iterator[str]:
    tool, agent = body.spec, body.agent
    if body.call.cut_off:
        yield "its call was cut off"
    if body.request.is_final:
        yield "it was called in the final turn"
    if not body.is_faithful:
        yield "its body was given something else"
    if tool.source == "builtin":
        return
    is_hooked = PreToolUse in agent.hooks
    may_differ = is_hooked or agent.repair
    if not may_differ and body.arguments != tool.in_full(
        jsontext.decode(body.call.arguments.strip() or "{}")
    ):
        yield f"the model wrote {body.call.arguments}"
    verdicts = {
        it.guard: it.verdict if tool.in_full(it.arguments) == body.arguments else "judge other arguments"
        for it in trace.guards
        if (it.route, it.key) == (body.route, body.key) and it.at < body.started
    }
    for guard, is_needed in (("PreToolUse", is_hooked), ("validate", tool.validate)):
        if is_needed and verdicts.get(guard) != "pass":
            yield f"{guard} did not pass it"
    rules = [*["approval"] * callable(tool.approval), *[f"rule {n}" for n in range(len(agent.approvals))]]
    if tool.approval is True or any(verdicts.get(rule) != "pass" for rule in rules):
        permission = verdicts.get("PermissionRequest")
        if permission == "deny" or not (permission == "allow" or trace.approved(body)):
            yield "it was not approved"


def once(trace: Trace) -> Iterator[str]:
    """A body starts at most once per call, and with a store its start is journaled first."""
    bodies = [body for body in trace.bodies if not body.spec.is_subagent]
    starts = Counter((body.route, body.key) for body in bodies)
    for body in bodies:
        if starts[body.route, body.key] > 1 and not body.spec.retry_safe:
            yield f"{body.tool} started {starts[body.route, body.key]} times for one call"
        if trace.stored is not None and not _has_start(trace, body, body.durable):
            yield f"{body.tool} started before the store had its start"
        if body.status == "crashed" and not body.spec.retry_safe:
            for outcome in trace.outcomes(body):
                if outcome.status == "completed" or notices.NOT_RUN in text_of(outcome.content):
                    yield f"{body.tool} was lost in a crash, and the model is told {outcome.content!r}"


def _has_start(trace: Trace, body: CallRecord, durable: int) -> bool:
    return any(
        route == body.route and type(entry) is Started and entry.key == body.key
        for route, entry in (trace.stored or [])[:durable]
    )


def contained(trace: Trace) -> Iterator[str]:
    """Nothing outlives its run, a failure spreads to no sibling, and callers get one typed error."""
    for span in (*trace.requests, *trace.bodies):
        if span.ended is None or span.run.ended is None or span.ended > span.run.ended:
            yield f"{span} was running after its run's scope had exited"
    for run in trace.runs:
        if run.tasks_left:
            yield f"{run.tasks_left} tasks outlived their engine"
        is_unprovoked = isinstance(run.error, StoreError) and not run.lost_its_store
        if run.error and (is_unprovoked or not isinstance(run.error, TerzettoError)):
            yield f"a run raised {run.error!r}"
        if run.lost_its_store and not run.error:
            yield "a run's store failed, and it raised nothing"
        causes = [it.error for it in trace.requests if it.run is run and not it.route]
        if (
            isinstance(run.error, ProviderError)
            and run.error.failure != "transient"
            and run.error not in causes
        ):
            yield f"a run raised {run.error!r}, which none of its own requests had"
        if run.result and run.result.status == "cancelled" and not run.was_disturbed:
            yield "a run ended as cancelled, and nobody had cancelled it"
    for error in trace.errors:
        frames = extract_tb(error.__traceback__, limit=-1)
        is_ours = frames and {"actors", "protocol"} & set(PurePath(frames[0].filename).parts[-3:])
        if is_ours and not isinstance(error, TerzettoError):
            yield f"the engine itself raised {error!r} in {frames[0].name}, line {frames[0].lineno}"
    for body in trace.bodies:
        if body.status == "cancelled" and not _may_be_cancelled(trace, body):
            yield f"{body.tool} was cancelled for no reason"


def _may_be_cancelled(trace: Trace, body: CallRecord) -> bool:
    """Judges the root's foreground calls, which nothing but the caller, an error or a deadline may end."""
    has_deadline = body.spec.timeout or body.agent.limits.tool_timeout or trace.budget.seconds is not None
    has_deadline = has_deadline or body.agent.source.agent.loop_guard
    is_task = body.route or body.spec.lifecycle == "background" or body.spec.is_subagent
    return bool(is_task or has_deadline or body.run.was_disturbed or body.run.error)


def bounded(trace: Trace) -> Iterator[str]:
    """Concurrency limits are exact, and so is a budget of requests, calls and depth."""
    for index, body in enumerate(trace.bodies):
        peers = [it for it in trace.bodies[: index + 1] if it.route == body.route and it.overlaps(body)]
        yield from _crowding(body, [it for it in peers if _kind(it) == _kind(body)])
    budget = trace.budget
    # A subagent does nothing before its start is stored, so one that a crash lost has spent nothing.
    charged = [it for it in trace.bodies if not it.run.crashed or _has_start(trace, it, it.run.durable)]
    for number in {run.budget for run in trace.runs}:
        requests = [it for it in trace.requests if it.run.budget == number]
        calls = {(it.route, it.key) for it in charged if it.run.budget == it.request.run.budget == number}
        depth = max((len(it.path) for it in requests), default=0)
        for name, used in (("requests", len(requests)), ("tool_calls", len(calls)), ("depth", depth)):
            if (limit := getattr(budget, name)) is not None and used > limit:
                yield f"{name} reached {used}, on a budget of {limit}"
        for request in requests if budget.tokens is not None or budget.cost is not None else ():
            spent = [
                it.response.usage
                for it in requests
                if it.response
                and it.response.usage
                and it.ended
                and it.ended.seconds < request.started.seconds
                if not it.run.crashed
            ]
            tokens, cost = sum(it.total_tokens for it in spent), sum(it.cost or 0 for it in spent)
            for name, total, limit in (("tokens", tokens, budget.tokens), ("cost", cost, budget.cost)):
                if limit is not None and total > limit:
                    yield f"a request was sent with {name} at {total}, on a budget of {limit}"


def _kind(body: CallRecord) -> str:
    if body.spec.source == "builtin" or body.spec.is_subagent:
        return "subagents" if body.spec.is_subagent else "builtin"
    return "background" if body.spec.lifecycle == "background" else "concurrency"


def _crowding(body: CallRecord, running: list[CallRecord]) -> Iterator[str]:
    if (limit := getattr(body.agent.limits, _kind(body), None)) and len(running) > limit:
        yield f"{len(running)} calls ran at once, with Limits({_kind(body)}={limit})"
    if (limit := body.spec.max_concurrency) and sum(it.tool == body.tool for it in running) > limit:
        yield f"more than {limit} calls of {body.tool} ran at once"
    if len(running) > 1 and any(it.spec.exclusive for it in running):
        yield f"{' and '.join(it.tool for it in running)} ran at once, and one is exclusive"
