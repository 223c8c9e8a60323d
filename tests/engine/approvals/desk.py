"""A tool for each kind of pending, and three ways to come back to a paused conversation."""

import time

from attrs import frozen

from terzetto import (
    Agent,
    Context,
    Conversation,
    Output,
    open_engine,
    tool,
)
from terzetto.stores import MemoryStore
from terzetto.testing import ScriptedModel


@frozen
class Invoice:
    total: int


@tool(require_approval=True)
async def pay(ctx: Context[list], to: str, amount: int = 10) -> str:
    """Pay."""
    ctx.context.append((to, amount))
    return f"paid {to}"


@tool
async def note(ctx: Context[list]) -> str:
    """Take a note."""
    ctx.context.append("note")
    return "noted"


@tool(lifecycle="human")
async def ask(question: str) -> int | None:
    """Ask a person, unless the answer is known."""
    return 42 if question == "known" else None


@tool(lifecycle="manual")
async def click(button: str) -> str:
    """Runs in the client."""
    raise AssertionError("a manual tool has no body to run")


@tool(lifecycle="deferred")
async def bill(ctx: Context, ticket: str, seconds: float = 1e6) -> Invoice:
    """Answered by a webhook."""
    return ctx.defer(ticket, expires_at=time.time() + seconds)


clerk = Agent("clerk", name="clerk", tools=[pay, note, ask, click, bill])


class Desk:
    """Runs each step in a new engine, handing the conversation on as JSON, by id, or by the inbox."""

    def __init__(self, way):
        self.way, self.done, self.secret = way, [], None
        self.store = None if way == "json" else MemoryStore()

    async def start(self, *steps, agent=clerk, by_model=None):
        self.agent, self.model = agent, ScriptedModel(*steps, by_model=by_model, otherwise="done")
        async with open_engine(self.model, store=self.store, secret=self.secret) as engine:
            self.last = await engine.run(agent, "Go.", context=self.done)
        return self.last.pending

    async def resume(self, *answers, input=None):
        conversation = self.last.conversation.id
        if self.way == "json":
            conversation = Conversation.from_json(self.last.conversation.to_json(), trusted=True)
        async with open_engine(self.model, store=self.store, secret=self.secret) as engine:
            if self.way == "inbox" and (answers or input):
                await engine.send(conversation, input=input, answers=answers)
                input, answers = None, ()
            options = {"conversation": conversation, "answers": answers, "context": self.done}
            self.last = await engine.run(self.agent, input, **options)
        return self.last

    @property
    def outputs(self):
        return [item.content for item in self.model.requests[-1].items if isinstance(item, Output)]
