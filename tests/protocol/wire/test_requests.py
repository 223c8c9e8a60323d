import re

import pytest

from terzetto.protocol.errors import UsageError
from terzetto.protocol.items import Call, File, Image, Message, Native, Output, ServerItem, Text
from terzetto.protocol.model import FunctionDefinition, Only, OutputFormat, Request, ServerTool, Settings
from terzetto.protocol.wire import CODECS, Dialect
from tests.protocol.wire.replies import sent

SCHEMA = {"type": "object"}
TOOLS = (FunctionDefinition("add", "Adds.", SCHEMA), FunctionDefinition("sub", None, SCHEMA, True))
OPENAI, OPENROUTER, ANTHROPIC = Dialect(openai=True), Dialect(openrouter=True), Dialect(anthropic=True)
HISTORY = [Message("user", "1+2?"), Call("c", "add", '{"a":1}'), Output("c", "3")]
SETTINGS = {
    "instructions": "Be brief.",
    "tools": TOOLS[:1],
    "tool_choice": Only("add"),
    "output": OutputFormat("sum", SCHEMA, True),
    "params": {"max_output_tokens": 99, "reasoning": {"effort": "low"}, "parallel_tool_calls": False},
    "session": "s",
}


def test_a_whole_responses_request():
    assert sent("responses", HISTORY, OPENAI, **SETTINGS) == {
        "model": "m",
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "s",
        "instructions": "Be brief.",
        **SETTINGS["params"],
        "tools": [
            {"type": "function", "name": "add", "description": "Adds.", "parameters": SCHEMA, "strict": False}
        ],
        "tool_choice": {"type": "function", "name": "add"},
        "text": {"format": {"type": "json_schema", "name": "sum", "schema": SCHEMA, "strict": True}},
        "input": [
            {"type": "message", "role": "user", "content": "1+2?"},
            {"type": "function_call", "call_id": "c", "name": "add", "arguments": '{"a":1}'},
            {"type": "function_call_output", "call_id": "c", "output": "3"},
        ],
    }


def test_a_whole_chat_request():
    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a":1}'}}
    assert sent("chat", HISTORY, **SETTINGS) == {
        "model": "m",
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 99,
        "reasoning_effort": "low",
        "parallel_tool_calls": False,
        "tools": [
            {"type": "function", "function": {"name": "add", "description": "Adds.", "parameters": SCHEMA}}
        ],
        "tool_choice": {"type": "function", "function": {"name": "add"}},
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "sum", "schema": SCHEMA, "strict": True},
        },
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "1+2?"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "3"},
        ],
    }


def test_a_whole_messages_request():
    assert sent("messages", [Message("system", "In French."), *HISTORY], ANTHROPIC, **SETTINGS) == {
        "model": "m",
        "stream": True,
        "max_tokens": 99,
        "cache_control": {"type": "ephemeral"},
        "system": [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "In French."}],
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
        "tools": [{"name": "add", "description": "Adds.", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "add", "disable_parallel_tool_use": True},
        "messages": [
            {"role": "user", "content": "1+2?"},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "add", "input": {"a": 1}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "3"}]},
        ],
    }


@pytest.mark.parametrize("api", CODECS)
def test_cache_hints_go_only_where_they_are_understood_and_wanted(api):
    def hints(dialect, model="anthropic/claude"):
        return sent(api, HISTORY, dialect, model, "s").keys() & {
            "session_id",
            "prompt_cache_key",
            "cache_control",
        }

    assert hints(OPENROUTER) == {"session_id", "cache_control"}
    assert hints(OPENROUTER, "openai/gpt") == {"session_id"}
    assert hints(Dialect(openrouter=True, cache=False)) == hints(Dialect()) == set()


@pytest.mark.parametrize(
    ("api", "dialect", "offered"),
    [("responses", OPENROUTER, 2), ("chat", OPENAI, 2), ("chat", OPENROUTER, 1), ("messages", ANTHROPIC, 1)],
)
def test_tools_are_filtered_only_where_there_is_no_allowed_list(api, dialect, offered):
    body = sent(api, HISTORY, dialect, tools=TOOLS, tool_choice=Only("sub", "auto"))
    assert len(body["tools"]) == offered
    assert ("allowed_tools" in repr(body["tool_choice"])) == (offered == 2)


def test_a_server_tool_is_forced_by_its_type():
    advisor = {"type": "openrouter:advisor"}
    settings = {"tools": (ServerTool(advisor),), "tool_choice": Only("openrouter:advisor")}
    assert sent("chat", **settings)["tool_choice"] == advisor
    assert sent("responses", **settings)["tool_choice"]["tools"] == [advisor]


def test_an_image_from_a_tool_follows_all_results_where_results_must_be_text():
    picture = (Text("A cat"), Image.from_bytes(b"png", "image/png"))
    items = [Call("a", "f", "{}"), Call("b", "f", "{}"), Output("a", picture), Output("b", "ok")]
    messages = sent("chat", items, OPENAI)["messages"]
    assert [message["role"] for message in messages] == ["assistant", "tool", "tool", "user"]
    assert messages[1]["content"] == "A cat"
    assert messages[3]["content"][1]["image_url"] == {"url": "data:image/png;base64,cG5n"}


def test_claude_gets_text_files_as_text_and_no_blank_blocks():
    message = Message("user", (Text(" "), File.from_bytes(b"hi", "text/csv", "a.csv")))
    source = {"type": "text", "media_type": "text/plain", "data": "hi"}
    assert sent("messages", [message, Message("assistant", "")])["messages"] == [
        {"role": "user", "content": [{"type": "document", "source": source, "title": "a.csv"}]}
    ]


def test_another_hosts_call_ids_are_made_portable_and_stay_distinct():
    ids = ["functions.add:0", "functions_add:0", "x" * 80]
    items = [*(Call(each, "f", "{}") for each in ids), *(Output(each, "") for each in ids)]
    calls, results = (message["content"] for message in sent("messages", items)["messages"])
    written = [call["id"] for call in calls]
    assert written == [result["tool_use_id"] for result in results]
    assert len({each for each in written if re.fullmatch(r"[\w-]{1,40}", each)}) == 3


@pytest.mark.parametrize("api", CODECS)
def test_broken_arguments_are_sent_back_inside_an_object(api):
    assert "_raw_arguments" in repr(sent(api, [Call("c", "f", '{"a":'), Output("c", "error")]))


@pytest.mark.parametrize("source", ["responses", "messages"])
@pytest.mark.parametrize("api", CODECS)
def test_an_unknown_item_returns_to_its_own_api_alone(source, api):
    items = [ServerItem("new", Native(source, {"type": "novelty"}, "other")), Message("assistant", "Hi")]
    assert ("novelty" in repr(sent(api, items))) == (api == source)


@pytest.mark.parametrize("params", [{"seed": object()}, {"messages": []}, {"reasoning": "high"}])
def test_a_parameter_that_cannot_be_sent_is_the_callers_error(params):
    with pytest.raises(UsageError):
        sent("chat", params=params)


def test_a_compacted_history_is_encoded_afresh():
    memo, settings = {}, Settings("m")
    CODECS["chat"].encode(Request(settings, HISTORY, memo=memo), Dialect())
    body = CODECS["chat"].encode(Request(settings, [Message("user", "Summary")], memo=memo), Dialect())
    assert body.endswith(b'"messages":[{"role":"user","content":"Summary"}]}')
