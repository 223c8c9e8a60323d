"""A response as each of the three APIs streams it."""

from collections.abc import Iterator

from ..protocol import jsontext
from ..protocol.items import Api, Call, Item, Message, Reasoning
from ..protocol.jsontext import JsonObject
from ..protocol.model import Response
from ..protocol.usage import NO_USAGE
from .histories import SIGNATURE

_PIECE = 8
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "pause": "pause_turn"}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


def frames(api: Api, response: Response) -> list[bytes]:
    """The server-sent events of a whole reply."""
    sent = [frame(event) for event in _WRITERS[api](response)]
    return [*sent, b"data: [DONE]\n\n"] if api == "chat" else sent


def frame(event: JsonObject) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return b"%bdata: %b\n\n" % (name.encode(), jsontext.encode(event))


def error(api: Api, message: str, status: int) -> JsonObject:
    """An error, as a body or as an event."""
    kinds = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}
    kind = kinds.get(status, "api_error" if status >= 500 else "invalid_request_error")
    detail = {"type": kind, "message": message}
    if api == "messages":
        return {"type": "error", "error": detail}
    return {"error": detail | {"code": status}} | ({"type": "error"} if api == "responses" else {})


def _pieces(item: Item) -> list[str]:
    assert isinstance(item, Call | Message | Reasoning), f"the server cannot send {item!r}"
    text = item.arguments if isinstance(item, Call) else item.text
    return [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]


def _usage(response: Response, input: str, output: str) -> JsonObject:
    usage = response.usage or NO_USAGE
    counts = {f"{input}_tokens": usage.input_tokens, f"{output}_tokens": usage.output_tokens}
    return counts if usage.cost is None else counts | {"cost": usage.cost}


def _responses(response: Response) -> Iterator[JsonObject]:
    head = {"id": response.id, "object": "response", "model": response.model}
    yield {"type": "response.created", "response": head | {"status": "in_progress", "output": []}}
    output = []
    for index, item in enumerate(response.items):
        pieces = _pieces(item)
        text = "".join(pieces)
        empty: JsonObject
        whole: JsonObject
        if isinstance(item, Call):
            empty = {"type": "function_call", "call_id": item.call_id, "name": item.name, "arguments": ""}
            whole = {"arguments": text, "status": "incomplete" if item.cut_off else "completed"}
            delta = "function_call_arguments"
        elif isinstance(item, Reasoning):
            empty = {"type": "reasoning", "summary": []}
            whole = {"summary": [{"type": "summary_text", "text": text}], "encrypted_content": SIGNATURE}
            delta = "reasoning_summary_text"
        else:
            empty = {"type": "message", "role": "assistant", "content": []}
            part: JsonObject = {"type": "output_text", "text": text, "annotations": []}
            delta = "output_text"
            if response.finish_reason == "refusal":
                part, delta = {"type": "refusal", "refusal": text}, "refusal"
            whole = {"content": [part], "status": "completed"}
        empty["id"] = f"{response.id}_{index}"
        output.append(empty | whole)
        yield {"type": "response.output_item.added", "output_index": index, "item": empty}
        for piece in pieces:
            yield {
                "type": f"response.{delta}.delta",
                "output_index": index,
                "item_id": empty["id"],
                "delta": piece,
            }
        yield {"type": "response.output_item.done", "output_index": index, "item": output[-1]}
    reason = _INCOMPLETE.get(response.finish_reason)
    status = "incomplete" if reason else "completed"
    end = {"status": status, "output": output, "incomplete_details": reason and {"reason": reason}}
    yield {
        "type": f"response.{status}",
        "response": head | end | {"usage": _usage(response, "input", "output")},
    }


def _chat(response: Response) -> Iterator[JsonObject]:
    head = {"id": response.id, "object": "chat.completion.chunk", "model": response.model}

    def chunk(delta: JsonObject, finish_reason: str | None = None) -> JsonObject:
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield chunk({"role": "assistant", "content": ""})
    is_refusal = response.finish_reason == "refusal"
    index = 0
    for item in response.items:
        if isinstance(item, Call):
            function = {"name": item.name, "arguments": ""}
            yield chunk(
                {
                    "tool_calls": [
                        {"index": index, "id": item.call_id, "type": "function", "function": function}
                    ]
                }
            )
            for piece in _pieces(item):
                yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
            index += 1
        else:
            field = "reasoning" if isinstance(item, Reasoning) else "refusal" if is_refusal else "content"
            yield from [chunk({field: piece}) for piece in _pieces(item)]
    yield chunk({}, "stop" if is_refusal else response.finish_reason)
    yield head | {"choices": [], "usage": _usage(response, "prompt", "completion")}


def _messages(response: Response) -> Iterator[JsonObject]:
    usage = _usage(response, "input", "output")
    head = {"id": response.id, "type": "message", "role": "assistant", "model": response.model, "content": []}
    yield {"type": "message_start", "message": head | {"usage": usage | {"output_tokens": 0}}}
    for index, item in enumerate(response.items):
        block: JsonObject
        if isinstance(item, Call):
            block = {"type": "tool_use", "id": item.call_id, "name": item.name, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in _pieces(item)]
        else:
            kind = "thinking" if isinstance(item, Reasoning) else "text"
            block = {"type": kind, kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in _pieces(item)]
            if kind == "thinking":
                deltas.append({"type": "signature_delta", "signature": SIGNATURE})
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        yield {"type": "content_block_stop", "index": index}
    stop_reason = _STOP_REASONS.get(response.finish_reason, "refusal")
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}
    yield {"type": "message_stop"}


_WRITERS = {"responses": _responses, "chat": _chat, "messages": _messages}
