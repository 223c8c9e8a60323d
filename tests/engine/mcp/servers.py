"""The servers that the tests talk to, and a way to call their tools as a model would."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import trio
from hypercorn.config import Config
from hypercorn.trio import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Router

from terzetto import Agent, Output, open_engine
from terzetto.mcp import Stdio
from terzetto.testing import ScriptedModel
from tests.needs import CACHE, missing

HERE = Path(__file__).parent
PYTHON = [sys.executable, HERE / "python_server.py"]
EVERYTHING = CACHE / "mcp/node_modules/@modelcontextprotocol/server-everything/dist/index.js"


async def outputs_of(server, *calls):
    """What the model is told when it makes these calls, one in each round."""
    with ScriptedModel(*calls, "done") as model:
        async with open_engine(model) as engine:
            result = await engine.run(Agent("m", tools=[server]), "go")
    assert result.status == "complete"
    return [item for item in result.conversation.items if isinstance(item, Output)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def node(mode):
    if not (shutil.which("node") and EVERYTHING.exists()):
        missing(f"needs node and: npm install --prefix {CACHE}/mcp @modelcontextprotocol/server-everything")
    return ["node", "-r", HERE / "loopback.cjs", EVERYTHING, mode]


class Process:
    """An HTTP server in a process of its own, which can be killed and started again on the same port."""

    def __init__(self, kind):
        self._kind = kind
        self._port = free_port()
        self._process = None
        self.url = f"http://127.0.0.1:{self._port}/{'sse' if kind == 'sse' else 'mcp'}"

    async def start(self):
        if self._process:
            return self
        command = [*PYTHON, "http"] if self._kind == "python" else node(self._kind)
        env = os.environ | {"PORT": str(self._port)}
        self._process = await trio.to_thread.run_sync(
            lambda: subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        )
        while self._process.poll() is None:
            with contextlib.suppress(OSError):
                await (await trio.open_tcp_stream("127.0.0.1", self._port)).aclose()
                return self
            await trio.sleep(0.05)
        raise AssertionError(f"{command} exited")

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None


def python_stdio(**options):
    return Stdio([*PYTHON, "stdio"], **options)


def listed(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


class Fake:
    """A server of revision 2025-11-25 that does as it is told, for what a sound one would never do.

    Attributes:
        replies: By method: a result, a `Response`, or a function of the parameters that gives one.
        pages: JSON at other paths.
        stream: An ASGI app for the stream on which the server speaks first.
    """

    def __init__(self):
        self.url = None
        self.tools = [listed("echo")]
        self.capabilities = {"tools": {}}
        self.pages = {}
        self.stream = None
        self.requests = []
        self.headers = []
        self.replies = {
            "initialize": lambda _: {
                "protocolVersion": "2025-11-25",
                "capabilities": self.capabilities,
                "serverInfo": {"name": "fake", "version": "1"},
            },
            "tools/list": lambda _: {"tools": self.tools},
            "tools/call": lambda params: {"content": [{"type": "text", "text": json.dumps(params["name"])}]},
        }

    @property
    def methods(self):
        return [method for method, _ in self.requests]

    async def serve(self, task_status):
        config = Config()
        config.bind, config.loglevel, config.graceful_timeout = ["127.0.0.1:0"], "CRITICAL", 0
        async with trio.open_nursery() as nursery:
            (address,) = await nursery.start(serve, Router(default=self), config)
            self.url = f"{address}/mcp"
            task_status.started(self)

    async def __call__(self, scope, receive, send):
        await (await self._respond(Request(scope, receive)))(scope, receive, send)

    async def _respond(self, request):
        if request.url.path != "/mcp":
            return (
                JSONResponse(self.pages[request.url.path])
                if request.url.path in self.pages
                else Response(status_code=404)
            )
        if request.method == "GET" and self.stream:
            return self.stream
        message = await request.json() if request.method == "POST" else {"method": request.method}
        method = message["method"]
        self.requests.append((method, message.get("params", {})))
        self.headers.append(request.headers)
        reply = self.replies.get("*", self.replies.get(method))
        reply = (
            reply(message.get("params", {})) if callable(reply) and not isinstance(reply, Response) else reply
        )
        if isinstance(reply, trio.Event):
            await reply.wait()
        if isinstance(reply, Response):
            return reply
        if "id" not in message:
            return Response(status_code={"GET": 405, "DELETE": 204}.get(method, 202))
        body = (
            {"error": {"code": -32601, "message": "no such method"}} if reply is None else {"result": reply}
        )
        return JSONResponse(
            {"jsonrpc": "2.0", "id": message["id"], **body}, headers={"mcp-session-id": "s3ss10n"}
        )
