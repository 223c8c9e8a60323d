"""Reasoning makes the round trip: read from a stream, then sent back."""

import pytest

from terzetto.protocol.events import ReasoningDelta
from terzetto.protocol.items import Message, Output
from terzetto.protocol.wire import CODECS, Dialect
from tests.protocol.wire.replies import STREAMS, THOUGHT, call_chunk, chunk, completed, read, sent, sse

SERVER_CALL = {"type": "reasoning.server_tool_call", "tool_name": "search", "arguments": "{}", "result": "r"}


def text(words=None, **fields):
    return {"type": "reasoning.text", **({"text": words} if words else {}), **fields}


def turn(*entries):
    chunks = [chunk(reasoning_details=[entry]) for entry in entries]
    return [Message("user", "?"), *read("chat", sse(*chunks, chunk("stop", content="!")))[1].items]


def echoed(*turns):
    messages = sent("chat", [item for each in turns for item in each])["messages"]
    return [message["reasoning_details"] for message in messages[1::2]]


@pytest.mark.parametrize("source", CODECS)
@pytest.mark.parametrize("api", CODECS)
@pytest.mark.parametrize("model", ["m", "other"])
def test_signed_reasoning_goes_once_to_the_api_and_model_it_came_from_and_to_no_other(source, api, model):
    items = [Message("user", "?"), *read(source, sse(*STREAMS[source]))[1].items, Output("c", "1")]
    body = repr(sent(api, items, model=model))
    assert body.count("SIGNED") == (api == source and model == "m")
    assert ("fc_1" in body) == (api == source == "responses" and model == "m")
    assert "Blåbær" in body


def test_fragments_join_until_another_kind_of_entry_comes():
    fragments = turn(text("a"), text("b"), text(signature="S"), SERVER_CALL, text("c", format="unknown"))
    assert echoed(fragments) == [[text("ab", signature="S"), SERVER_CALL, text("c", format="unknown")]]
    assert fragments[1].text == "abc"


@pytest.mark.parametrize("second", [{}, {"index": 1}])
def test_two_signed_blocks_keep_both_signatures(second):
    blocks = turn(text("a", index=0), text(signature="S"), text("b", **second), text(signature="T"))
    assert [(entry["text"], entry["signature"]) for entry in echoed(blocks)[0]] == [("a", "S"), ("b", "T")]


def test_unknown_entries_are_kept_and_malformed_ones_spoil_nothing():
    unknown = {"type": "reasoning.dream", "of": ["sheep"]}
    assert echoed(turn(7, {"text": "untyped"}, text(["a"]), unknown)) == [[unknown]]


@pytest.mark.parametrize("form", [None, "anthropic-claude-v1", "google-gemini-v1"])
def test_unsigned_thinking_is_withheld_and_the_emptied_list_is_still_sent(form):
    stream = sse(chunk(reasoning="a", reasoning_details=[text("a", format=form)]), chunk("stop", content="!"))
    assert sent("chat", read("chat", stream)[1].items)["messages"] == [
        {"role": "assistant", "content": "!", "reasoning_details": []}
    ]


def test_a_repeated_record_is_sent_once_but_equal_words_are_no_repeat():
    blob, words = {"type": "reasoning.encrypted", "data": "D"}, text("Hm.", format="unknown")
    assert echoed(turn(blob, words), turn(blob, words)) == [[blob, words], [words]]


def test_an_empty_list_beside_calls_comes_back_on_their_message():
    calls = [call_chunk("f", "{}", index=index, id=str(index)) for index in range(2)]
    _, response = read("chat", sse(chunk(reasoning_details=[]), *calls, chunk("stop")))
    [message] = sent("chat", response.items)["messages"]
    assert (message["reasoning_details"], message["content"], len(message["tool_calls"])) == ([], None, 2)


def test_reasoning_after_the_answer_began_is_kept_but_not_shown():
    stream = sse(chunk(reasoning="a"), chunk(content="!"), chunk("stop", reasoning="b"))
    events, response = read("chat", stream)
    assert [event.text for event in events if type(event) is ReasoningDelta] == ["a"]
    assert response.items[0].text == "ab"


@pytest.mark.parametrize(("field", "returns"), [("reasoning_content", True), ("reasoning", False)])
def test_plain_reasoning_returns_only_in_the_field_that_servers_want_back(field, returns):
    _, response = read("chat", sse(chunk(**{field: "a"}), chunk("stop", content="!")))
    assert (field in sent("chat", response.items)["messages"][0]) == returns


def test_a_thought_signature_stays_on_its_call():
    extra = {"google": {"thought_signature": "S"}}
    _, response = read("chat", sse(call_chunk("f", "{}", id="c", extra_content=extra), chunk("stop")))
    assert sent("chat", response.items)["messages"][0]["tool_calls"][0]["extra_content"] == extra


def test_reasoning_that_led_to_nothing_is_not_sent():
    _, response = read("responses", sse(completed(THOUGHT)))
    items = [*response.items, Message("user", "Go on")]
    assert [item["type"] for item in sent("responses", items, Dialect(openai=True))["input"]] == ["message"]


def test_a_streamed_thought_signature_stays_on_its_message():
    _, response = read("chat", sse(chunk(content="Hi", thought_signature="S"), chunk("stop")))
    assert sent("chat", response.items)["messages"][0]["thought_signature"] == "S"
