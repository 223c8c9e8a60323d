import trio

from terzetto import Agent, open_engine
from terzetto.testing import Reply, ScriptedModel


async def test_a_paced_reply_comes_a_word_at_a_time(autojump_clock):
    model = ScriptedModel(Reply("one two three", pace=2))
    async with open_engine(model) as engine, engine.open_run(Agent("m"), "Hi") as run:
        heard = [(trio.current_time(), word) async for word in run.text()]

    assert heard == [(2, "one"), (4, " two"), (6, " three")]
