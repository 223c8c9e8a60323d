"""Records real traffic once, and replays it without a network or a key."""

from __future__ import annotations

import json
import os
from pathlib import Path

import httpx

from ..protocol import jsontext
from ..protocol.jsontext import JsonObject
from ..providers.redaction import MASK, credentials_in

_KEPT_HEADERS = ("content-type", "retry-after", "retry-after-ms", "x-should-retry")
# Shorter values are placeholders, and replacing them would damage the text around.
_SHORTEST_SECRET = 8
# These name a conversation, whose id is new in every run.
_VOLATILE = ("session_id", "prompt_cache_key")


class Cassette(httpx.AsyncBaseTransport):
    """An httpx transport: `httpx.AsyncClient(transport=Cassette("trip.jsonl"))`.

    A request is matched by its method, path and body, so parallel agents may replay in any order.
    Request headers and query strings are never written, and a credential from either is also
    removed from the bodies.

    Args:
        record: Send requests through `transport`, and write the file anew. Otherwise nothing is sent.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        record: bool = False,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._path = Path(path)
        self._transport = (transport or httpx.AsyncHTTPTransport()) if record else None
        self._has_written = False
        lines = [] if record else self._path.read_bytes().splitlines()
        self._unplayed: list[JsonObject] = [json.loads(line) for line in lines if line.strip()]

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        secrets = [
            it for it in credentials_in(str(request.url), request.headers) if len(it) >= _SHORTEST_SECRET
        ]
        text = _without(secrets, (await request.aread()).decode())
        body = {name: value for name, value in json.loads(text or "{}").items() if name not in _VOLATILE}
        asked = {"method": request.method, "path": request.url.path, "body": body}
        if self._transport is None:
            reply = self._take(asked)
        else:
            response = await self._transport.handle_async_request(request)
            try:
                await response.aread()
            finally:
                await response.aclose()
            headers = {name: response.headers[name] for name in _KEPT_HEADERS if name in response.headers}
            reply = {
                "status": response.status_code,
                "headers": headers,
                "body": _without(secrets, response.text),
            }
            self._write({"request": asked, "response": reply})
        stream = httpx.ByteStream(reply["body"].encode())
        return httpx.Response(reply["status"], headers=reply["headers"], stream=stream)

    def _take(self, asked: JsonObject) -> JsonObject:
        for index, exchange in enumerate(self._unplayed):
            if exchange["request"] == asked:
                return dict(self._unplayed.pop(index)["response"])
        hint = "Every recorded request has been played."
        if self._unplayed:
            recorded, body = self._unplayed[0]["request"]["body"], asked["body"]
            fields = [name for name in recorded | body if recorded.get(name) != body.get(name)]
            hint = f"It differs from the next recorded one in: {', '.join(fields) or 'its path'}."
        raise AssertionError(f"{self._path} has no such request. {hint} Record it again with record=True.")

    def _write(self, exchange: JsonObject) -> None:
        # An old recording is kept until there is something to replace it with.
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab" if self._has_written else "wb") as file:
            file.write(jsontext.encode(exchange) + b"\n")
        self._has_written = True

    async def aclose(self) -> None:
        if self._transport:
            await self._transport.aclose()


def _without(secrets: list[str], text: str) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text
