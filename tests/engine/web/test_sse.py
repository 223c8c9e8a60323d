import asyncio
import contextlib

import httpx
import hypercorn.asyncio
import pytest
import trio
from starlette.applications import Starlette
from starlette.routing import Route

from terzetto import Agent, Context, ProviderError, Reasoning, Replay, aio, open_engine, tool
from terzetto.events import TextDelta, to_json
from terzetto.testing import Reply, ScriptedModel, call
from terzetto.web import EventStream
from tests.serving import listening, parse_events, serving, tap


def app_of(run, **options):
    async def events(request):
        return EventStream(run, **options)

    return Starlette(routes=[Route("/", events)])


@contextlib.asynccontextmanager
async def streaming(*script, replay=None, **options):
    async with open_engine(ScriptedModel(*script)) as engine:
        run = await engine.spawn(Agent("m"), "Hi", replay=replay or Replay())
        async with serving(app_of(run, **options)) as client:
            yield run, client


async def read(client, last_id=None):
    return parse_events((await client.get("/", headers={"Last-Event-ID": last_id} if last_id else {})).text)


async def test_a_client_rejoins_after_any_event_and_is_told_when_to_stop():
    async with streaming("one two three", render=to_json) as (_, client):
        whole = await read(client)
        for at, (id, _) in enumerate(whole[:-1]):
            assert await read(client, id) == whole[at + 1 :]
        after_the_end = await client.get("/", headers={"Last-Event-ID": whole[-1][0]})

    assert [data["seq"] for _, data in whole[:-1]] == list(range(1, len(whole)))
    assert whole[-1][1] == {"type": "end", "status": "complete", "reason": None}
    assert after_the_end.status_code == 204


@tool(to_model_output=lambda result: "SECRET summary")
async def look_up(ctx: Context, name: str) -> str:
    ctx.set_shared(token="SECRET state")
    ctx.emit("audit", "SECRET event")
    ctx.log("SECRET progress")
    return "SECRET card"


@tool(require_approval=True)
async def refund(order: str) -> None: ...


async def test_by_default_a_client_sees_the_answer_and_the_course_of_the_run_and_no_other_content():
    model = ScriptedModel(
        ProviderError("SECRET account", failure="transient"),
        [Reasoning("SECRET thought"), call("look_up", name="SECRET"), call("scout", prompt="SECRET")],
        ["Shall I?", call("refund", order="SECRET")],
        by_model={"child": ["SECRET report"]},
    )
    agent = Agent("m", tools=[look_up, refund, Agent("child", name="scout").as_tool(lifecycle="sync")])
    async with open_engine(model, secret="s" * 32) as engine:
        run = await engine.spawn(agent, "SECRET prompt", replay=Replay(wire=True))
        async with serving(app_of(run)) as client:
            sent = [data for _, data in await read(client)]
        [pending] = (await run.result()).pending

    assert "SECRET" not in str(sent)
    assert pending.signature not in str(sent)
    assert "".join(data.get("text", "") for data in sent) == "Shall I?"
    assert {("call_ended", "look_up"), ("pending_opened", "refund"), ("request_retracted", None)} <= {
        (data["type"], data.get("tool")) for data in sent
    }


async def test_an_id_from_another_run_skips_nothing_of_this_one():
    async with streaming("first") as (_, client):
        earlier = await read(client)
    async with streaming("second") as (_, client):
        assert await read(client, earlier[2][0]) == await read(client, earlier[-1][0]) == await read(client)


@pytest.mark.parametrize("position", ["", "-1", "1e3", "9" * 5000])
async def test_a_damaged_id_is_refused(position):
    async with streaming("Hello") as (_, client):
        name = (await read(client))[0][0].partition(":")[0]
        reply = await client.get("/", headers={"Last-Event-ID": f"{name}:{position}"})

    assert reply.status_code == 400


async def test_text_cannot_forge_a_frame():
    text = 'a\n\nid: 9\r\ndata: {"type":"end"}\n\n\u2028'
    only_text = {"render": lambda event: event.text if isinstance(event, TextDelta) else None}
    async with streaming(text, **only_text) as (_, client):
        *pieces, _ = [data for _, data in await read(client)]

    assert "".join(pieces) == text


async def test_a_silent_stream_is_kept_alive_and_leaving_it_does_not_cancel_the_run():
    async with streaming(Reply("Wait", delay=60), keep_alive=0.01) as (run, client):
        async with tap(client, "/") as reply:
            await reply.read_until(lambda body: body.count(":\n\n") >= 3)
        await trio.sleep(0.05)
        assert not run.done
        run.cancel()

        assert (await read(client))[-1][1]["status"] == "cancelled"


async def test_a_failed_run_ends_the_stream_with_the_errors_type():
    async with streaming(ProviderError("no", status=400)) as (_, client):
        assert (await read(client))[-1][1] == {"type": "end", "status": "failed", "reason": "ProviderError"}


async def test_a_client_that_fell_off_the_log_is_told_so():
    async with streaming(Reply("word " * 50, delay=0.01), replay=Replay(limit=5)) as (run, client):
        await run.result()
        assert [data["status"] for _, data in await read(client)] == ["lagged"]


def test_it_streams_from_a_server_on_asyncio():
    async def main():
        config, url = listening()
        stop = asyncio.Event()
        async with aio.open_engine(ScriptedModel(Reply("one two", delay=0.05))) as engine:
            app = app_of(await engine.spawn(Agent("m"), "Hi"))
            server = asyncio.create_task(hypercorn.asyncio.serve(app, config, shutdown_trigger=stop.wait))
            async with httpx.AsyncClient(base_url=url, trust_env=False) as client:
                whole = await read(client)
                assert await read(client, whole[1][0]) == whole[2:]
            stop.set()
            await server
        return [data["text"] for _, data in whole if data["type"] == "text_delta"]

    assert asyncio.run(main()) == ["one", " two"]


async def test_clients_share_the_rendering_of_one_function_and_never_that_of_another():
    rendered = []

    def for_staff(event):
        rendered.append(event.seq)
        return "staff"

    renderers = {"staff": for_staff, "guest": lambda event: "guest"}

    async def events(request):
        return EventStream(run, render=renderers[request.path_params["role"]])

    async with (
        open_engine(ScriptedModel(Reply("Wait", delay=60))) as engine,
        contextlib.AsyncExitStack() as stack,
    ):
        run = await engine.spawn(Agent("m"), "Hi")
        client = await stack.enter_async_context(serving(Starlette(routes=[Route("/{role}", events)])))
        roles = ["staff", "guest", "staff"]
        replies = [await stack.enter_async_context(tap(client, f"/{role}")) for role in roles]
        for reply in replies:
            await reply.read_until(lambda body: "data" in body)
        run.cancel()
        for role, reply in zip(roles, replies, strict=True):
            await reply.read_until(lambda body: "cancelled" in body)
            assert {data for _, data in parse_events(reply.body)[:-1]} == {role}

    assert rendered == list(range(1, len(rendered) + 1))
