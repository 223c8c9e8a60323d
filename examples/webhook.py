"""A deferred tool that a webhook finishes. Nothing runs, and nothing is held in memory, in between.

python examples/webhook.py
"""

import hmac
import secrets

import httpx
import trio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from terzetto import Agent, Answer, AnswerRefused, Context, Engine, UnknownConversation, open_engine, tool
from terzetto.stores import MemoryStore
from terzetto.testing import ScriptedModel, call

TOKEN = secrets.token_hex()
callbacks: list[str] = []  # The queue of the service that does the reviews.


@tool(lifecycle="deferred")
async def request_review(ctx: Context, contract: str) -> str:
    """Ask the legal team to review a contract, which can take days."""
    ticket = f"review-{ctx.idempotency_key}"
    callbacks.append(f"/hooks/{ctx.conversation_id}/{ticket}")
    return ctx.defer(ticket, ack="Sent to the legal team.")


clerk = Agent("openai/gpt-5-mini", tools=[request_review])


def receiver(engine: Engine) -> Starlette:
    async def reviewed(request: Request) -> Response:
        if not hmac.compare_digest(request.headers.get("authorization", "").encode(), TOKEN.encode()):
            return Response(status_code=401)
        answer = Answer.resolve(
            request.path_params["ticket"], (await request.body()).decode(errors="replace")
        )
        try:
            # This needs no agent and no API key, and a delivery that is repeated changes nothing.
            await engine.send(request.path_params["conversation"], answers=[answer])
        except (AnswerRefused, UnknownConversation) as refusal:
            return PlainTextResponse(str(refusal), 409)
        return Response(status_code=204)

    return Starlette(routes=[Route("/hooks/{conversation}/{ticket}", reviewed, methods=["POST"])])


def stand_in(request):
    """Plays the model by rule. Give `open_engine` no provider to use a real one, through OpenRouter."""
    if len(request.items) == 1:
        return call("request_review", contract="the lease")
    return "Legal has approved it." if "No objections" in repr(request.items[-1]) else "Legal has objections."


async def main() -> None:
    # With a SQLiteStore or a PostgresStore, each of the three steps can be a process of its own.
    async with open_engine(ScriptedModel(otherwise=stand_in), store=MemoryStore()) as engine:
        result = await engine.run(clerk, "Get the lease reviewed", conversation="lease")
        print(f"{result.status}: waiting for {result.pending[0].tool}")

        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(receiver(engine)), base_url="http://app"
        ) as legal:
            for _ in range(2):
                reply = await legal.post(
                    callbacks[0], content="No objections", headers={"authorization": TOKEN}
                )
                print(f"webhook: {reply.status_code}")

        result = await engine.run(clerk, conversation="lease")
        print(f"{result.status}: {result.text}")


if __name__ == "__main__":
    trio.run(main)
