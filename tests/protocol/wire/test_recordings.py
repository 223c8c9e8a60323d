"""Replies that real servers sent. They belong to other projects, so they live outside the repository."""

import json
import os
import random
from pathlib import Path

import pytest

from terzetto.protocol.errors import ProviderError
from terzetto.protocol.events import ArgumentsStarted, TextDelta, WireEvent
from terzetto.protocol.items import Message, Reasoning, Refusal
from terzetto.protocol.wire import CODECS, error_from

FOLDER = Path(os.environ.get("TERZETTO_RECORDINGS", Path(__file__).parents[4] / "shared" / "recordings"))
NAMES = sorted(path.name.removesuffix(".expect.json") for path in FOLDER.glob("*.expect.json"))

pytestmark = pytest.mark.skipif(not NAMES, reason="set TERZETTO_RECORDINGS to a folder of recorded replies")


def splits(body):
    yield [body]
    yield body.splitlines(keepends=True)
    yield [body[at : at + 1] for at in range(len(body))]
    chance = random.Random(0)
    for _ in range(3):
        cuts = sorted(chance.sample(range(len(body)), 20))
        yield [body[start:end] for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True)]


def read(api, pieces, wire=False):
    reader = CODECS[api].reader("model", wire=wire)
    events = [event for piece in pieces for event in reader.feed(piece)]
    return events, reader.finish()


@pytest.mark.parametrize("name", NAMES)
def test_a_recording_reads_as_expected_however_it_is_split(name):
    expected = json.loads((FOLDER / f"{name}.expect.json").read_bytes())
    body = next(
        path for path in (FOLDER / f"{name}.sse", FOLDER / f"{name}.json") if path.exists()
    ).read_bytes()
    if expected["status"] != 200:
        check_refused(error_from(expected["status"], {}, body, 0), expected)
    elif expected["error"]:
        for pieces in splits(body):
            with pytest.raises(ProviderError) as caught:
                read(expected["api"], pieces)
            assert caught.value.code == str(expected["error_code"])
            check_usage(caught.value.usage, expected["usage"])
    else:
        events, response = read(expected["api"], [body])
        check_answered(events, response, expected)
        for pieces in splits(body):
            assert read(expected["api"], pieces) == (events, response)
        with_wire, same = read(expected["api"], [body], wire=True)
        assert ([event for event in with_wire if type(event) is not WireEvent], same) == (events, response)
        assert len(with_wire) > len(events)


def check_refused(error, expected):
    assert error.status == expected["status"]
    assert not error.message.startswith("{")
    if expected.get("error_detail") == "context_length":
        assert error.failure == "overflow"
    elif expected["error"] == "rate_limit":
        assert error.failure == "throttled"
    elif expected["error"] != "server":
        assert error.failure == "permanent"


def check_answered(events, response, expected):
    assert "".join(event.text for event in events if type(event) is TextDelta) == expected["text"]
    assert response.text == expected["text"] + (expected["refusal"] or "")
    parts = [part for item in response.items if type(item) is Message for part in item.content]
    assert [part.text for part in parts if type(part) is Refusal] == list(filter(None, [expected["refusal"]]))
    assert any(type(item) is Reasoning for item in response.items) == expected["has_reasoning"]
    assert (response.finish_reason == "length") == expected["truncated"]
    assert (response.finish_reason == "refusal") == bool(expected["refusal"])

    names = [call["name"] for call in expected["tool_calls"]]
    assert [event.tool for event in events if type(event) is ArgumentsStarted] == names
    assert [call.name for call in response.calls] == names
    for call, wanted in zip(response.calls, expected["tool_calls"], strict=True):
        if wanted["arguments"] is None:
            assert (call.arguments, call.cut_off) == (wanted["raw_arguments"], True)
        else:
            assert (json.loads(call.arguments), call.cut_off) == (wanted["arguments"], False)

    check_usage(response.usage, expected["usage"])


def check_usage(found, usage):
    if usage is None:
        assert found is None
    else:
        cached = sum(usage.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
        assert found.input_tokens == usage["input_tokens"] + cached
        assert found.output_tokens == usage["output_tokens"]
        assert found.cost == usage.get("cost")
