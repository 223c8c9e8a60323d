import copy
import json
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from terzetto import formats
from terzetto.protocol.errors import ProviderError, UsageError
from terzetto.protocol.items import Message, Output
from terzetto.protocol.model import Request, Settings
from terzetto.protocol.wire import CODECS, Dialect, error_from
from tests.protocol.wire.replies import STREAMS, check_usable, places, read, sse, stored

apis = st.sampled_from(list(CODECS))
dialects = st.sampled_from(
    [Dialect(), Dialect(openai=True), Dialect(openrouter=True), Dialect(anthropic=True)]
)
words = st.sampled_from(
    [
        *("type", "text", "content", "error", "message", "role", "id", "index", "choices", "output", "usage"),
        *("thinking", "tool_use", "tool_result", "reasoning", "reasoning_details", "function_call", "delta"),
        *("citation", "input", "metadata", "raw", "code", "user", "assistant", "field", "annotations"),
    ]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words | st.text(st.characters(), max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)
REPLIES = [read(api, sse(*stream))[1].items for api, stream in STREAMS.items()]


@st.composite
def damaged(draw, original):
    events = copy.deepcopy(original)
    for _ in range(draw(st.integers(1, 3))):
        holder, key = draw(st.sampled_from(places(events) or [([None], 0)]))
        match draw(st.integers(0, 3)):
            case 0:
                del holder[key]
            case 1 if isinstance(holder, dict):
                holder[draw(words)] = draw(values)
            case _:
                holder[key] = draw(values)
    return events


@settings(max_examples=300)
@given(apis, st.booleans(), st.data())
def test_a_damaged_stream_gives_a_usable_response_or_a_provider_error(api, wire, data):
    body = sse(*data.draw(damaged(STREAMS[api])))
    try:
        _, response = read(api, body, wire=wire)
    except ProviderError:
        return
    check_usable(response.items)
    with suppress(UsageError):
        formats.to_claude_message(response)


@given(apis, st.binary(max_size=9) | values.map(lambda value: json.dumps(value).encode()), st.data())
def test_stray_bytes_raise_only_provider_errors(api, noise, data):
    stream = sse(*STREAMS[api])
    at = data.draw(st.integers(0, len(stream)))
    for pieces in ([noise], [sse(noise)], [stream[:at], noise, stream[at:]]):
        with suppress(ProviderError):
            check_usable(read(api, *pieces)[1].items)


@given(st.integers(300, 599), st.text(max_size=9), st.data())
def test_any_error_body_becomes_a_provider_error(status, retry_after, data):
    envelope = {
        "error": {"message": "x", "code": 1, "metadata": {"raw": "y"}, "availability": {"retry_after": 1}}
    }
    body = json.dumps(data.draw(damaged(envelope))).encode()
    error = error_from(status, {"retry-after": retry_after}, body, 0)
    assert error.status == status
    assert error.message


@settings(max_examples=200)
@given(st.sampled_from(REPLIES), st.data())
def test_a_damaged_import_gives_usable_items_or_a_usage_error(reply, data):
    items = [Message("user", "?"), *reply, Output("c", "1")]
    exports = [formats.to_chat(items), formats.to_responses(items), formats.to_claude(items)["messages"]]
    messages = data.draw(damaged(data.draw(st.sampled_from(exports))))
    try:
        imported = formats.from_messages(messages)
    except UsageError:
        return
    check_usable(imported)


steps = st.sampled_from(
    [
        *REPLIES,
        *((item,) for reply in REPLIES for item in reply),
        *((Message(role, "Hi"),) for role in ("user", "system", "assistant")),
        (Output("c", "1"),),
    ]
)


@given(apis, dialects, st.lists(steps, max_size=8))
def test_a_history_has_the_same_bytes_whether_it_grew_or_was_loaded(api, dialect, growth):
    history, memo, options = [], {}, Settings("m", "Be brief.")
    for step in growth:
        history += step
        grown = CODECS[api].encode(Request(options, history, memo=memo), dialect)
        assert grown == CODECS[api].encode(Request(Settings("m", "Be brief."), stored(history)), dialect)
        json.loads(grown)


@given(apis, dialects, st.lists(st.tuples(st.sampled_from(REPLIES), st.booleans()), max_size=6))
def test_each_request_starts_with_the_one_before(api, dialect, rounds):
    history, options = [Message("user", "?")], Settings("m")
    earlier = b""
    for reply, is_steered in rounds:
        history += [*reply, Output("c", "1"), *[Message("user", "Also")] * is_steered]
        body = CODECS[api].encode(Request(options, stored(history)), dialect)
        assert body.startswith(earlier.removesuffix(b"]}"))
        earlier = body
