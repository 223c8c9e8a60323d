import json

import pytest

from terzetto.protocol.errors import ProviderError
from terzetto.protocol.events import ArgumentsDelta, ArgumentsStarted, ReasoningDelta, TextDelta
from terzetto.protocol.items import ServerItem
from terzetto.protocol.model import MAX_CALLS_PER_RESPONSE
from terzetto.protocol.usage import Usage
from terzetto.protocol.wire import CODECS, error_from
from terzetto.protocol.wire.reader import MAX_RESPONSE_BYTES
from terzetto.protocol.wire.sse import MAX_EVENT_BYTES
from tests.protocol.wire.replies import (
    CALLED,
    SAID,
    STREAMS,
    block,
    call_chunk,
    chunk,
    completed,
    delta_event,
    item_event,
    read,
    sse,
    stopped,
)

each_api = pytest.mark.parametrize("api", CODECS)

FRAMINGS = {
    "lf": lambda body: body,
    "crlf": lambda body: body.replace(b"\n", b"\r\n"),
    "cr": lambda body: body.replace(b"\n", b"\r"),
    "byte order mark": lambda body: b"\xef\xbb\xbf" + body,
    "no space": lambda body: body.replace(b"data: ", b"data:"),
    "comments and fields": lambda body: body.replace(b"data: ", b": hello\n\nid: 1\nevent: x\ndata: "),
    "several data lines": lambda body: body.replace(b"data: {", b"data: {\ndata: "),
    "empty events": lambda body: body.replace(b"data: ", b"data: \n\ndata:  \n\ndata: "),
    "no last blank line": lambda body: body.rstrip(),
}


def failure_of(api, *pieces):
    with pytest.raises(ProviderError) as caught:
        read(api, *pieces)
    return caught.value


@each_api
@pytest.mark.parametrize("framing", FRAMINGS)
@pytest.mark.parametrize("size", [1, 7, 10**6])
def test_a_reply_reads_the_same_in_any_framing_and_any_pieces(api, framing, size):
    body = FRAMINGS[framing](sse(*STREAMS[api]))
    events, response = read(api, *(body[at : at + size] for at in range(0, len(body), size)))
    assert events == [
        ReasoningDelta("Hm.", 0),
        TextDelta("Blåbær ", 1),
        TextDelta("🫐", 1),
        ArgumentsStarted("c", "add", 2),
        ArgumentsDelta('{"a":1}', 2),
    ]
    assert (response.text, response.finish_reason) == ("Blåbær 🫐", "tool_calls")
    assert [(call.call_id, call.name, call.arguments) for call in response.calls] == [("c", "add", '{"a":1}')]
    assert response.usage == Usage(10, 7, cached_tokens=4)
    assert "SIGNED" in repr(response.items[0])


@each_api
def test_a_stream_cut_before_its_ending_can_be_retried(api):
    body = sse(*STREAMS[api])
    for end in range(body.index(b'{\\"a\\":1}') + 20):
        assert failure_of(api, body[:end]).failure == "transient"


@each_api
def test_an_html_page_is_named_for_what_it_says(api):
    error = failure_of(api, b"<html><style>p{}</style><h1>Sign in to the Wi-Fi</h1></html>")
    assert error.message.endswith("stream: Sign in to the Wi-Fi")
    assert not error.retryable


@each_api
def test_an_error_inside_a_success_has_the_servers_words_and_no_status(api):
    envelope = {"error": {"message": "Overloaded", "code": 503}}
    for body in (
        json.dumps(envelope).encode(),
        sse(envelope),
        b"error: " + json.dumps(envelope["error"]).encode() + b"\n\n",
    ):
        error = failure_of(api, body)
        assert (error.message, error.status, error.failure) == ("Overloaded", None, "transient")


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (chunk("insufficient_system_resource"), "insufficient_system_resource"),
        (chunk("abort"), "abort"),
        ({"x_groq": {"error": "over_capacity"}}, "over_capacity"),
    ],
)
def test_an_answer_that_the_server_broke_off_is_not_taken_for_whole(ending, words):
    error = failure_of("chat", sse(chunk(content="It is"), ending, b"[DONE]"))
    assert (words in error.message, error.failure) == (True, "transient")


