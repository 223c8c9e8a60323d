"""An agent behind the AG-UI protocol, so that existing chat front ends can talk to it."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from attrs import evolve

from .. import aio
from ..agent import Agent
from ..engine import Engine
from ..extras import require
from ..protocol.errors import Busy, PromptRejected, Refused, UnknownConversation, UsageError
from ..protocol.items import File, Image, Part, Text
from ..protocol.items import Message as UserInput
from ..protocol.pending import Answer, Pending
from ..protocol.usage import Budget
from ..run import Run
from ..stores.names import check_name
from ..tools import Tool
from .ag_ui_events import Translator
from .asgi import Client, Message, Receive, Send, checked_keep_alive, respond

if TYPE_CHECKING:
    from ag_ui import core as ui
else:
    ui = require("ag_ui.core", extra="ag-ui")

__all__ = ["AgUiStream"]


class AgUiStream:
    """An ASGI response that runs the agent on one AG-UI request. A client that leaves cancels the run.

    The engine needs a store, which has the history. Of the request's messages only the last from the
    user and awaited tool results are used, so a client cannot rewrite what the model or a tool has said.

    Args:
        body: The request's, a `RunAgentInput` as JSON.
        owner: Whose threads these are, such as the id of the user who is signed in. A thread is
            stored as the conversation `"{owner}/{thread id}"`, so no one can name another's.
        client_tools: Whether the model is offered the tools that the front end declares and runs.
    """

    def __init__(
        self,
        engine: Engine | aio.Engine,
        agent: Agent[Any],
        body: bytes | str,
        *,
        owner: str,
        context: Any = None,
        budget: Budget | None = None,
        client_tools: bool = True,
        keep_alive: float = 15,
    ) -> None:
        # Otherwise all who are not signed in, with an owner of None or "", would share their threads.
        check_name(owner, "owner")
        self._portal = engine.bridge if isinstance(engine, aio.Engine) else None
        self._engine = engine._engine if isinstance(engine, aio.Engine) else engine
        self._agent = agent
        self._body = body
        self._owner = owner
        self._context = context
        self._budget = budget
        self._client_tools = client_tools
        self._keep_alive = checked_keep_alive(keep_alive)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        await respond(self._serve, receive, send, self._portal)

    async def _serve(self, client: Client) -> None:
        async with contextlib.AsyncExitStack() as stack:
            try:
                request = ui.RunAgentInput.model_validate_json(self._body)
                run = await self._start(request, stack)
            except Busy:
                return await client.refuse(409, "the thread has a run in progress")
            except (ValueError, Refused, PromptRejected, UnknownConversation) as error:
                return await client.refuse(400, str(error))
            await client.stream(Translator(run, request).read, self._keep_alive)

    async def _start(self, request: ui.RunAgentInput, stack: contextlib.AsyncExitStack) -> Run[Any]:
        if "/" in request.thread_id:
            raise UsageError("a thread id cannot hold a slash")
        id = f"{self._owner}/{request.thread_id}"
        awaited: dict[str, Pending] = {}
        with contextlib.suppress(UnknownConversation):
            pendings = (await self._engine.load(id)).pending
            # A deferred call waits for the app's own word, such as a bank's webhook, never the browser's.
            awaited = {pending.id: pending for pending in pendings if pending.kind != "deferred"}
        answers = [_answer_to_interrupt(entry, awaited) for entry in request.resume or ()]
        answers += [
            _answer_from_tool(message, awaited[message.tool_call_id])
            for message in request.messages
            if isinstance(message, ui.ToolMessage) and message.tool_call_id in awaited
        ]
        agent = self._agent
        if self._client_tools and request.tools:
            agent = evolve(agent, tools=(*agent.tools, *map(_client_tool, request.tools)))
        last = request.messages[-1] if request.messages else None
        said = last if isinstance(last, ui.UserMessage) else None
        return await stack.enter_async_context(
            self._engine.open_run(
                agent,
                [_input(said)] if said else None,
                conversation=id,
                answers=answers,
                key=said.id if said else None,
                context=self._context,
                budget=self._budget,
            )
        )


def _client_tool(declared: ui.Tool) -> Tool:
    return Tool.dynamic(
        declared.name,
        declared.parameters,
        lambda arguments: None,
        description=declared.description,
        lifecycle="manual",
    )


def _answer_to_interrupt(entry: ui.ResumeEntry, awaited: dict[str, Pending]) -> Answer:
    id, pending = entry.interrupt_id, awaited.get(entry.interrupt_id)
    if pending is None:
        raise UsageError(f"the thread has no open interrupt {id!r:.80}")
    if pending.kind != "approval":
        return Answer.resolve(id, entry.payload) if entry.status == "resolved" else Answer.cancel(id)
    payload = entry.payload if isinstance(entry.payload, dict) else {}
    if entry.status == "resolved" and payload.get("approved") is True:
        return Answer.approve(id, signature=str((entry.metadata or {}).get("signature", "")) or None)
    return Answer.reject(id, str(payload.get("reason", "")))


def _answer_from_tool(message: ui.ToolMessage, pending: Pending) -> Answer:
    if message.error:
        return pending.fail(message.error)
    if not isinstance(message.content, str):
        raise UsageError("a front end's tool must return text")
    return pending.resolve(message.content)


def _input(message: ui.UserMessage) -> UserInput:
    content = message.content
    return UserInput("user", content if isinstance(content, str) else tuple(map(_part, content)))


def _part(part: Any) -> Part:
    if part.type == "text":
        return Text(part.text)
    if part.type not in ("image", "document") or part.source.type not in ("data", "url"):
        raise UsageError("a message can hold text, and images and documents as data or at a URL")
    source = part.source
    url = source.value if source.type == "url" else f"data:{source.mime_type};base64,{source.value}"
    return Image(url) if part.type == "image" else File(url)
