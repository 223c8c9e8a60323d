import dataclasses
import datetime
import json

import pytest
import trio

from terzetto import LoopGuard, UsageError


def use(guard, letters, tool="t"):
    """The codes before and after each call, which always has the same result."""
    codes = []
    for letter in letters:
        before = guard.before_call(tool, letter)
        codes.append((before.code, guard.after_call(tool, letter, "same").code if before.allowed else None))
    return codes


def warned(decision):
    return [warning.code for warning in decision.warnings]


@pytest.mark.parametrize(
    "options",
    [
        {"max_calls": 0},
        {"max_calls": "5"},
        {"max_calls_per_tool": {"t": 0}},
        {"max_duration": -1},
        {"repeat_threshold": 1},
        {"stagnation_threshold": 1},
        {"window_size": 1},
        {"window_size": 10_001},
        {"window_size": 2, "max_repeats_in_window": 3},
        {"max_cycle_length": 1001},
        {"cycle_threshold": 1},
        {"warn": 1},
        {"budget_warn_at": -1},
        {"signature": "name"},
    ],
)
def test_a_wrong_option_is_refused(options):
    with pytest.raises(UsageError, match=list(options)[-1]):
        LoopGuard(**options)


def test_a_call_needs_a_name():
    with pytest.raises(UsageError):
        LoopGuard().before_call("", {})


def test_the_second_call_is_warned_of_and_stagnant_and_the_third_is_refused():
    guard = LoopGuard()
    use(guard, "a")
    assert warned(guard.before_call("t", "a")) == ["APPROACHING_REPEAT_LIMIT"]
    assert guard.after_call("t", "a", "same").stagnant
    third = guard.before_call("t", "a")
    assert (third.code, third.suggested_action) == ("REPEATED_CALL", "change_approach")
    assert guard.summary().total_calls == 2


def test_a_window_catches_alternation():
    assert use(LoopGuard(window_size=5), "ababa")[-2:] == [("OK", "OK"), ("REPEATED_CALL_IN_WINDOW", None)]
    assert use(LoopGuard(window_size=3), "abcabca")[-1] == ("OK", "OK")


def test_cycles_are_of_calls_that_are_not_all_alike():
    assert [after for _, after in use(LoopGuard(max_cycle_length=2), "abab")] == ["OK"] * 3 + [
        "CYCLE_DETECTED"
    ]
    assert use(LoopGuard(max_cycle_length=2), "abcabc")[-1] == ("OK", "OK")
    lenient = LoopGuard(max_cycle_length=2, repeat_threshold=9, stagnation_threshold=9)
    assert use(lenient, "aaaa")[-1] == ("OK", "OK")


def test_budgets_come_in_order_total_time_tool():
    clock = [100]
    guard = LoopGuard(max_calls=2, max_duration=10, max_calls_per_tool={"t": 1}, now=lambda: clock[0])
    clock[0] = 500
    assert use(guard, "ab") == [("OK", "OK"), ("TOOL_BUDGET_EXHAUSTED", None)]
    assert guard.before_call("other", "a").allowed
    clock[0] = 510
    late = guard.before_call("t", "b")
    assert (late.code, late.suggested_action) == ("TIME_BUDGET_EXHAUSTED", "stop")
    guard.after_call("other", "a", 1)
    assert guard.before_call("t", "b").code == guard.after_call("t", "b", 1).code == "BUDGET_EXHAUSTED"
    assert guard.summary().total_calls == 2


def test_warnings():
    options = {"max_calls": 4, "budget_warn_at": 2, "max_calls_per_tool": {"t": 4}, "stagnation_threshold": 3}
    guard, silent = LoopGuard(**options), LoopGuard(**options, warn=False)
    assert warned(guard.after_call("t", 1, 1)) == []
    budgets = ["APPROACHING_BUDGET", "APPROACHING_TOOL_BUDGET"]
    assert warned(guard.after_call("t", 1, 1)) == [*budgets, "APPROACHING_STAGNATION"]
    assert warned(guard.before_call("t", 2)) == budgets
    assert warned(guard.before_call("t", 1)) == []
    assert [warned(silent.after_call("t", 1, 1)) for _ in range(2)] == [[], []]


@dataclasses.dataclass
class Point:
    x: int


def circular():
    value = {"list": []}
    value["list"].append(value)
    return value


def deep(levels):
    value = []
    for _ in range(levels):
        value = [value]
    return value


