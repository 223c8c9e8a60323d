"""Another process: `python -m tests.engine.stores.worker JOB STORE EFFECTS`."""

import sys

import trio

from terzetto import Busy, open_engine
from tests.engine.stores import office

SHORT_LEASE = 0.15


async def insist(engine, agent, *input, **options):
    while True:
        try:
            return await engine.run(agent, *input, **options)
        except Busy:
            await trio.sleep(0.02)


async def fan_out(store, effects):
    async with open_engine(office.model(effects), store=store) as engine:
        return await insist(engine, office.foreman, "Go.", conversation="job", key="job", context=effects)


async def pause(store, effects):
    async with open_engine(office.model(effects), store=store) as engine:
        return await engine.run(office.director, "Go.", conversation="job", context=effects)


async def answer_and_resume(store, effects):
    async with open_engine(office.model(effects), store=store) as engine:
        answers = [pending.approve() for pending in (await engine.load("job")).pending]
        print("ready", flush=True)
        await trio.to_thread.run_sync(sys.stdin.read)
        for answer in answers[1:]:
            await engine.send("job", answers=[answer])
        await engine.send("job", input="Thanks.", key="thanks")
        return await insist(
            engine, office.treasurer, conversation="job", answers=answers[:2], context=effects
        )


if __name__ == "__main__":
    job, address, path = sys.argv[1:]
    store = office.store_at(address, **{"lease": SHORT_LEASE} if job == "fan_out" else {})
    print(trio.run(globals()[job], store, office.Effects(path)).status)
