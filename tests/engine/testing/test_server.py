import json

import httpx
import pytest
import trio

from terzetto import Agent, Usage, open_engine
from terzetto.protocol.items import Call, Message, Output, Reasoning
from terzetto.providers import Compatible
from terzetto.testing import BrokenStream, HttpError, Reply, open_server

USER = {"role": "user", "content": "hi"}
CALL = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": "ok"}
CHAT_CALL = {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{}"}}]}
CHAT_OUTPUT = {"role": "tool", "tool_call_id": "a", "content": "ok"}
USE = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


async def post(server, path, history=(USER,), **options):
    body = {"model": "m", "stream": True, "max_tokens": 9, "input": history, "messages": history}
    async with httpx.AsyncClient(verify=False, trust_env=False) as client:
        return await client.post(f"{server.url}/{path}", json=body, **options)


@pytest.mark.parametrize(
    ("path", "history"),
    [
        ("responses", [USER, CALL, OUTPUT]),
        ("chat/completions", [USER, CHAT_CALL, CHAT_OUTPUT]),
        ("messages", [USER, assistant(USE), user(RESULT)]),
    ],
)
async def test_each_api_is_read_into_the_same_history(path, history):
    async with open_server([[Reasoning("Hm."), "Done.", Call("", "f", "{}")]]) as server:
        reply = await post(server, path, history)
    assert server.requests[0].items == [Message("user", "hi"), Call("a", "f", "{}"), Output("a", "ok")]
    assert all(text in reply.text for text in ("Hm.", "Done.", "call_1_2"))


@pytest.mark.parametrize(
    ("path", "history", "complaint"),
    [
        ("responses", [USER, CALL], "no output follows"),
        ("responses", [USER, CALL, USER, OUTPUT], "no output follows"),
        ("responses", [USER, OUTPUT], "no call awaits"),
        ("responses", [USER, CALL, OUTPUT, OUTPUT], "no call awaits"),
        ("responses", [USER, CALL, OUTPUT, CALL, OUTPUT], "used twice"),
        ("responses", [USER, {"type": "reasoning", "id": "r", "summary": []}, CALL, OUTPUT], "verified"),
        ("responses", [], "empty"),
        ("chat/completions", [USER, CHAT_CALL, USER], "no output follows"),
        ("chat/completions", [USER, {"role": "assistant", "content": None}, USER], "empty"),
        (
            "messages",
            [USER, assistant(USE), user({"type": "text", "text": "x"}, RESULT)],
            "no output follows",
        ),
        ("messages", [USER, assistant(USE | {"id": "f.a:0"}), user(RESULT)], "other characters"),
        ("messages", [USER, assistant(USE | {"input": "{"}), user(RESULT)], "object"),
        ("messages", [USER, assistant({"type": "text", "text": " "}), USER], "blank"),
        ("messages", [USER, assistant({"type": "thinking", "thinking": "x"}), USER], "signature"),
        ("messages", [{"role": "user"}], "missing"),
    ],
)
async def test_a_history_that_providers_refuse_is_refused(path, history, complaint):
    async with open_server(["unused"]) as server:
        reply = await post(server, path, history)
    assert reply.status_code == 400
    assert complaint in reply.json()["error"]["message"]
    assert (len(server.rejected), server.requests) == (1, [])


async def test_faults_are_injected_in_turn():
    script = [
        HttpError(429, retry_after=2),
        BrokenStream("error"),
        BrokenStream("drop"),
        BrokenStream("stall"),
    ]
    async with open_server(script) as server:
        assert (await post(server, "responses")).headers["retry-after"] == "2"
        last_event = (await post(server, "responses")).text.strip().rpartition("data: ")[2]
        assert json.loads(last_event)["type"] == "error"
        with pytest.raises(httpx.RemoteProtocolError):
            await post(server, "responses")
        with pytest.raises(httpx.ReadTimeout):
            await post(server, "responses", timeout=httpx.Timeout(5, read=0.2))
        assert "request 5 has no reply" in (await post(server, "responses")).text


async def test_a_wrong_key_and_a_full_server_are_refused():
    entered, release = trio.Event(), trio.Event()

    async def slowly(request):
        entered.set()
        await release.wait()
        return "ok"

    key = {"authorization": "Bearer right"}
    async with open_server(slowly, api_key="right", capacity=1) as server, trio.open_nursery() as nursery:
        assert (await post(server, "responses")).status_code == 401
        nursery.start_soon(lambda: post(server, "responses", headers=key))
        await entered.wait()
        assert (await post(server, "responses", headers=key)).status_code == 429
        release.set()
    assert (server.throttled, server.peak) == (1, 1)


@pytest.mark.parametrize("api", ["responses", "chat", "messages"])
async def test_a_reply_is_served_as_a_scripted_model_plays_it(api):
    replies = [Reply("Cut", finish_reason="length", usage=Usage(7, 3), pace=0.001), Reply("Slow", delay=99)]
    async with open_server(replies) as server, open_engine(Compatible(server.url, api=api)) as engine:
        result = await engine.run(Agent("m"), "go")
        assert (result.text, result.reason, result.usage.total_tokens) == ("Cut", "length", 10)
        async with engine.open_run(Agent("m"), "go") as live:
            assert "Slow".startswith(await anext(aiter(live.text())))
            live.interrupt()
            assert (await live.result()).reason == "interrupted"
