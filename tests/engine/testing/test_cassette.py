import httpx
import pytest

from terzetto.testing import Cassette, HttpError, open_server

KEY = "sk-very-secret-key"


async def ask(cassette, url, prompts, session="one", key=KEY):
    async with httpx.AsyncClient(transport=cassette, headers={"authorization": f"Bearer {key}"}) as client:
        bodies = [
            {"model": "m", "stream": True, "input": prompt, "session_id": session} for prompt in prompts
        ]
        return [await client.post(f"{url}/responses", json=body) for body in bodies]


async def test_a_recording_replays_in_any_order_with_no_server_and_no_key(tmp_path):
    path = tmp_path / "new" / "traffic.jsonl"
    async with open_server(["Ærø\u2028", HttpError(401, f"{KEY} is not valid")]) as server:
        first, _ = await ask(Cassette(path, record=True), server.url, ["a", "b"])
    assert KEY not in path.read_text()

    refusal, again = await ask(Cassette(path), server.url, ["b", "a"], session="two", key="none")
    assert (refusal.status_code, refusal.json()["error"]["message"]) == (401, "[redacted] is not valid")
    assert again.content == first.content


async def test_a_request_that_was_not_recorded_says_how_it_differs(tmp_path):
    async with open_server(["ok"]) as server:
        await ask(Cassette(tmp_path / "c", record=True), server.url, ["a"])
    with pytest.raises(AssertionError, match="next recorded one in: input"):
        await ask(Cassette(tmp_path / "c"), server.url, ["changed"])


async def test_any_credential_that_a_provider_would_hide_is_kept_out_of_a_recording(tmp_path):
    echo = httpx.MockTransport(lambda request: httpx.Response(401, text=f"{KEY}1 {KEY}2 {KEY}3"))
    headers = {"x-password": f"{KEY}1", "authorization": f"Token {KEY}2"}
    async with httpx.AsyncClient(transport=Cassette(tmp_path / "c", record=True, transport=echo)) as client:
        await client.post(f"http://127.0.0.1/v1?sig={KEY}3", headers=headers)
    assert KEY not in (tmp_path / "c").read_text()