def test_lone_surrogates_and_broken_utf8_become_replacement_characters():
    _, response = read(
        "chat", sse(chunk(content="a\ud83d"), chunk("stop", content="@")).replace(b"@", b"\xff")
    )
    assert response.text == "a\ufffd\ufffd"


@each_api
@pytest.mark.parametrize("size", [1, 90, 10_000])
def test_a_character_split_between_deltas_is_whole(api, size):
    texts = ["a\ud83d", "\ude00\ud83e", "\uded0", "\\ud83d", "!\ud83d"]
    deltas = [{"type": "text_delta", "text": text} for text in texts]
    stream = {
        "chat": [*[chunk(content=text) for text in texts[:-1]], chunk("stop", content=texts[-1])],
        "responses": [*[delta_event("output_text", 0, text) for text in texts], completed()],
        "messages": [*block(0, {"type": "text", "text": ""}, *deltas), *stopped("end_turn")],
    }
    body = sse(*stream[api])
    events, response = read(api, *[body[at : at + size] for at in range(0, len(body), size)])
    assert response.text == "a😀🫐\\ud83d!\ufffd"
    assert "".join(event.text for event in events) == response.text


@pytest.mark.parametrize(
    "deltas",
    [
        [call_chunk("f", "{}", index=0, id="1"), call_chunk("f", '{"a":1}', index=0, id="2")],
        [call_chunk("f", "{}", id="1"), call_chunk("f", '{"a"', id="2"), call_chunk(None, ":1}")],
        [call_chunk("f", "{}", index=0, id="1"), call_chunk("f", '{"a":1}', index=1, id="1")],
        [call_chunk("f", "{}", id=""), call_chunk("f", '{"a":1}', id="")],
        [call_chunk("f", None, index=0), call_chunk("f", {"a": 1}, index=1)],
        [call_chunk("f", "{", index=0), call_chunk("f", '{"a":1}', index=1), call_chunk("f", "}", index=0)],
        [
            call_chunk("f", "", index=0, id="1"),
            call_chunk("f", '{"a"', index=1, id="2"),
            call_chunk("", ":1}", index=1, id="3"),
        ],
    ],
)
def test_chat_calls_are_told_apart_whatever_the_server_does_with_indexes_and_ids(deltas):
    _, response = read("chat", sse(*deltas, b"[DONE]"))
    assert [(call.name, call.arguments) for call in response.calls] == [("f", "{}"), ("f", '{"a":1}')]
    assert response.finish_reason == "tool_calls"


def test_the_last_call_of_a_truncated_reply_is_cut_off_even_if_its_json_is_whole():
    use = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    _, response = read("messages", sse(*block(0, use), *block(1, use), *stopped("max_tokens")))
    assert [call.cut_off for call in response.calls] == [False, True]


def test_a_call_left_open_when_a_stream_says_done_is_not_trusted():
    _, response = read("responses", sse(item_event("added", 0, {**CALLED, "arguments": ""}), b"[DONE]"))
    assert response.calls[0].cut_off


def test_an_advisors_advice_is_kept_but_is_not_the_assistants_text():
    advisor = {"type": "openrouter:advisor", "id": "a", "advice": "Try less."}
    events, response = read(
        "responses",
        sse(
            item_event("added", 0, advisor),
            delta_event("output_text", 0, "Try less."),
            item_event("done", 0, advisor),
            completed(advisor, SAID),
        ),
    )
    assert events == [TextDelta("Blåbær 🫐", 1)]
    assert type(response.items[0]) is ServerItem
    assert response.items[0].native.data == advisor


def test_a_responses_stream_without_indexes_reads_like_one_with_them():
    names = ["rs_1", "msg_1", "fc_1"]
    unnumbered = [
        {**event, "output_index": None, "item_id": names[event.get("output_index", 0)]}
        for event in STREAMS["responses"]
    ]
    assert read("responses", sse(*unnumbered)) == read("responses", sse(*STREAMS["responses"]))


def test_text_that_came_only_as_deltas_is_kept():
    _, response = read("responses", sse(delta_event("output_text", 0, "Hi"), completed()))
    assert response.text == "Hi"


def test_a_chat_reply_is_named_by_its_first_id_even_if_that_is_broken_utf8():
    first = b'data: {"id": "\xff", "choices": []}\n\n'
    _, response = read("chat", sse({"id": "", "choices": []}) + first + sse(chunk("stop", content="ok")))
    assert (response.id, response.text) == ("\ufffd", "ok")


