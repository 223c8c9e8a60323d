"""A generated, model-labelled set of transcripts, and how each detector does on it.

A transcript's label is that of the family which generated it. Print the table in
docs/loop-detection.md with `python -m tests.protocol.detection.transcripts`.
"""

import itertools
import json
import random
from typing import NamedTuple

from terzetto.protocol import notices
from terzetto.protocol.detection import LoopDetection
from terzetto.protocol.detection.guard import Guard
from terzetto.protocol.entries import Finished
from terzetto.protocol.items import Call, Message
from terzetto.protocol.model import Response
from terzetto.protocol.steps import CallResult, Step

PER_FAMILY = 30
STUCK_ROUNDS = 60


class Use(NamedTuple):
    tool: str
    arguments: dict | str
    result: str = "ok"
    failed: bool = False


def step(*uses, text="", items=()):
    results = []
    for use in uses:
        call = Call(
            "id", use.tool, use.arguments if isinstance(use.arguments, str) else json.dumps(use.arguments)
        )
        outcome = (
            notices.failure("", "failed", use.result) if use.failed else Finished("", "completed", use.result)
        )
        results.append(CallResult(call, outcome))
    said = [Message("assistant", text)] if text else []
    return Step(Response((*said, *items, *[result.call for result in results])), tuple(results))


def verdicts(watch, round, can_escalate=False):
    return [
        *watch.before(round.response, can_escalate=can_escalate),
        *watch.after(round, can_escalate=can_escalate),
    ]


def word(rng):
    return f"{rng.choice(['parser', 'auth', 'billing', 'café', 'index', '配置'])}_{rng.randrange(10**6)}"


def lookup(rng):
    tool = rng.choice(["read_file", "grep", "search", "fetch"])
    return Use(tool, {"target": word(rng), "limit": rng.choice([10, 50, 2**60])}, f"found {word(rng)}")


def respelled(rng, use):
    """Models vary the order of keys and the spacing."""
    pairs = rng.sample(list(use.arguments.items()), len(use.arguments))
    text = json.dumps(dict(pairs), indent=rng.choice([None, 1, 2]), ensure_ascii=rng.random() < 0.5)
    return use._replace(arguments=text)


# Each family yields rounds without end.


def one_call_repeated(rng):
    use = lookup(rng)._replace(failed=rng.random() < 0.5)
    while True:
        yield [use]


def cycle(rng):
    yield from itertools.cycle([[lookup(rng)] for _ in range(rng.randint(2, 7))])


def fan_out(rng):
    uses, varies = [lookup(rng) for _ in range(rng.randint(3, 9))], rng.random() < 0.5
    while True:
        yield rng.sample(uses, rng.randint(2, len(uses)) if varies else len(uses))


def one_error_under_changing_arguments(rng):
    error = rng.choice(["permission denied", "401 Unauthorized", "the database is read-only"])
    while True:
        yield [Use("deploy", {"token": word(rng)}, error, failed=True) for _ in range(rng.randint(1, 2))]


def changing_poll(rng):
    job, patience, sleeps = word(rng), rng.randint(1, 4), rng.random() < 0.5
    for done in itertools.count():
        for _ in range(rng.randint(1, patience)):
            yield [Use("status", {"job": job}, f"{done} files done")]
            if sleeps:
                yield [Use("sleep", {"seconds": 5})]


def paging(rng):
    has_cursor = rng.random() < 0.5
    for page in itertools.count():
        arguments = {"cursor": page} if has_cursor else {}
        if rng.random() < 0.15:
            yield [Use("next_page", arguments, "rate limited", failed=True)]
        yield [Use("next_page", arguments, "[]" if rng.random() < 0.2 else word(rng))]


def edit_then_retest(rng):
    fails_as_error = rng.random() < 0.5
    for failing in itertools.count(200, -1):
        for _ in range(rng.randint(1, 12)):
            yield [Use("edit", {"path": "app.py", "patch": word(rng)})]
            yield [Use("run_tests", {}, f"{failing} failed", failed=fails_as_error)]


def rereading_while_exploring(rng):
    again = Use("read_file", {"target": "README.md"}, "the readme")
    while True:
        yield from rng.choice([[[again], [lookup(rng)]], [[again, lookup(rng)]], [[lookup(rng)]]])


def error_with_a_request_id(rng):
    while True:
        yield [Use("deploy", {"token": word(rng)}, f"denied (request {word(rng)})", failed=True)]


def reworded_search(rng):
    while True:
        yield [Use("search", {"query": word(rng)}, "no results")]


def same_call_with_a_timestamp_in_its_result(rng):
    for second in itertools.count():
        yield [Use("fetch", {"url": "/health"}, f"down at {second}")]


def long_unchanged_poll(rng):
    while True:
        yield [Use("status", {"job": "build"}, "queued")]


STUCK = [one_call_repeated, cycle, fan_out, one_error_under_changing_arguments]
HEALTHY = [changing_poll, paging, edit_then_retest, rereading_while_exploring]
# Outside the set proper: what a detector of progress gets wrong by its nature.
HARD_STUCK = [error_with_a_request_id, reworded_search, same_call_with_a_timestamp_in_its_result]
HARD_HEALTHY = [long_unchanged_poll]


def transcripts(family):
    for seed in range(PER_FAMILY):
        rng = random.Random(f"{family.__name__} {seed}")
        length = STUCK_ROUNDS if family in STUCK + HARD_STUCK else rng.randint(25, 120)
        opening = [[lookup(rng)] for _ in range(rng.randint(0, 6))]
        rounds = opening + list(itertools.islice(family(rng), length))
        yield [[respelled(rng, use) for use in uses] for uses in rounds]


def stopped_by(detection):
    def stops(transcript):
        watch = detection.watch()
        return any(it.action == "stop" for uses in transcript for it in verdicts(watch, step(*uses)))

    return stops


def flagged_by_guard(**options):
    """With its budget out of the way, which would end every long transcript of either kind."""

    def flags(transcript):
        guard = Guard(max_calls=10**6, now=lambda: 0, **options)
        for use in itertools.chain.from_iterable(transcript):
            arguments = json.loads(use.arguments)
            if not guard.before_call(use.tool, arguments).allowed:
                return True
            if not guard.after_call(use.tool, arguments, use.result).allowed:
                return True
        return False

    return flags


DETECTORS = [
    stopped_by(LoopDetection()),
    stopped_by(LoopDetection.strict()),
    flagged_by_guard(),
    flagged_by_guard(window_size=10, max_cycle_length=8),
]


def table():
    for families, label in (
        (STUCK, "stuck"),
        (HEALTHY, "healthy"),
        (HARD_STUCK, "stuck"),
        (HARD_HEALTHY, "healthy"),
    ):
        for family in families:
            each = list(transcripts(family))
            counts = " | ".join(str(sum(map(detector, each))) for detector in DETECTORS)
            yield f"| {family.__name__.replace('_', ' ')} | {label} | {counts} |"


if __name__ == "__main__":
    print(*table(), sep="\n")
