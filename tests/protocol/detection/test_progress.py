from pathlib import Path

import pytest

from terzetto.protocol.detection import Escalation, LoopDetection
from terzetto.protocol.entries import Finished
from terzetto.protocol.errors import UsageError
from terzetto.protocol.items import Call, Image, Native, ServerItem
from terzetto.protocol.model import Response
from terzetto.protocol.steps import CallResult, Step
from tests.protocol.detection import transcripts as corpus
from tests.protocol.detection.transcripts import Use, step, verdicts

A, B = Use("read", {"path": "a"}, "one"), Use("read", {"path": "b"}, "two")


def actions(rounds, watch=None):
    watch = watch or LoopDetection().watch()
    return [next((it.action for it in verdicts(watch, each)), None) for each in rounds]


@pytest.mark.parametrize("family", corpus.STUCK + corpus.HEALTHY)
def test_every_stuck_transcript_is_stopped_and_no_healthy_one(family):
    stops = corpus.stopped_by(LoopDetection())
    assert {stops(each) for each in corpus.transcripts(family)} == {family in corpus.STUCK}


def test_the_documented_figures_are_the_measured_ones():
    page = (Path(__file__).parents[3] / "docs/loop-detection.md").read_text()
    assert [row for row in corpus.table() if row not in page] == []


def test_a_repeat_is_observed_then_steered_then_stopped():
    assert actions([step(A)] * 21) == [None] * 2 + ["observe"] * 2 + ["steer"] * 16 + ["stop"]


def test_alternating_calls_are_a_loop():
    assert actions([step(A), step(B)] * 3) == [None, None, None, "observe", "observe", "steer"]


def test_one_new_pair_in_a_round_is_progress():
    assert actions([step(A), step(A), step(A, B), step(A)]) == [None] * 4


def test_the_same_success_under_new_arguments_is_progress_and_the_same_error_is_not():
    assert actions([step(Use("write", {"n": n})) for n in range(3)]) == [None] * 3
    assert actions([step(Use("write", {"n": n}, "full", failed=True)) for n in range(3)])[-1] == "observe"


def test_large_integers_neither_hide_a_loop_nor_fake_one():
    assert actions([step(Use("get", {"id": 2**64}))] * 3)[-1] == "observe"
    assert actions([step(Use("get", {"id": 2**64 + n})) for n in range(3)])[-1] is None


def test_a_declared_poll_may_repeat_and_does_not_excuse_other_calls():
    poll = Use("status", {}, "queued")
    watch = LoopDetection().watch({"status": False})
    assert actions([step(poll)] * 30, watch) == [None] * 30
    assert actions([step(A), step(poll)] * 3, watch)[-2:] == ["observe", None]


def test_a_loop_key_sees_through_a_nonce():
    rounds = [step(Use("send", {"to": "x", "nonce": n})) for n in range(3)]
    assert actions(rounds, LoopDetection().watch({"send": ["to"]}))[-1] == "observe"


def test_input_from_the_user_starts_afresh():
    watch = LoopDetection().watch()
    actions([step(A)] * 10, watch)
    watch.news()
    assert actions([step(A)] * 2, watch) == [None, None]


@pytest.mark.parametrize(("results", "last"), [("aaaaa", "observe"), ("abcde", None)])
def test_a_relaunched_task_is_judged_by_its_late_results(results, last):
    launch, watch = Call("id", "build", "{}"), LoopDetection().watch()
    for result in results[:4]:
        seen = actions([Step(Response((launch,)), (CallResult(launch, None),))], watch)
        watch.news(CallResult(launch, Finished("", "completed", result)))
    assert seen == [last]


def test_images_are_outcomes_too():
    def shot(url):
        call, image = Call("id", "screenshot", "{}"), Image(url, native=Native("chat", {}))
        return Step(Response((call,)), (CallResult(call, Finished("", "completed", (image,), "")),))

    assert actions(map(shot, "abc"))[-1] is None
    assert actions(map(shot, "aaa"))[-1] == "observe"


def test_new_work_by_a_server_tool_is_progress():
    searches = [ServerItem("search", Native("responses", {"query": str(n)})) for n in range(5)]
    assert actions([step(A, items=[each]) for each in searches]) == [None] * 5


def test_text_is_only_observed():
    assert actions([step(Use("next", {}, str(n)), text="0 " * 99) for n in range(30)]) == ["observe"] * 30


def test_it_escalates_while_it_can():
    watch = LoopDetection(escalate=5, escalation=Escalation("strong")).watch()
    actions([step(A)] * 5, watch)
    assert [verdicts(watch, step(A), can)[0].action for can in (True, False)] == ["escalate", "steer"]


def test_it_cannot_be_asked_to_block():
    with pytest.raises(UsageError, match="strict"):
        LoopDetection(block=3)
