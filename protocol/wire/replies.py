"""A response in the shape that a client of the Chat or the Messages API expects."""

from ..items import Call, Item, Message, OpaquePart, Reasoning, Refusal, ServerItem, Text
from ..jsontext import JsonObject
from ..model import Response
from ..usage import NO_USAGE
from .chat.history import write_assistant
from .checks import mapping, mappings
from .messages.history import write_blocks
from .parts import as_parts
from .target import Target

_STOP_REASONS = {
    "length": "max_tokens",
    "pause": "pause_turn",
    "refusal": "refusal",
    "content_filter": "refusal",
}


def chat_message(response: Response) -> JsonObject:
    return write_assistant(response.items, Target("chat")) or {"role": "assistant", "content": None}


def claude_message(response: Response) -> JsonObject:
    unsupported: list[JsonObject] = []
    content = [block for item in response.items for block in _blocks(item, unsupported)]
    usage = response.usage or NO_USAGE
    message = {
        "id": response.id,
        "type": "message",
        "role": "assistant",
        "model": response.model or "unknown",
        "content": content,
        "stop_reason": _STOP_REASONS.get(
            response.finish_reason, "tool_use" if response.calls else "end_turn"
        ),
        "stop_sequence": None,
        "usage": {
            "input_tokens": max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0),
            "output_tokens": usage.output_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
        },
    }
    return {**message, "unsupported_content": unsupported} if unsupported else message


def _blocks(item: Item, unsupported: list[JsonObject]) -> list[JsonObject]:
    if type(item) is Call or (item.native and item.native.api == "messages"):
        return write_blocks(item, Target("messages"))
    data = item.native.data if item.native else {}
    match item:
        case Message():
            return _said(item, mappings(data.get("annotations")), unsupported)
        case Reasoning():
            return _thought(item.text, data, unsupported)
        case ServerItem(type="web_search_call"):
            return [_search("server_tool_use", "web_search", data, "status")]
        case ServerItem(type="file_search_call"):
            return [_search("tool_use", "file_search", data, "queries", "status")]
        case ServerItem():
            unsupported.append(_no_block(item.type, data))
    return []


def _said(message: Message, annotations: list[JsonObject], unsupported: list[JsonObject]) -> list[JsonObject]:
    blocks = []
    for part in as_parts(message.content):
        if type(part) is Text:
            cited = [*annotations, *mappings(part.native.data.get("annotations") if part.native else None)]
            citations = [citation for each in cited if (citation := _citation(each, unsupported))]
            blocks.append(
                {"type": "text", "text": part.text, **({"citations": citations} if citations else {})}
            )
        elif type(part) is Refusal:
            unsupported.append(_no_block("refusal", {"refusal": part.text}))
        elif type(part) is OpaquePart:
            unsupported.append(_no_block(str(part.native.data.get("type")), part.native.data))
        else:
            blocks += write_blocks(Message("assistant", (part,)), Target("messages"))
    return blocks


def _thought(text: str, data: JsonObject, unsupported: list[JsonObject]) -> list[JsonObject]:
    """A signature that a gateway passed on is Claude's own, and stays with its text."""
    if "reasoning_details" not in data:
        if data.get("encrypted_content"):
            blob = {"id": data.get("id"), "encrypted_content": data["encrypted_content"]}
            unsupported.append(_no_block("reasoning_encrypted", blob))
        summaries = (
            [] if data.get("content") else [each.get("text") for each in mappings(data.get("summary"))]
        )
        return [_thinking(each, data) for each in summaries or [text] if each or data.get("signature")]
    blocks = []
    for entry in mappings(data["reasoning_details"]):
        if entry.get("type") in ("reasoning.text", "reasoning.summary"):
            blocks.append(_thinking(entry.get("text") or entry.get("summary") or "", entry))
        else:
            unsupported.append(_no_block(str(entry.get("type")).replace(".", "_"), entry))
    return blocks or ([_thinking(text, {})] if text else [])


def _thinking(text: object, source: JsonObject) -> JsonObject:
    return {"type": "thinking", "thinking": text, "signature": source.get("signature") or ""}


def _search(kind: str, name: str, data: JsonObject, *fields: str) -> JsonObject:
    return {
        "type": kind,
        "id": data.get("id"),
        "name": name,
        "input": {field: data.get(field) for field in fields},
    }


def _citation(annotation: JsonObject, unsupported: list[JsonObject]) -> JsonObject | None:
    match annotation.get("type"):
        case "url_citation":
            page = mapping(annotation.get("url_citation")) or annotation  # Chat nests it.
            return {
                "type": "web_search_result_location",
                "url": page.get("url"),
                "title": page.get("title"),
                "cited_text": "",
                "encrypted_index": "",
            }
        case "file_citation" | "file_path":
            return {
                "type": "char_location",
                "file_id": annotation.get("file_id"),
                "document_index": annotation.get("index", 0),
                "document_title": annotation.get("filename"),
                "cited_text": "",
                "start_char_index": 0,
                "end_char_index": 0,
            }
    unsupported.append(_no_block(str(annotation.get("type")), annotation))
    return None


def _no_block(kind: str, data: JsonObject) -> JsonObject:
    return {"original_type": kind, "data": data, "reason": f"Claude's messages have no block for {kind}"}
