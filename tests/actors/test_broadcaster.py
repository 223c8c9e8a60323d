import gc

import trio.testing

from terzetto import Agent, open_engine
from terzetto.events import TextDelta
from terzetto.testing import ScriptedModel


async def test_an_idle_engine_keeps_no_events_of_a_run_that_is_gone():
    async def run_once():
        async with engine.open_run(Agent("m"), "Hi") as run:
            await run.result()

    async with open_engine(ScriptedModel("forgettable")) as engine:
        await run_once()
        await trio.testing.wait_all_tasks_blocked()
        gc.collect()
        assert not [it for it in gc.get_objects() if type(it) is TextDelta and it.text == "forgettable"]
