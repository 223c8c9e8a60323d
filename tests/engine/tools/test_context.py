import contextvars
from typing import TypedDict

import attrs
import pytest

from terzetto import Agent, Context, Conversation, Message, RunOver, UsageError, events, open_engine, tool
from terzetto.testing import ScriptedModel, call
from tests.playing import events_of, play, playing, told


class Cart(TypedDict):
    items: list[str]
    total: int


@attrs.frozen
class Visits:
    count: int = 0


@tool(local=Visits)
async def visit(ctx: Context) -> int:
    ctx.set_local(count=ctx.local["count"] + 1)
    return ctx.local["count"]


async def test_a_body_knows_its_call_and_its_run():
    seen, account, request = [], object(), contextvars.ContextVar("request")

    @tool
    async def look(ctx: Context[object]) -> None:
        assert (ctx.context, ctx.path, ctx.call.name, request.get()) == (account, (), "look", 7)
        assert ctx.items[0] == Message("user", "go")
        seen.append((ctx.turn, ctx.call_id, ctx.conversation_id, ctx.idempotency_key))

    request.set(7)
    result = await play([look], call("look"), [call("look"), call("look")], context=account)
    turns, call_ids, conversations, keys = zip(*seen, strict=True)
    assert (turns, set(conversations)) == ((0, 1, 1), {result.conversation.id})
    assert len(set(call_ids)) == len(set(keys)) == 3


async def test_state_shows_at_once_and_survives_a_save():
    agent = Agent("m", tools=[visit])
    async with open_engine(ScriptedModel(call("visit"), call("visit"), "ok", call("visit"), "ok")) as engine:
        saved = (await engine.run(agent, "go")).conversation.to_json()
        result = await engine.run(agent, "again", conversation=Conversation.from_json(saved, trusted=True))
    assert told(result) == [1, 2, 3]


async def test_shared_state_is_merged_converted_and_published_and_local_state_is_not_shared():
    @tool
    async def shop(ctx: Context):
        ctx.set_shared(items=["tea"])
        ctx.set_shared({"total": "3"})
        ctx.shared["items"].append("stolen")
        return [ctx.shared, ctx.local]

    async with playing([visit, shop], call("visit"), call("shop"), agent={"shared": Cart}) as run:
        updates = [(event.tool, event.state) for event in await events_of(run, events.StateUpdated)]
    cart = {"items": ["tea"], "total": 3}
    assert told(run) == [1, [cart, {}]]
    assert updates == [("visit", {"count": 1}), (None, {"items": ["tea"]}), (None, cart)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"items": [], "total": 1.5}, "total: expected an integer"),
        ({"items": [1.5]}, r"items\[0\]: expected a string"),
        ({"totl": 1}, "totl: unknown key"),
        ({"items": print}, "no JSON form"),
    ],
)
async def test_a_change_that_does_not_fit_changes_nothing(changes, message):
    @tool
    async def shop(ctx: Context):
        with pytest.raises(UsageError, match=message):
            ctx.set_shared(changes)
        with pytest.raises(TypeError):
            ctx.shared["total"] = 1
        return ctx.shared

    assert told(await play([shop], call("shop"), agent={"shared": Cart})) == [{}]


async def test_a_body_can_publish_events_of_its_own_until_its_call_ends():
    kept = []

    @tool
    async def draw(ctx: Context) -> None:
        ctx.emit("chart", [1, 2])
        kept.append(ctx)

    async with playing([draw], call("draw")) as run:
        assert await events_of(run, events.Custom) == [events.Custom("chart", [1, 2])]
    with pytest.raises(RunOver):
        kept[0].set_shared(late=True)
