import pytest

from terzetto import formats
from terzetto.protocol.errors import UsageError
from terzetto.protocol.items import Call, Message, Output
from terzetto.protocol.model import Response
from terzetto.protocol.usage import Usage

PNG = "data:image/png;base64,cG5n"
CACHED = {"cache_control": {"type": "ephemeral"}}
IMAGE_BLOCK = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}}
CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": '{"at": '}}

CHAT = [
    {"role": "developer", "content": "Be brief."},
    {
        "role": "user",
        "name": "ada",
        "content": [
            {"type": "text", "text": "What is it?", **CACHED},
            {"type": "image_url", "image_url": {"url": PNG, "detail": "low"}},
            {"type": "input_audio", "input_audio": {"data": "d2F2", "format": "wav"}},
            {"type": "video_url", "video_url": {"url": "https://example.com/v"}},
        ],
    },
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [CALL],
        "reasoning": "Hm.",
        "reasoning_details": [{"type": "reasoning.text", "text": "Hm."}, {"type": "reasoning.dream"}],
    },
    {"role": "tool", "tool_call_id": "c", "content": [{"type": "image_url", "image_url": {"url": PNG}}]},
    {"role": "assistant", "content": "A cat."},
    {"role": "assistant", "content": None, "refusal": "No more."},
    {"role": "assistant", "content": None, "name": "bot", "tool_calls": [CALL]},
]
CLAUDE = {
    "system": [{"type": "text", "text": "Be brief.", **CACHED}],
    "messages": [
        {"role": "user", "content": [IMAGE_BLOCK, {"type": "text", "text": "What is it?"}]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "S"},
                {"type": "tool_use", "id": "a", "name": "look", "input": {"at": "it"}},
                {"type": "text", "text": "And "},
                {"type": "text", "text": "again.", "citations": [{"type": "char_location"}]},
                {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
                {"type": "tool_use", "id": "b", "name": "look", "input": {}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": [IMAGE_BLOCK], **CACHED},
                {"type": "tool_result", "tool_use_id": "b", "is_error": True},
                {"type": "text", "text": "Well"},
                {"type": "text", "text": "?"},
            ],
        },
        {"role": "assistant", "content": "A cat."},
    ],
}


def said(*parts):
    return {"type": "message", "id": "m", "role": "assistant", "content": list(parts)}


PAGE = {"type": "url_citation", "url": "https://example.com", "title": "Cats"}
RESPONSES = [
    {
        "type": "reasoning",
        "id": "r",
        "summary": [{"text": "One."}, {"text": "Two."}],
        "encrypted_content": "E",
    },
    {"type": "web_search_call", "id": "w", "status": "completed"},
    {"type": "file_search_call", "id": "f", "status": "completed", "queries": ["cat"]},
    {"type": "image_generation_call", "id": "i", "result": "cG5n"},
    said(
        {
            "type": "output_text",
            "text": "A cat.",
            "annotations": [PAGE, {"type": "file_path", "file_id": "f"}],
        },
        {"type": "refusal", "refusal": "No more."},
    ),
    {"type": "function_call", "id": "fc", "call_id": "c", "name": "look", "arguments": '{"at": '},
]


def test_each_format_comes_back_as_it_went_in():
    assert formats.to_chat(formats.from_chat(CHAT)) == CHAT
    assert formats.to_claude(formats.from_claude(**CLAUDE)) == CLAUDE
    assert formats.to_responses(formats.from_responses(RESPONSES)) == RESPONSES


def test_a_list_is_recognised_by_what_it_holds():
    assert formats.from_messages(CHAT) == formats.from_chat(CHAT)
    assert formats.from_messages(CLAUDE["messages"]) == formats.from_claude(CLAUDE["messages"])
    assert formats.from_messages(RESPONSES) == formats.from_responses(RESPONSES)
    assert not formats.is_claude_style([{"role": "system", "content": ""}, *CLAUDE["messages"]])


def test_claudes_blocks_keep_their_order_and_every_call_its_result():
    items = formats.to_responses(formats.from_claude(CLAUDE["messages"]))
    assert [item.get("call_id") or item["role"] for item in items] == [
        *("user", "a", "assistant", "b", "a", "b", "user", "assistant")
    ]
    assert items[4]["output"] == [{"type": "input_image", "image_url": PNG, "detail": "auto"}]
    assert (items[2]["content"], items[6]["content"]) == ("And again.", "Well?")


def test_null_content_is_empty_and_structured_results_are_json():
    messages = [{"role": "user", "content": None}, {"role": "tool", "tool_call_id": "c", "content": {"a": 1}}]
    assert formats.from_chat(messages) == [Message("user", ""), Output("c", '{"a":1}')]


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        ([{"role": "user", "content": ""}, {"role": "robot"}], "message 1 .* roles .*robot"),
        ([{"content": "Hi"}], "neither a role nor a type"),
        (["Hi"], "expected an object"),
        ("Hi", "expected a list"),
        ([{"role": "user", "content": object()}], "not plain JSON"),
    ],
)
def test_a_wrong_list_is_refused_with_its_cause(messages, complaint):
    with pytest.raises(UsageError, match=complaint):
        formats.from_messages(messages)


def test_changing_an_export_leaves_the_history_alone():
    items = formats.from_responses(RESPONSES)
    formats.to_responses(items)[0]["summary"].clear()
    assert formats.to_responses(items) == RESPONSES


def test_a_chat_reply_has_all_the_text_and_the_calls():
    items = (Message("assistant", "A "), Message("assistant", "cat."), Call("c", "look", '{"at": '))
    assert formats.to_chat_message(Response(items)) == {
        "role": "assistant",
        "content": "A cat.",
        "tool_calls": [CALL],
    }
    assert formats.to_chat_message(Response(())) == {"role": "assistant", "content": None}


def test_a_claude_reply_has_a_block_or_a_note_for_everything():
    usage = Usage(10, 3, cached_tokens=4, cache_write_tokens=1)
    message = formats.to_claude_message(
        Response(tuple(formats.from_responses(RESPONSES)), "tool_calls", usage)
    )
    one, two, web, files, text, call = message["content"]
    assert (one["thinking"], two["thinking"]) == ("One.", "Two.")
    assert (web["type"], web["name"], web["input"]) == (
        "server_tool_use",
        "web_search",
        {"status": "completed"},
    )
    assert (files["name"], files["input"]["queries"]) == ("file_search", ["cat"])
    assert [each["type"] for each in text["citations"]] == ["web_search_result_location", "char_location"]
    assert (call["id"], call["input"]) == ("c", {"_raw_arguments": '{"at": '})
    assert (message["model"], message["stop_reason"]) == ("unknown", "tool_use")
    assert message["usage"] == {
        "input_tokens": 5,
        "output_tokens": 3,
        "cache_creation_input_tokens": 1,
        "cache_read_input_tokens": 4,
    }
    assert formats.count_unsupported(message) == {
        "reasoning_encrypted": 1,
        "image_generation_call": 1,
        "refusal": 1,
    }
    assert formats.unsupported(message, "refusal")[0]["data"] == {"refusal": "No more."}


def test_a_claude_reply_keeps_signatures_and_says_when_it_was_cut():
    blocks = CLAUDE["messages"][1]
    message = formats.to_claude_message(Response(tuple(formats.from_claude([blocks])), "length"))
    assert (message["content"], message["stop_reason"]) == (blocks["content"], "max_tokens")
    assert "unsupported_content" not in message
