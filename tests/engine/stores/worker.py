"""Work for other processes, which are forked from one that has done the importing."""

import contextlib
import multiprocessing

import trio

from terzetto import Busy, open_engine
from tests.engine.stores import office

SHORT_LEASE = 0.15

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([__name__, "pytest", "cattrs", "psycopg"])


@contextlib.contextmanager
def started(job, *arguments):
    process = processes.Process(target=_do, args=(job, *arguments))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def _do(job, *arguments):
    trio.run(job, *arguments)


def exit_code(process):
    process.join()
    return process.exitcode


async def insist(engine, agent, *input, **options):
    while True:
        try:
            return await engine.run(agent, *input, **options)
        except Busy:
            await trio.sleep(0.02)


async def fan_out(address, effects, lease=SHORT_LEASE):
    async with open_engine(office.model(effects), store=office.store_at(address, lease=lease)) as engine:
        return await insist(engine, office.foreman, "Go.", conversation="job", key="job", context=effects)


async def batch(address, effects, inputs):
    store = office.store_at(address, lease=SHORT_LEASE)
    async with (
        open_engine(model := office.model(effects), store=store) as engine,
        engine.map(office.clerk, inputs, key="nightly", concurrency=3, context=effects) as items,
    ):
        return [item async for item in items], model.requests


async def pause(address, effects):
    async with open_engine(office.model(effects), store=office.store_at(address)) as engine:
        result = await engine.run(office.director, "Go.", conversation="job", context=effects)
    assert result.status == "paused"


async def answer_and_resume(address, effects, everyone):
    async with open_engine(office.model(effects), store=office.store_at(address)) as engine:
        answers = [pending.approve() for pending in (await engine.load("job")).pending]
        await trio.to_thread.run_sync(everyone.wait, 60)
        for answer in answers[1:]:
            await engine.send("job", answers=[answer])
        await engine.send("job", input="Thanks.", key="thanks")
        options = {"conversation": "job", "answers": answers[:2], "context": effects}
        assert (await insist(engine, office.treasurer, **options)).status == "complete"
