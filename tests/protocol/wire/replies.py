"""Small streams of each API, for tests to read and to damage."""

import json

from terzetto.protocol import records
from terzetto.protocol.entries import Responded
from terzetto.protocol.model import Request, Response, Settings
from terzetto.protocol.wire import CODECS, Dialect


def sse(*events):
    return b"".join(b"data: %b\n\n" % (e if isinstance(e, bytes) else json.dumps(e).encode()) for e in events)


def read(api, *pieces, model="m", wire=False):
    reader = CODECS[api].reader(model, wire=wire)
    events = [event for piece in pieces for event in reader.feed(piece)]
    return events + reader.flush(), reader.finish()


def sent(api, items=(), dialect=None, model="m", session="", **settings):
    request = Request(Settings(model, **settings), list(items), session)
    return json.loads(CODECS[api].encode(request, dialect or Dialect()))


def stored(items):
    return records.read([("", records.write(Responded(Response(tuple(items)))))], "test")[0].response.items


def check_usable(items):
    """Whatever was read can be journaled, and then sent to any API."""
    assert stored(items) == tuple(items)
    for api in CODECS:
        assert sent(api, items) == sent(api, stored(items))


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


def chunk(finish=None, **delta):
    return {"id": "c1", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def call_chunk(name=None, arguments=None, **fields):
    return chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def item_event(stage, index, item):
    return {"type": f"response.output_item.{stage}", "output_index": index, "item": item}


def delta_event(kind, index, text):
    return {"type": f"response.{kind}.delta", "output_index": index, "delta": text}


def completed(*output, **fields):
    return {"type": "response.completed", "response": {"id": "r1", "output": list(output), **fields}}


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def stopped(reason):
    ending = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 7}}
    return [ending, {"type": "message_stop"}]


THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [{"text": "Hm."}], "encrypted_content": "SIGNED"}
SAID = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "content": [{"type": "output_text", "text": "Blåbær 🫐", "annotations": []}],
}
CALLED = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "add", "arguments": '{"a":1}'}

# The same reply three times: signed reasoning, a text, a call, and 10 tokens in of which 4 were cached.
STREAMS = {
    "responses": [
        item_event("added", 0, {**THOUGHT, "encrypted_content": "EARLY"}),
        delta_event("reasoning_summary_text", 0, "Hm."),
        item_event("done", 0, THOUGHT),
        item_event("added", 1, {**SAID, "content": []}),
        delta_event("output_text", 1, "Blåbær "),
        delta_event("output_text", 1, "🫐"),
        item_event("done", 1, SAID),
        item_event("added", 2, {**CALLED, "arguments": ""}),
        delta_event("function_call_arguments", 2, '{"a":1}'),
        item_event("done", 2, CALLED),
        completed(
            {**THOUGHT, "encrypted_content": "LATE"},
            SAID,
            CALLED,
            usage={"input_tokens": 10, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 4}},
        ),
    ],
    "chat": [
        chunk(reasoning="Hm.", reasoning_details=[{"type": "reasoning.text", "text": "Hm."}]),
        chunk(content="Blåbær "),
        chunk(content="🫐", reasoning_details=[{"type": "reasoning.text", "signature": "SIGNED"}]),
        call_chunk("add", "", index=0, id="c"),
        call_chunk(None, '{"a":1}', index=0),
        chunk("tool_calls"),
        {
            "usage": {
                "prompt_tokens": 10,
                "completion_tokens": 7,
                "prompt_tokens_details": {"cached_tokens": 4},
            }
        },
        b"[DONE]",
    ],
    "messages": [
        {"type": "message_start", "message": {"usage": {"input_tokens": 6, "cache_read_input_tokens": 4}}},
        *block(0, {"type": "thinking", "thinking": ""}, {"thinking": "Hm."}, {"signature": "SIGNED"}),
        *block(1, {"type": "text", "text": ""}, {"text": "Blåbær "}, {"text": "🫐"}),
        *block(2, {"type": "tool_use", "id": "c", "name": "add", "input": {}}, {"partial_json": '{"a":1}'}),
        *stopped("tool_use"),
    ],
}

# And not streamed.
BODIES = {
    "responses": STREAMS["responses"][-1]["response"],
    "chat": {
        "choices": [
            {
                "message": {
                    "content": "Blåbær 🫐",
                    "reasoning_details": [{"type": "reasoning.text", "text": "Hm.", "signature": "SIGNED"}],
                    "tool_calls": [{"id": "c", "function": {"name": "add", "arguments": '{"a":1}'}}],
                },
                "finish_reason": "tool_calls",
            }
        ],
        **STREAMS["chat"][-2],
    },
    "messages": {
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "SIGNED"},
            {"type": "text", "text": "Blåbær 🫐"},
            {"type": "tool_use", "id": "c", "name": "add", "input": {"a": 1}},
        ],
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 6, "cache_read_input_tokens": 4, "output_tokens": 7},
    },
}
