"""A real SIGINT, at moments all through a run."""

import signal
import sys
import time

import pytest
import trio
import trio.testing

from terzetto import Agent, open_engine, tool
from terzetto.hooks import PreToolUse
from terzetto.protocol import history
from terzetto.stores import MemoryStore
from terzetto.testing import ScriptedModel, call
from tests.scenes import add, run

MOMENTS = 60


class Presser:
    """Counts the calls of built-ins in its block, and presses Ctrl-C at one of them."""

    def __init__(self, moment):
        self.moment, self.count = moment, 0

    def __enter__(self):
        sys.setprofile(self._see)

    def __exit__(self, *_):
        sys.setprofile(None)

    def _see(self, frame, event, _):
        if event == "c_return":  # One of the places at which Python handles signals.
            self.count += 1
            if self.count == self.moment:
                signal.raise_signal(signal.SIGINT)


async def press_and_continue(presser, store):
    child = Agent("m", name="child", provider=ScriptedModel(otherwise="found")).as_tool()
    agent = Agent("m", tools=[add, child])
    model = ScriptedModel(
        ["Let me see.", call("add", a=1, b=2), call("child", prompt="go")], otherwise="done"
    )
    was_pressed = False
    async with open_engine(model, store=store) as engine:
        try:
            async with engine.open_run(agent, "go") as live:
                with presser:
                    async for _ in live.events():
                        pass
                await trio.lowlevel.checkpoint()
        except KeyboardInterrupt:
            was_pressed = True
        with trio.fail_after(5):
            async with engine.open_run(agent, "go on", conversation=live.conversation) as live:
                assert [event async for event in live.events()]
                result = await live.result()
    assert result.text == "done"
    assert history.mend(result.conversation.items)[1] == []
    return was_pressed


@pytest.mark.parametrize("make_store", [MemoryStore, lambda: None], ids=["stored", "not stored"])
def test_wherever_ctrl_c_lands_the_engine_and_the_conversation_go_on(make_store):
    def play(presser):
        clock = trio.testing.MockClock(autojump_threshold=0)
        return trio.run(press_and_continue, presser, make_store(), clock=clock)

    for _ in range(2):  # The first run also imports and fills caches.
        play(whole := Presser(None))
    for moment in range(1, whole.count, max(whole.count // MOMENTS, 1)):
        presser = Presser(moment)
        assert play(presser) == (presser.count >= moment)


def block(*_):
    signal.raise_signal(signal.SIGINT)
    time.sleep(5)
    raise SystemExit("Ctrl-C did not end the wait")


async def stuck() -> None:
    block()


@pytest.mark.parametrize(
    "options",
    [
        {"tools": [tool(stuck)]},
        {"tools": [tool(stuck, timeout=9)]},
        {"tools": [tool(stuck, require_approval=lambda: block())]},
        {"tools": [tool(stuck)], "hooks": {PreToolUse: block}},
        {"instructions": block},
    ],
    ids=["body", "body with a timeout", "callback", "hook", "parameter"],
)
def test_it_still_breaks_into_code_of_the_users_that_blocks(options):
    with pytest.raises(KeyboardInterrupt):
        trio.run(run, ScriptedModel(call("stuck")), Agent("m", **options))


def test_ctrl_c_while_a_batch_starts_an_item_reaches_the_reader_and_loses_nothing():
    async def main():
        async with open_engine(ScriptedModel(otherwise="done")) as engine:
            prepare = engine._prepare

            async def press_and_prepare(agent, input, *rest, **options):
                if input == "b":
                    signal.raise_signal(signal.SIGINT)
                return await prepare(agent, input, *rest, **options)

            engine._prepare = press_and_prepare
            async with engine.map(Agent("m"), ["a", "b", "c"], concurrency=1) as batch:
                first = await anext(batch)
                with pytest.raises(KeyboardInterrupt):
                    await anext(batch)
                return [first.input] + [item.input async for item in batch]

    assert trio.run(main) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("inputs", "prompt"), [(map(block, "a"), None), (["a"], block)], ids=["source", "prompt"]
)
def test_it_breaks_into_the_inputs_of_a_batch(inputs, prompt):
    async def main():
        async with (
            open_engine(ScriptedModel()) as engine,
            engine.map(Agent("m"), inputs, prompt=prompt) as batch,
        ):
            await anext(batch)

    with pytest.raises(KeyboardInterrupt):
        trio.run(main)
