"""The floor: the least that Python on trio can do and still finish the conversation."""

import ssl
from typing import Any
from urllib.parse import urlsplit

import httptools
import msgspec
import trio

from .meter import MODEL, add, done, job
from .on_trio import run_trial

url = urlsplit(job.url)
tls = ssl.create_default_context() if url.scheme == "https" else None
ADD = {"type": "function", "name": "add", "parameters": {"properties": {"a": {}, "b": {}}}}
DELEGATE = {"type": "function", "name": "delegate", "parameters": {"properties": {"prompt": {}}}}


class Event(msgspec.Struct):
    type: str
    delta: str = ""
    item: dict[str, Any] | None = None


decode = msgspec.json.Decoder(Event).decode


class Reply:
    def __init__(self) -> None:
        self.items: list[dict[str, Any]] = []
        self.rest = b""
        self.complete = False

    def on_body(self, data: bytes) -> None:
        *frames, self.rest = (self.rest + data).split(b"\n\n")
        for frame in frames:
            event = decode(frame.partition(b"\ndata: ")[2])
            if event.type == "response.output_text.delta":
                done["characters"] += len(event.delta)
            elif event.type == "response.output_item.done":
                self.items.append(event.item)

    def on_message_complete(self) -> None:
        self.complete = True


async def ask(stream: trio.abc.Stream, history: list[Any], tool: object) -> list[dict[str, Any]]:
    body = msgspec.json.encode({"model": MODEL, "stream": True, "input": history, "tools": [tool]})
    await stream.send_all(b"POST /v1/responses HTTP/1.1\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
    reply = Reply()
    parser = httptools.HttpResponseParser(reply)
    async for data in stream:
        parser.feed_data(data)
        if reply.complete:
            break
    return reply.items


async def converse(prompt: str, tool: object = DELEGATE if job.delegates else ADD) -> str:
    async def execute(call: dict[str, Any], output: dict[str, Any]) -> None:
        arguments = msgspec.json.decode(call["arguments"])
        output["output"] = str(await (add(**arguments) if tool is ADD else converse(**arguments, tool=ADD)))

    history: list[Any] = [{"role": "user", "content": prompt}]
    stream = await trio.open_tcp_stream(url.hostname, url.port)
    async with trio.SSLStream(stream, tls, server_hostname=url.hostname) if tls else stream as stream:
        while (items := await ask(stream, history, tool))[0]["type"] == "function_call":
            outputs = [{"type": "function_call_output", "call_id": call["call_id"]} for call in items]
            async with trio.open_nursery() as nursery:
                for call, output in zip(items, outputs, strict=True):
                    nursery.start_soon(execute, call, output)
            history += items + outputs
    return items[0]["content"][0]["text"]


trio.run(run_trial, "trio", converse)
