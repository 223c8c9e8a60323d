"""Whatever is done to a stored conversation, reading or resuming it raises only our own errors."""

import contextlib
import copy
import functools
import json
import os
import random
import sqlite3
import zlib
from collections import Counter

import pytest
import trio

from terzetto import Answer, Conversation, InvalidJournal, TerzettoError, open_engine
from terzetto.stores import MemoryStore
from terzetto.testing import ScriptedModel
from tests.engine.stores import version_1

CASES = int(os.environ.get("TERZETTO_FUZZ_CASES", "300"))
FIRST_SEED = int(os.environ.get("TERZETTO_FUZZ_SEED", "0"))

DOCUMENT = json.loads(version_1.JSON.read_bytes())
SAMPLES = [json.loads(line) for line in version_1.ENTRIES.read_text().splitlines()]
NESTED = json.loads("[" * 300 + "]" * 300)
ODDITIES = [
    None,
    True,
    0,
    -1,
    2**64,
    10**400,
    0.5,
    1e308,
    "",
    "nan",
    "\0",
    "\ud800",
    "-",
    [],
    [[]],
    {},
    NESTED,
]

pytestmark = pytest.mark.timeout(60 + CASES // 10)


def places(value):
    """Each container in a value, with each of its keys."""
    if value is not NESTED and isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@functools.cache
def values_under(key):
    return [container[key] for container, its_key in places([DOCUMENT, SAMPLES]) if its_key == key]


def copied(value):
    return value if value is NESTED else copy.deepcopy(value, {id(NESTED): NESTED})


def damage_entries(journal, chance):
    entry = chance.choice(journal) if journal else {}
    match chance.randrange(6):
        case 0:
            del journal[chance.randint(0, len(journal)) :]
        case 1:
            del journal[(start := chance.randint(0, len(journal))) : start + 1]
        case 2:
            stranger = copied(chance.choice([entry, *SAMPLES]))
            # Under a key of this journal it gets further.
            keys = [it["key"] for it in journal if isinstance(it, dict) and "key" in it]
            if keys and isinstance(stranger, dict) and "key" in stranger:
                stranger["key"] = chance.choice(keys)
            journal.insert(chance.choice([chance.randint(0, len(journal)), len(journal)]), stranger)
        case _:
            damage_value(entry, chance)


def damage_value(value, chance):
    if found := list(places(value)):
        container, key = chance.choice(found)
        if chance.random() < 0.15:
            del container[key]
        else:
            container[key] = copied(chance.choice(chance.choice([ODDITIES, values_under(key) or ODDITIES])))


def damage_bytes(data, chance):
    start = chance.randint(0, len(data))
    filler = chance.choice([b"", b" ", b"\n", b"9" * 5000, b"[" * 5000, chance.randbytes(2)])
    return data[:start] + filler + data[start + chance.choice([0, 1, len(data)]) :]


def damaged_json(chance):
    document = copied(DOCUMENT)
    for _ in range(chance.randint(1, 3)):
        damage_entries(chance.choice(list(document["journals"].values())), chance)
    if chance.random() < 0.1:
        damage_value(document, chance)
    text = json.dumps(document).encode()
    return damage_bytes(text, chance) if chance.random() < 0.1 else text


class DamagedStore(MemoryStore):
    def __init__(self, chance):
        super().__init__()
        self._connection = connection = sqlite3.connect(":memory:", isolation_level=None)
        connection.executescript(version_1.SQL.read_text(encoding="utf-8"))
        table, column = chance.choice(
            [("records", "record")] * 8
            + [("letters", "letter")] * 2
            + [("records", "route"), ("records", "position"), ("letters", "number")]
            + [("conversations", name) for name in ("fence", "held_until", "length", "posted", "taken")]
        )
        route = "route" if table == "records" else "''"
        rows = connection.execute(f"SELECT rowid, {route}, {column} FROM terzetto_{table}").fetchall()
        row, route, value = chance.choice(rows)
        if not isinstance(value, bytes) or chance.random() < 0.1:
            value = chance.choice([0, 1, -1, 2**63 - 1, 0.5, "", "text", b"\xff"])
        elif chance.random() < 0.2:
            value = damage_bytes(value, chance)
        else:
            # With a right checksum, as a faulty writer would leave it.
            entry = json.loads(value.split(b" ", 2)[2])
            damage_value(entry, chance)
            body = json.dumps(entry if chance.random() < 0.8 else chance.choice(SAMPLES)).encode()
            value = b"1 %08x %b" % (zlib.crc32(route.encode() + body), body)
        connection.execute(
            f"UPDATE OR IGNORE terzetto_{table} SET {column} = ? WHERE rowid = ?", (value, row)
        )

    def close(self):
        self._connection.close()


def answers_for(conversation):
    results = {"human": "Yes.", "manual": "Oslo", "deferred": {"kroner": 900}}
    return [
        it.resolve(results[it.kind]) if it.kind in results else it.approve() for it in conversation.pending
    ]


async def read_and_resume(engine, conversation, chance):
    assert isinstance(conversation.items, list)
    assert isinstance(conversation.usage.requests, int)
    Conversation.from_json(conversation.to_json(), trusted=True)
    input, answers = chance.choice([None, "More."]), answers_for(conversation)
    result = await engine.run(
        version_1.planner, input, conversation=conversation, answers=answers, context=[]
    )
    return result.status


async def from_json(chance):
    return await resume_text(damaged_json(chance), chance)


async def resume_text(text, chance):
    conversation = Conversation.from_json(text, trusted=True)
    # As a value of the engine's, so that its approvals are signed.
    conversation = Conversation.from_json(
        conversation.to_json(secret=version_1.SECRET), secret=version_1.SECRET
    )
    async with open_engine(ScriptedModel(otherwise="done"), secret=version_1.SECRET) as engine:
        return await read_and_resume(engine, conversation, chance)


async def from_a_store(chance):
    with contextlib.closing(DamagedStore(chance)) as store:
        async with open_engine(
            ScriptedModel(otherwise="done"), store=store, secret=version_1.SECRET
        ) as engine:
            for attempt in (store.list, lambda: engine.send("trip", answers=[Answer.cancel("quote-1")])):
                with contextlib.suppress(TerzettoError):
                    await attempt()
            if chance.random() < 0.3:
                return (await engine.run(version_1.planner, conversation="trip", context=[])).status
            return await read_and_resume(engine, await engine.load("trip"), chance)


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("input", "items", ""),
        ("began", "at", "nan"),
        ("spawned", "child", ""),
        ("paused", "arguments", {"deep": NESTED}),
        ("paused", "schema", {"type": 7}),
        ("paused", "schema", {"deep": NESTED}),
    ],
)
async def test_damage_that_could_pass_for_sense_is_named(kind, key, value):
    document = copied(DOCUMENT)
    for entry in document["journals"][""]:
        if entry["is"] == kind:
            entry.get("pending", entry)[key] = value
    with pytest.raises(InvalidJournal, match="'trip"):
        await resume_text(json.dumps(document), random.Random(0))


@pytest.mark.parametrize("resume", [from_json, from_a_store])
async def test_damage_gives_a_typed_error_or_a_run_that_ends(resume, autojump_clock):
    outcomes, faults = Counter(), {}
    for seed in range(FIRST_SEED, FIRST_SEED + CASES):
        try:
            with trio.fail_after(600):
                outcomes[await resume(random.Random(seed))] += 1
        except TerzettoError as error:
            outcomes[type(error).__name__] += 1
        except Exception as error:
            faults.setdefault(f"{error!r:.60}", (seed, error))
    print(dict(outcomes))
    if faults:
        raise ExceptionGroup(
            f"seeds {[seed for seed, _ in faults.values()]}", [it for _, it in faults.values()]
        )
    assert outcomes[InvalidJournal.__name__]
    assert outcomes["complete"]
