"""A support chat on Hypercorn's trio worker. It needs `hypercorn` and `starlette`.

    python examples/support_chat/app.py           # a stand-in plays the models
    python examples/support_chat/app.py --real    # through OpenRouter, with OPENROUTER_API_KEY

A chat belongs to a browser's cookie. A real shop would sign its customers in, and check whose an order is.
"""

import argparse
import re
import secrets
import signal
from pathlib import Path
from typing import Annotated

import hypercorn.trio
import msgspec
import trio
from agents import stand_in
from chats import Chats
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from terzetto import Answer, Message, Refused, UnknownConversation, open_engine
from terzetto import events as ev
from terzetto.stores import SQLiteStore
from terzetto.web import EventStream

PAGE = Path(__file__).with_name("page")


class Said(msgspec.Struct):
    text: Annotated[str, msgspec.Meta(pattern=r"\S", max_length=4000)]


class Decided(msgspec.Struct):
    id: str
    approved: bool


def messages(items):
    said = [item for item in items if isinstance(item, Message) and item.role in ("user", "assistant")]
    return [{"role": message.role, "text": message.text} for message in said]


def question(pending):
    return {"id": pending.id, "tool": pending.tool, "arguments": pending.arguments}


def for_page(event: ev.Event):
    """Only what the page shows. What tools return and what subagents say stays on the server."""
    match event:
        case ev.InputAccepted(items) if not event.route:
            return {"type": "messages", "messages": messages(items)}
        case ev.TextDelta(text) if not event.route:
            return {"type": "text", "text": text}
        case ev.RequestEnded() | ev.RequestRetracted() if not event.route:
            return {"type": "said", "retracted": isinstance(event, ev.RequestRetracted)}
        case ev.RunStarted(agent):
            return {"type": "agent", "route": event.route, "name": agent, "status": "working"}
        case ev.RunEnded(status):
            return {"type": "agent", "route": event.route, "status": status}
        case ev.CallStarted(call=call):
            return {"type": "call", "route": event.route, "name": call.name}
        case ev.PendingOpened(pending):
            return {"type": "asked", **question(pending)}
        case ev.PendingClosed(id):
            return {"type": "answered", "id": id}
    return None


def chat_of(request: Request) -> str:
    chat = request.cookies.get("chat", "")
    if not is_chat(chat):
        raise HTTPException(401, "Load the page again: this browser has no chat.")
    return chat


def is_chat(cookie: str) -> bool:
    return re.fullmatch("[0-9a-f]{32}", cookie) is not None


async def body_of(request: Request, kind):
    # Another site's form cannot send this type.
    if request.headers.get("content-type", "").partition(";")[0] != "application/json":
        raise HTTPException(415, "The body must be application/json.")
    try:
        return msgspec.json.decode(await request.body(), type=kind)
    except ValueError as error:
        raise HTTPException(400, str(error)) from None


def make_app(chats: Chats) -> Starlette:
    async def page(request):
        response = FileResponse(PAGE / "index.html")
        response.headers["cache-control"] = "no-store"
        response.headers["content-security-policy"] = (
            "default-src 'self'; img-src data:; frame-ancestors 'none'"
        )
        if not is_chat(request.cookies.get("chat", "")):
            response.set_cookie("chat", secrets.token_hex(16), 30 * 86400, httponly=True, samesite="lax")
        return response

    async def state(request):
        chat = chat_of(request)
        try:
            stored = await chats.engine.load(chat)
            items, pending, token = stored.items, stored.pending, None
        except UnknownConversation:
            items, pending, token = [], [], None
        # A page that has just started a run is shown it, even if it is over already.
        if (live := chats.live.get(chat)) and (
            not live.run.done or live.token == request.query_params.get("run")
        ):
            items, pending, token = live.history, live.run.pending, live.token
        return JSONResponse(
            {"messages": messages(items), "asked": list(map(question, pending)), "run": token}
        )

    async def events(request):
        live = chats.live.get(chat_of(request))
        if not live or live.token != request.path_params["token"]:
            raise HTTPException(404, "That run is gone.")
        return EventStream(live.run, render=for_page)

    async def say(request):
        return await deliver(chat_of(request), (await body_of(request, Said)).text)

    async def answer(request):
        decided = await body_of(request, Decided)
        verdict = Answer.approve if decided.approved else Answer.reject
        return await deliver(chat_of(request), answers=[verdict(decided.id)])

    async def deliver(chat, text=None, answers=()):
        try:
            await chats.deliver(chat, text, answers)
        except (Refused, UnknownConversation) as refusal:
            raise HTTPException(409, str(refusal)) from None
        return JSONResponse({"run": chats.live[chat].token})

    async def stop(request):
        await body_of(request, dict)
        if live := chats.live.get(chat_of(request)):
            live.run.cancel()
        return JSONResponse({})

    return Starlette(
        routes=[
            Route("/", page),
            Route("/state", state),
            Route("/events/{token}", events),
            Route("/say", say, methods=["POST"]),
            Route("/answer", answer, methods=["POST"]),
            Route("/stop", stop, methods=["POST"]),
            Mount("/page", StaticFiles(directory=PAGE)),
        ],
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
        max_body_size=64_000,
    )


async def main(options: argparse.Namespace) -> None:
    config = hypercorn.Config.from_mapping(bind=f"127.0.0.1:{options.port}", loglevel="WARNING")
    provider = None if options.real else stand_in(pace=0.04)
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with open_engine(provider, store=SQLiteStore(options.database)) as engine:
            async with trio.open_nursery() as nursery:
                [url] = await nursery.start(hypercorn.trio.serve, make_app(Chats(engine, nursery)), config)
                print(f"The chat is at {url}", flush=True)
                await anext(signals)
                nursery.cancel_scope.cancel()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="A support chat.")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--database", default="support_chat.db")
    parser.add_argument("--real", action="store_true", help="use OpenRouter in place of the stand-in")
    trio.run(main, parser.parse_args())