@each_api
def test_an_endless_event_is_refused(api):
    assert "MiB" in failure_of(api, b"data: ", *[b"x" * 2**20] * (MAX_EVENT_BYTES // 2**20)).message


def test_an_endless_response_is_refused():
    padding = b":" + b"x" * 2**22 + b"\n\n"
    assert "larger than" in failure_of("chat", *[padding] * (MAX_RESPONSE_BYTES // 2**22)).message


def test_too_many_calls_are_refused():
    calls = [{"index": index} for index in range(MAX_CALLS_PER_RESPONSE + 1)]
    assert "calls" in failure_of("chat", sse(chunk(tool_calls=calls))).message


@pytest.mark.parametrize("depth", [200, 100_000])
@pytest.mark.parametrize(
    ("api", "events"),
    [
        ("responses", [item_event("done", 0, {"type": "new", "x": "@"}), completed()]),
        ("responses", [completed({"type": "new", "x": "@"})]),
        ("chat", [chunk("stop", reasoning_details=[{"type": "new", "x": "@"}])]),
        ("messages", [*block(0, {"type": "new", "x": "@"}), *stopped("end_turn")]),
    ],
)
def test_deep_nesting_is_refused(api, events, depth):
    error = failure_of(api, sse(*events).replace(b'"@"', b"[" * depth + b"]" * depth))
    assert ("nests deeper" in error.message, error.retryable) == (True, False)


@pytest.mark.parametrize(
    ("error", "window"),
    [
        ("This model's maximum context length is 8192 tokens. However, you requested 9000 tokens.", 8192),
        ("prompt is too long: 210000 tokens > 200000 maximum", 200_000),
        ("The input token count (9000) exceeds the maximum number of tokens allowed (8192).", 8192),
        ("request (9000 tokens) exceeds the available context size (4096 tokens)", 4096),
        ({"type": "exceed_context_size_error", "message": "No.", "n_ctx": 4096}, 4096),
        ("Your input exceeds the context window of this model.", None),
        ("This model's maximum context length is 128,000 tokens.", None),
    ],
)
def test_an_overflow_has_the_window_that_the_server_states(error, window):
    found = error_from(400, {}, json.dumps({"error": error}).encode(), 0)
    assert (found.failure, found.window) == ("overflow", window)


@pytest.mark.parametrize(
    ("status", "body", "failure", "message"),
    [
        (429, {"error": {"message": "Slow down"}}, "throttled", "Slow down"),
        (429, {"error": {"message": "Pay", "code": "insufficient_quota"}}, "permanent", "Pay"),
        (
            529,
            {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}},
            "transient",
            "Busy",
        ),
        (400, {"error": {"message": "prompt is too long: 9 > 8"}}, "overflow", "prompt is too long: 9 > 8"),
        (422, {"detail": "No such field"}, "permanent", "No such field"),
        (400, {"code": "bad", "error": "Wrong key"}, "permanent", "Wrong key"),
        (400, [{"error": {"message": "In a list"}}], "permanent", "In a list"),
        (
            500,
            {"error": {"message": "tools param requires --jinja flag"}},
            "permanent",
            "tools param requires --jinja flag",
        ),
        (404, {"error": {"message": "Soon", "availability": {"retryable": True}}}, "transient", "Soon"),
        (
            400,
            {"error": {"message": "Upstream", "metadata": {"raw": '{"error":{"message":"why"}}'}}},
            "permanent",
            "Upstream: why",
        ),
        (502, b"<html><h1>502 Bad &amp; Gateway</h1><script>x()</script>", "transient", "502 Bad & Gateway"),
        (503, b"", "transient", "the server gave no reason"),
    ],
)
def test_a_refused_request_says_why_and_whether_to_try_again(status, body, failure, message):
    error = error_from(status, {}, body if isinstance(body, bytes) else json.dumps(body).encode(), 0)
    assert (error.status, error.failure, error.message) == (status, failure, message)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "3"}, 3),
        ({"retry-after": "3", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Thu, 01 Jan 1970 00:01:00 GMT"}, 50),
        ({"retry-after": "-1"}, 0),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
    ],
)
def test_retry_after_is_read_in_each_of_its_forms(headers, seconds):
    assert error_from(429, headers, b"", now=10).retry_after == seconds
