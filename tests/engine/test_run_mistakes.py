"""A caller's mistake gets a typed error, and costs the run and its conversation nothing."""

import pytest
import trio

from terzetto import (
    Agent,
    Call,
    CallbackError,
    Context,
    Message,
    Output,
    Text,
    UsageError,
    open_engine,
    tool,
)
from terzetto.stores import MemoryStore
from terzetto.testing import Reply, ScriptedModel, call
from tests.playing import late, play, playing
from tests.scenes import add, outline

KEY = "sk-a-secret"


@pytest.mark.parametrize(
    ("input", "key"),
    [
        ("more", 0),
        ("more", ""),
        (Message("tool", "more"), None),
        (Message("user", None), None),
        (Message("user", ["more"]), None),
        ([Text(None)], None),
        ([Call("a", "add", {"a": 1}), Output("a", "1")], None),
        ([Call("a", "add", "{}"), Output("a", {"sum": 1})], None),
    ],
)
@pytest.mark.parametrize("make_store", [MemoryStore, lambda: None])
async def test_malformed_input_is_refused_before_it_is_journaled(autojump_clock, make_store, input, key):
    async with open_engine(ScriptedModel(Reply("done", delay=1)), store=make_store()) as engine:
        live = await engine.spawn(Agent("m"), "go")
        with pytest.raises(UsageError):
            await live.steer(input, key=key)
        conversation = (await live.result()).conversation
        with pytest.raises(UsageError):
            await engine.run(Agent("m"), input, conversation=conversation, key=key)
    assert outline(conversation.items) == ["user: go", "assistant: done"]


async def test_an_api_key_in_place_of_a_provider_is_not_repeated_in_the_error():
    async with open_engine(ScriptedModel()) as engine:
        for mistake in (
            open_engine(KEY).__aenter__,
            lambda: engine.run(Agent("m"), "go", provider=KEY),
            lambda: engine.run(Agent("m", provider=KEY), "go"),
        ):
            with pytest.raises(UsageError, match="not a provider") as caught:
                await mistake()
            assert KEY not in str(caught.value)


@pytest.mark.parametrize("options", [{"threads": 0}, {"secret": 12345}])
async def test_a_wrong_option_of_the_engine_is_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        await open_engine(ScriptedModel(), **options).__aenter__()


async def test_a_wrong_option_of_a_live_run_is_named():
    with pytest.raises(UsageError, match="replay"):
        async with playing([], replay="all"):
            pass
    async with playing([]) as live:
        with pytest.raises(UsageError, match="after"):
            live.events(after="2")  # As a Last-Event-ID header has it.


class Vanishing:
    is_gone = False

    @property
    def tools(self):
        if self.is_gone:
            raise OSError
        return [add]


async def test_what_a_source_of_tools_raises_comes_out_typed():
    source = Vanishing()
    agent = Agent("m", tools=[source])
    source.is_gone = True
    async with open_engine(ScriptedModel()) as engine:
        with pytest.raises(CallbackError, match="source of tools") as caught:
            await engine.run(agent, "go")
    assert outline(caught.value.result.conversation.items) == ["user: go"]


@pytest.mark.parametrize(
    ("options", "error"),
    [({"loop_guard": lambda: 1 / 0}, CallbackError), ({"instructions": lambda turn: ["a"]}, UsageError)],
)
async def test_so_does_a_fault_in_a_function_of_the_agent(options, error):
    with pytest.raises(error, match=next(iter(options))):
        await play([add], call("add", a=1, b=2), agent=options)


async def test_an_exception_will_do_as_the_reason_for_cancelling_a_task(autojump_clock):
    @tool(lifecycle="background")
    async def idle() -> None:
        await trio.sleep_forever()

    async with playing([idle], call("idle")) as live:
        await trio.sleep(1)
        with trio.fail_after(1):
            assert await live.cancel_task(live.tasks()[0].id, TimeoutError("too slow"))
        assert late(await live.result())[0]["error"] == "too slow"


async def test_editing_the_shared_state_of_a_conversation_changes_no_journal():
    @tool
    async def remember(ctx: Context) -> None:
        ctx.set_shared(seen=[1])

    conversation = (await play([remember], call("remember"))).conversation
    conversation.shared["seen"].append(2)
    assert conversation.shared == {"seen": [1]}