OPAQUE, DEEP = object(), deep(5000)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, True),
        (circular(), circular(), True),
        (Point(1), Point(1), True),
        (datetime.date(2020, 1, 1), datetime.date(2020, 1, 1), True),
        (float("nan"), float("nan"), True),
        (OPAQUE, OPAQUE, True),
        ([DEEP], [DEEP], True),
        (object(), object(), False),
        (Point(1), Point(2), False),
        (1, "1", False),
        (1, True, False),
        ([1], (1,), False),
        ("x" * 300_000 + "a", "x" * 300_000 + "b", False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_counts_as_the_same(one, other, same):
    guard = LoopGuard()
    guard.after_call("t", one, one)
    assert guard.after_call("t", one, other).stagnant == same
    guard.before_call("t", other)
    guard.after_call("t", other, None)
    assert guard.summary().unique_call_signatures == 2 - same


def test_errors_are_compared_by_type_code_and_start():
    def stagnant(one, other):
        guard = LoopGuard()
        return [guard.after_error("t", 1, error) for error in (one, other)][-1].stagnant

    assert stagnant(ValueError("x" * 500 + "a"), ValueError("x" * 500 + "b"))
    assert not stagnant(ValueError("x"), TypeError("x"))
    coded = ValueError("x")
    coded.code = 7
    assert not stagnant(ValueError("x"), coded)


def test_signatures_of_your_own():
    guard = LoopGuard(
        signature=lambda name, arguments: arguments.lower(),
        result_signature=lambda result: "",
        error_signature=lambda error: 5,
    )
    guard.after_call("t", "a", 1)
    assert guard.after_call("t", "A", 2).stagnant
    with pytest.raises(UsageError, match="error_signature must return a string"):
        guard.after_error("t", "a", ValueError())


async def test_run_keeps_a_result_refused_afterwards_and_skips_a_call_refused_before():
    guard, ran = LoopGuard(), []
    runs = [await guard.run("t", "a", lambda it: ran.append(it) or "same") for _ in range(3)]
    assert [(it.executed, it.blocked, it.phase, it.result) for it in runs] == [
        (True, False, None, "same"),
        (True, True, "after", "same"),
        (False, True, "before", None),
    ]
    assert ran == ["a", "a"]


async def test_run_raises_an_error_again_with_its_decision():
    guard = LoopGuard()
    for code in ("OK", "STAGNANT_RESULT"):
        with pytest.raises(ZeroDivisionError) as raised:
            await guard.run("t", 0, lambda it: 1 / it)
        assert raised.value.guard_decision.code == code


async def test_run_is_exact_under_parallel_calls(autojump_clock):
    guard, ran = LoopGuard(max_calls=5), []

    async def work(n):
        ran.append(n)
        await trio.sleep(1)

    async with trio.open_nursery() as nursery:
        for n in range(50):
            nursery.start_soon(guard.run, "t", n, work)
    assert (len(ran), guard.summary().blocked_calls) == (5, 45)


@pytest.mark.parametrize("meddle", [lambda guard: guard.reset(), lambda guard: guard.before_call("t", 1)])
def test_on_decision_hears_all_and_cannot_interfere(meddle, caplog):
    seen = []
    guard = LoopGuard(on_decision=lambda decision: (seen.append(decision.code), meddle(guard)))
    assert use(guard, "aa")[-1] == ("OK", "STAGNANT_RESULT")
    assert seen == ["OK", "OK", "OK", "STAGNANT_RESULT"]
    assert "not check or reset it" in caplog.text


def test_summary_report_and_reset():
    clock = [0]
    guard = LoopGuard(max_calls=10, max_duration=60, now=lambda: clock[0])
    use(guard, "x", "search")
    use(guard, "aaa", "read")
    clock[0] = 12
    assert guard.report().splitlines() == [
        "Tool calls: 3 of 10 used, 7 left.",
        "Distinct calls: 2. Blocked: 2.",
        "By tool: read 2, search 1.",
        "Time: 12.0 of 60 s used.",
    ]
    assert guard.summary().decisions_by_code == {"OK": 5, "STAGNANT_RESULT": 1, "REPEATED_CALL": 1}
    guard.reset()
    assert guard.summary() == LoopGuard(max_calls=10).summary()
    assert len(LoopGuard().report().splitlines()) == 2


def test_a_restored_guard_goes_on_as_if_it_had_not_stopped():
    clock = [0]
    options = {"window_size": 5, "max_cycle_length": 2, "now": lambda: clock[0]}
    guard = LoopGuard(**options)
    use(guard, ["secret", "b", "secret"])
    clock[0] = 7
    stored = json.dumps(guard.snapshot())
    clock[0] = 1000
    restored = LoopGuard.restore(json.loads(stored), **options)
    assert use(restored, ["b", "secret"]) == [("OK", "CYCLE_DETECTED"), ("REPEATED_CALL_IN_WINDOW", None)]
    assert (restored.summary().elapsed, restored.summary().unique_call_signatures) == (7, 2)
    assert "secret" not in stored
    assert LoopGuard.restore({"version": 1}).summary().total_calls == 0


@pytest.mark.parametrize(
    "snapshot",
    [[], {}, {"version": 2}, {"version": 1, "total_calls": -1}, {"version": 1, "call_history": [1]}],
)
def test_a_damaged_snapshot_is_refused(snapshot):
    with pytest.raises(UsageError):
        LoopGuard.restore(snapshot)
