"""Reads a request of any of the three APIs, and refuses what a real provider would.

This shares nothing with the engine's own codecs, so that it can judge them.
"""

import re
from collections.abc import Iterable, Iterator

from ..protocol import jsontext
from ..protocol.items import Api, Call, Item, Message, Output, Reasoning
from ..protocol.jsontext import Json, JsonObject

SIGNATURE = "signed-by-the-loopback-server"
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class BadRequest(Exception):
    """What a provider answers with a 400."""


def pairing_fault(items: Iterable[Item]) -> str | None:
    """Why these items are not a history in which each call has one output, in call order."""
    owed: list[str] = []
    seen: set[str] = set()
    is_answering = False
    for item in items:
        if type(item) is Output:
            if not owed or owed[0] != item.call_id:
                due = f"that of {owed[0]!r} is due" if owed else "no call awaits one"
                return f"the output for {item.call_id!r} comes where {due}"
            is_answering = bool(owed := owed[1:])
        elif owed and (is_answering or (type(item) is Message and item.role != "assistant")):
            break
        elif type(item) is Call:
            if not item.call_id or item.call_id in seen:
                return f"the call id {item.call_id!r} is empty or used twice"
            seen.add(item.call_id)
            owed.append(item.call_id)
    return f"no output follows call {owed[0]!r}" if owed else None


def read(api: Api, body: JsonObject) -> tuple[list[Item], list[str]]:
    """The history, and the names of the function tools on offer. Raises `BadRequest`."""
    try:
        _require(body["model"], "model is empty")
        items = list(_READERS[api](body))
        tools = [tool.get("function", tool) for tool in body.get("tools", ())]
        names = [
            tool["name"] for tool in tools if "parameters" in tool or "input_schema" in tool if "name" in tool
        ]
    except (LookupError, TypeError, AttributeError) as error:
        raise BadRequest(f"a field is missing or of the wrong type: {error!r}") from None
    _require(items, "the history is empty")
    _require(tools or "tool_choice" not in body, "tool_choice is allowed only with tools")
    _require(len(set(names)) == len(names), "tool names must be unique")
    for name in names:
        _require(_NAME.fullmatch(name), f"the tool name {name!r} does not match {_NAME.pattern}")
    if fault := pairing_fault(items):
        raise BadRequest(fault)
    return items, names


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise BadRequest(complaint)


def _text(content: Json) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _responses(body: JsonObject) -> Iterator[Item]:
    _require(not (body.get("store") or body.get("previous_response_id")), "this server keeps no state")
    given = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    for item, following in zip(given, [*given[1:], {"role": "user"}], strict=False):
        match item.get("type", "message"):
            case "message":
                role: Json = item["role"]
                yield Message(role, _text(item["content"]))
            case "function_call":
                _require(isinstance(item["arguments"], str), "arguments must be a string")
                yield Call(item["call_id"], item["name"], item["arguments"])
            case "function_call_output":
                yield Output(item["call_id"], _text(item["output"]))
            case "reasoning":
                _require(item.get("encrypted_content") == SIGNATURE, "reasoning cannot be verified")
                _require(following.get("role", "assistant") == "assistant", "reasoning lacks its next item")
                yield Reasoning(_text(item["summary"]))


def _chat(body: JsonObject) -> Iterator[Item]:
    for message in body["messages"]:
        if message["role"] == "tool":
            yield Output(message["tool_call_id"], _text(message["content"]))
            continue
        calls = message.get("tool_calls")
        _require(calls != [], "tool_calls must not be empty")
        _require(calls or message.get("content") is not None or message.get("refusal"), "a message is empty")
        if message.get("content") or not calls:
            yield Message(message["role"], _text(message.get("content") or ""))
        for call in calls or ():
            _require(isinstance(call["function"]["arguments"], str), "arguments must be a string")
            yield Call(call["id"], call["function"]["name"], call["function"]["arguments"])


def _messages(body: JsonObject) -> Iterator[Item]:
    _require(body["max_tokens"] > 0, "max_tokens must be positive")
    for message in body["messages"]:
        role, content = message["role"], message["content"]
        _require(role in ("user", "assistant"), f"there is no role {role!r}")
        _require(content, "a message is empty")
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            match block["type"]:
                case "text":
                    _require(block["text"].strip(), "text blocks must not be blank")
                    yield Message(role, block["text"])
                case "tool_use":
                    _require(_NAME.fullmatch(block["id"]), f"the id {block['id']!r} has other characters")
                    _require(isinstance(block["input"], dict), "input must be an object")
                    yield Call(block["id"], block["name"], jsontext.dumps(block["input"]))
                case "tool_result":
                    text, is_error = _text(block.get("content", "")), bool(block.get("is_error"))
                    yield Output(block["tool_use_id"], text, is_error)
                case "thinking":
                    _require(block.get("signature") == SIGNATURE, "a thinking block has a wrong signature")
                    yield Reasoning(block["thinking"])
                case _ if role == "user":
                    yield Message(role, "")


_READERS = {"responses": _responses, "chat": _chat, "messages": _messages}
