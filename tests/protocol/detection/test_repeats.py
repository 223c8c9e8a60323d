import pytest

from terzetto.protocol.detection import Escalation, LoopDetection, TextRepetition
from terzetto.protocol.errors import UsageError
from terzetto.protocol.fingerprint import fingerprint
from terzetto.protocol.items import Native, ServerItem
from tests.protocol.detection.transcripts import Use, step, verdicts


def last(rounds, detection=None, keys=None):
    watch = (detection or LoopDetection.strict()).watch(keys or {})
    return [verdicts(watch, each) for each in rounds][-1]


def lettered(rounds):
    return [step(*[Use("other" if it == "-" else "t", {"k": it}) for it in each]) for each in rounds.split()]


def said(*texts):
    return [step(text=text) for text in texts]


@pytest.mark.parametrize(
    ("rounds", "expected"),
    [
        ("aaa", {}),
        ("a b a", {}),
        ("a - a", {"a": (2, "observe")}),
        ("abc cab", dict.fromkeys("abc", (2, "observe"))),
        ("abc ab", dict.fromkeys("ab", (2, "observe"))),
        ("ab ab ab", dict.fromkeys("ab", (3, "block"))),
        ("ab ac ad", {"a": (3, "block")}),
        ("ab ab abc", dict.fromkeys("ab", (3, "block"))),
        ("a a a a a", {"a": (5, "block")}),
        ("a a a a a a", {"a": (6, "stop")}),
    ],
)
def test_streaks(rounds, expected):
    assert {it.arguments["k"]: (it.streak, it.action) for it in last(lettered(rounds))} == expected


def test_identical_calls_share_one_verdict():
    [verdict] = last(lettered("a a aba"))
    assert (verdict.detector, verdict.tool, verdict.calls) == ("tool-fingerprint", "t", (0, 2))
    assert verdict.fingerprint == fingerprint({"k": "a"}, "t")
    assert "another approach" in verdict.message


def test_a_tool_has_at_most_two_messages_in_a_round():
    found = last(lettered("a ab abc abcde abcde"))
    assert (len(found), len({it.message for it in found})) == (5, 2)


@pytest.mark.parametrize("key", [["to"], lambda arguments: arguments["to"].lower()])
def test_a_loop_key_picks_what_counts(key):
    assert last([step(Use("t", {"to": "x", "nonce": n})) for n in range(2)], keys={"t": key})


@pytest.mark.parametrize("key", [False, lambda arguments: None])
def test_a_loop_key_can_exempt(key):
    assert not last(lettered("a a a"), keys={"t": key})


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    "key", [[], ["absent"], lambda it: 1 / 0, lambda it: float("nan"), lambda it: nested(65), lambda it: {1}]
)
def test_a_broken_loop_key_falls_back_to_all_arguments(key, caplog):
    assert last(lettered("a a"), keys={"t": key})[0].fingerprint == fingerprint({"k": "a"}, "t")
    assert not last(lettered("a b"), keys={"t": key})
    assert "loop_key of 't' failed" in caplog.text


def test_a_loop_key_is_called_once_for_each_call():
    seen = []
    last(lettered("ab a"), keys={"t": lambda arguments: seen.append(arguments["k"]) or 1})
    assert seen == ["a", "b", "a"]


def test_unparsable_arguments_are_keyed_by_their_text_and_blank_ones_are_empty():
    assert last([step(Use("t", "{oops"))] * 2)[0].fingerprint == fingerprint("{oops", "t")
    assert last([step(Use("t", " ")), step(Use("t", "{}"))])[0].streak == 2


def test_server_tools_are_scored_by_what_they_were_asked_and_cannot_be_blocked():
    def served(n, **asked):
        data = {"id": n, "type": "search", "status": n, "results": [n], **asked}
        return step(items=[ServerItem("search", Native("responses", data))])

    [verdict] = last([served(n, query="x") for n in range(3)])
    assert (verdict.detector, verdict.tool) == ("server-tool-fingerprint", "server:search")
    assert (verdict.streak, verdict.action) == (3, "observe")
    assert not last([served(n) for n in range(3)])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("no " * 11, []),
        ("no\n" * 12, [(12, "stop")]),
        ("Well. " + "I am stuck. " * 4, [(4, "observe")]),
        ("no " * 50 + "but wait", []),
        ("a b " * 8, [(8, "stop")]),
        ("no " * 1000, [(400, "stop")]),
        (" ".join(map(str, range(17))).join([" "] * 6), []),
        (" ".join(map(str, range(16))).join([" "] * 5), [(4, "observe")]),
    ],
)
def test_text_that_ends_by_repeating_itself(text, expected):
    assert [(it.streak, it.action) for it in last(said(text))] == expected


def test_text_options():
    assert not last(said("no " * 12, "no " * 12), LoopDetection.strict(text=False))
    eager = TextRepetition(min_repeats=2, min_covered_tokens=2)
    assert last(said("no no"), LoopDetection.strict(text=eager))[0].streak == 2


def test_equal_texts_make_a_streak_that_silence_does_not_break():
    [verdict] = last(said("I am stuck.", " ", " I  am\nstuck. "))
    assert (verdict.detector, verdict.streak) == ("text-streak", 2)
    assert verdict.fingerprint == fingerprint("I am stuck.")


def test_a_task_result_breaks_a_text_streak_and_input_breaks_nothing():
    watch, round = LoopDetection.strict().watch(), step(Use("t", {}), text="Waiting.")
    verdicts(watch, round)
    watch.news()
    assert len(verdicts(watch, round)) == 2
    watch.news(round.results[0])
    assert [it.detector for it in verdicts(watch, round)] == ["tool-fingerprint"]


def test_the_stronger_text_verdict_is_reported():
    stutter = "I am stuck. " * 4
    assert [it.detector for it in last(said(*[stutter] * 2))] == ["text-repetition"]
    assert [it.detector for it in last(said(*[stutter] * 6))] == ["text-streak"]


def test_thresholds_are_floored_and_can_be_off():
    assert last(lettered("a a"), LoopDetection.strict(observe=False, block=2.9))[0].action == "block"


@pytest.mark.parametrize("threshold", [0, True, "3", float("nan"), float("inf")])
def test_a_senseless_threshold_is_refused(threshold):
    with pytest.raises(UsageError, match="stop must be"):
        LoopDetection.strict(stop=threshold)


@pytest.mark.parametrize(
    ("options", "doubt"),
    [
        ({"stop": None}, "block is set without stop"),
        ({"steer": 3}, "steer=3 is hidden by block=3"),
        ({"observe": None, "escalate": 2}, "without each other"),
        ({"escalation": Escalation("strong")}, "without each other"),
    ],
)
def test_a_doubtful_ladder_warns(options, doubt):
    with pytest.warns(UserWarning, match=doubt):
        LoopDetection.strict(**options)


@pytest.mark.parametrize("options", [{}, {"model": "strong", "limit": 0}])
def test_an_escalation_must_be_able_to_happen(options):
    with pytest.raises(UsageError):
        Escalation(**options)
