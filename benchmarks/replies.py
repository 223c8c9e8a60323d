"""A scripted reply as the events of the Responses API, with every field that a strict client wants."""

from collections.abc import Iterator
from typing import Any

import msgspec

from .script import Script

Json = dict[str, Any]

_USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": 20,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 120,
}
_RESPONSE = {
    "object": "response",
    "model": "bench",
    "created_at": 1_700_000_000,
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": [],
    **dict.fromkeys(["completed_at", "error", "incomplete_details", "instructions", "metadata"]),
    **dict.fromkeys(["frequency_penalty", "presence_penalty", "temperature", "top_p"]),
}


def reply(script: Script, outputs: int, tool: str, parameters: tuple[str, ...]) -> list[bytes]:
    """The server-sent events that answer a request with so many outputs in its history."""
    response = {**_RESPONSE, "id": f"resp_{outputs}"}
    started = {**response, "status": "in_progress", "output": []}
    events: list[Json] = [
        {"type": "response.created", "response": started},
        {"type": "response.in_progress", "response": started},
    ]
    calls = script.calls_after(outputs)
    for index, values in enumerate(calls):
        events += _call(index, outputs + index, tool, dict(zip(parameters, values, strict=True)))
    if not calls:
        events += _message(script.words)
    output = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    completed = {**response, "status": "completed", "output": output, "usage": _USAGE}
    events.append({"type": "response.completed", "response": completed})
    return [
        b"event: %s\ndata: %s\n\n"
        % (event["type"].encode(), msgspec.json.encode({**event, "sequence_number": number}))
        for number, event in enumerate(events)
    ]


def _call(index: int, number: int, tool: str, arguments: Json) -> Iterator[Json]:
    text = msgspec.json.encode(arguments).decode()
    item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}", "name": tool}
    place = {"item_id": item["id"], "output_index": index}
    yield _item("added", index, {**item, "status": "in_progress", "arguments": ""})
    yield {"type": "response.function_call_arguments.delta", **place, "delta": text}
    yield {"type": "response.function_call_arguments.done", **place, "name": tool, "arguments": text}
    yield _item("done", index, {**item, "status": "completed", "arguments": text})


def _message(words: list[str]) -> Iterator[Json]:
    item = {"type": "message", "id": "msg_0", "role": "assistant"}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    part = {"type": "output_text", "text": "".join(words), "annotations": []}
    yield _item("added", 0, {**item, "status": "in_progress", "content": []})
    yield {"type": "response.content_part.added", **place, "part": {**part, "text": ""}}
    for word in words:
        yield {"type": "response.output_text.delta", **place, "delta": word, "logprobs": []}
    yield {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []}
    yield {"type": "response.content_part.done", **place, "part": part}
    yield _item("done", 0, {**item, "status": "completed", "content": [part]})


def _item(stage: str, index: int, item: Json) -> Json:
    return {"type": f"response.output_item.{stage}", "output_index": index, "item": item}
