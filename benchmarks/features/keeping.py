"""Conversations as values, and in each store."""

import secrets
from functools import partial

from terzetto import Conversation, open_engine, stores, tool

from .meter import Feature
from .model import ANSWER, add, agent, check_sums, in_process


def _open_engine(kind, rig):
    match kind:
        case "memory":
            return open_engine(in_process(), store=stores.MemoryStore())
        case "SQLite":
            return open_engine(in_process(), store=stores.SQLiteStore(rig.folder / "features.db"))
        case "PostgreSQL":
            return open_engine(in_process(), store=stores.PostgresStore(rig.postgres))
    return open_engine(in_process())


async def _long(engine, items):
    """A conversation as an agent's work leaves it, with several entries in the journal for each item."""
    return (await engine.run(agent(), f"{items // 10 or 1} rounds of 5 add")).conversation


async def saving(meter, size):
    async with open_engine(in_process()) as engine:
        conversation = await _long(engine, size)
    with meter:
        assert len(conversation.to_json()) > size


async def loading(meter, size):
    async with open_engine(in_process()) as engine:
        text = (await _long(engine, size)).to_json()
    with meter:
        assert len(Conversation.from_json(text, trusted=True).items) > size - 10


async def continuing(store, meter, size):
    async with _open_engine(store, meter.rig) as engine:
        conversation = await _long(engine, size)
        with meter:
            result = await engine.run(
                agent(), "Go on.", conversation=conversation.id if store else conversation
            )
    assert result.text == ANSWER
    assert len(result.conversation.items) == len(conversation.items) + 2


async def rounds(store, meter, size):
    adder = agent()
    async with _open_engine(store, meter.rig) as engine:
        with meter:
            result = await engine.run(adder, f"{size} rounds of 1 add")
    check_sums(result, size)


async def posted_answers(store, meter, size):
    careful, id = agent(tool(add, require_approval=True)), secrets.token_hex()
    async with _open_engine(store, meter.rig) as engine:
        paused = await engine.run(careful, f"1 rounds of {size} add", conversation=id)
        with meter:
            for pending in paused.pending:
                await engine.send(id, answers=[pending.approve()])
            result = await engine.run(careful, conversation=id)
    check_sums(result, size)


FEATURES = [
    Feature("conversation: to_json", "item", 500, saving),
    Feature("conversation: from_json", "item", 500, loading),
    Feature("conversation: continuing", "item", 500, partial(continuing, None)),
    *(
        Feature(f"{store} store: {name}", unit, size, partial(trial, store))
        for store in ("memory", "SQLite", "PostgreSQL")
        for name, unit, size, trial in [
            ("rounds", "round", 15, rounds),
            ("continuing", "item", 500, continuing),
            ("engine.send", "answer", 20, posted_answers),
        ]
    ),
]
