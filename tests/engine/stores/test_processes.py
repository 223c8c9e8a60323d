"""Real processes that exit, compete and are killed."""

import contextlib
import os
import random
import time
from collections import Counter

import pytest
import trio

from terzetto import Output, open_engine
from terzetto.protocol.entries import Finished, Started
from tests.engine.stores import office, worker

KILL_TRIALS = int(os.environ.get("TERZETTO_KILL_TRIALS", "3"))
FORMS = office.CLERKS * office.ROUNDS * office.CALLS


def test_a_grandchild_approved_after_its_process_exited_resumes_only_its_call(new_address, effects):
    address, model = new_address(), office.model(effects)
    with worker.started(worker.pause, address, effects) as first:
        assert worker.exit_code(first) == 0
    stamps = ["stamp bottom", "stamp middle", "stamp top"]
    assert effects.lines() == stamps

    async def approve_and_resume():
        async with open_engine(store=office.store_at(address)) as webhook:
            [pending] = (await webhook.load("job")).pending
            assert (pending.path, pending.arguments) == (("manager", "cashier"), {"to": "ada", "amount": 10})
            await webhook.send("job", answers=[pending.approve()])
        async with open_engine(model, store=office.store_at(address)) as engine:
            return await engine.run(office.director, conversation="job", context=effects)

    assert trio.run(approve_and_resume).text == "director is done"
    assert effects.lines() == ["pay ada 10", *stamps]
    assert [request.settings.model for request in model.requests] == ["cashier", "manager", "director"]


def test_eight_processes_answering_and_resuming_at_once_run_each_body_once(new_address, effects):
    address = new_address()

    async def run(*input):
        async with open_engine(office.model(effects), store=office.store_at(address)) as engine:
            return await engine.run(office.treasurer, *input, conversation="job", context=effects)

    assert len(trio.run(run, "Pay them.").pending) == 4
    with contextlib.ExitStack() as stack:
        job = worker.answer_and_resume, address, effects, worker.processes.Barrier(8)
        rivals = [stack.enter_context(worker.started(*job)) for _ in range(8)]
        assert list(map(worker.exit_code, rivals)) == [0] * 8

    assert effects.lines() == [f"pay payee{n} 10" for n in range(4)]
    assert [getattr(item, "text", "") for item in trio.run(run).conversation.items].count("Thanks.") == 1


def wait_for_effects(process, effects, count):
    while process.is_alive() and len(effects.lines()) < count:
        time.sleep(0.002)


def test_a_killed_map_picks_up_without_paying_for_finished_items(new_address, effects):
    address, inputs = new_address(), [f"item{n}" for n in range(12)]
    with worker.started(worker.batch, address, effects, inputs) as process:
        wait_for_effects(process, effects, 5 * office.ROUNDS * office.CALLS)
    finished = {each.id for each in trio.run(office.store_at(address).list) if each.status == "complete"}

    items, requests = trio.run(worker.batch, address, effects, inputs)

    assert [item.result.text for item in items] == ["clerk is done"] * len(inputs)
    paid_for = {request.items[0].text for request in requests}
    assert finished
    assert not paid_for & {item.input for item in items if item.result.conversation.id in finished}
    assert max(Counter(effects.lines()).values()) == 1


def kill_a_fan_out(address, effects, chance):
    """At a random point of the work that is left, wherever the time goes on this machine."""
    done = len(effects.lines())
    target = chance.randint(min(done + 1, FORMS), FORMS)
    with worker.started(worker.fan_out, address, effects) as process:
        wait_for_effects(process, effects, max(target - office.CALLS * office.CLERKS // 2, done + 1))
        time.sleep(chance.uniform(0, 0.02))


def check_fan_out(result, effects, seen):
    assert result.text == "foreman is done"
    lines = effects.lines()
    assert all(line.startswith("stamp ") for line in lines), "a request was invalid"
    assert len(set(lines)) == len(lines), "an effect happened twice"
    clerks = [journal for route, journal in result.conversation.journals.items() if route]
    assert len(clerks) == office.CLERKS
    for journal in clerks:
        started = [entry.key for entry in journal if isinstance(entry, Started)]
        outcomes = [entry for entry in journal if isinstance(entry, Finished)]
        assert sorted(started) == sorted(outcome.key for outcome in outcomes)
        assert len(outcomes) == office.ROUNDS * office.CALLS
        for outcome in outcomes:
            seen[f"calls {outcome.status}"] += 1
            assert outcome.status == "unknown" or outcome.content.replace("stamped", "stamp") in lines
    told = "".join(
        item.content if isinstance(item, Output) else getattr(item, "text", "")
        for item in result.conversation.items
    )
    assert told.count("clerk is done") == office.CLERKS


@pytest.mark.timeout(60 + 20 * KILL_TRIALS)
def test_a_fan_out_killed_at_random_moments_repeats_and_loses_nothing(new_address, tmp_path):
    seen = Counter()
    # On a busy machine a kill can come after the end. Such a trial is checked, but does not count.
    while seen["trials cut short"] < KILL_TRIALS:
        chance, address = random.Random(seen["trials"]), new_address()
        effects, store = office.Effects(tmp_path / f"effects{seen['trials']}"), office.store_at(address)
        logs, statuses = [], []
        for _ in range(chance.randint(1, 2)):
            kill_a_fan_out(address, effects, chance)
            logs.append(trio.run(store.read, "job").records)
            statuses += [summary.status for summary in trio.run(store.list)]

        result = trio.run(worker.fan_out, address, effects, 30)

        log = trio.run(store.read, "job").records
        assert all(log[: len(earlier)] == earlier for earlier in logs), "a journaled record was lost"
        check_fan_out(result, effects, seen)
        seen.update({"trials": 1, "trials cut short": int("running" in statuses)})
        seen.update(f"kills leaving it {status}" for status in statuses)
    print(dict(seen))
