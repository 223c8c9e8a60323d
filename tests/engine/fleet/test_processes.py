"""Workers as processes of their own, which are killed, frozen and restarted."""

import signal
from collections import Counter

import pytest
import trio

from terzetto import Budget, Usage
from tests.engine.fleet.depot import ENDLESS, boss, delegate, plan, step
from tests.scenes import outputs

pytestmark = pytest.mark.timeout(300)


def holders(site):
    """The process that each held call began in."""
    return {line.split()[1]: int(line.split()[2]) for line in site.effects.lines() if line.startswith("hold")}


async def test_200_subagents_outlive_a_killed_worker_and_a_frozen_one(site):
    site.lease, names = 4, [f"{n:03}" for n in range(200)]
    killed, frozen, healthy = await site.start_workers(3, "--runs", "15")
    children = [delegate("packer", [step("hold", text=it)], [step("note", text=it)]) for it in names]

    async with site.engine() as engine:
        run = await engine.spawn(boss, plan(children), labels=site.labels)
        await site.until(lambda: len(holders(site)) >= 45)
        stranded = holders(site)
        killed.kill()
        frozen.send_signal(signal.SIGSTOP)
        site.open_door()
        # Once thawed, its calls return, and the runs that it believes it has would go on to `note`.
        await site.until(lambda: set(stranded) <= set(site.done("note")))
        frozen.send_signal(signal.SIGCONT)
        result = await run.result()
        for worker in (frozen, healthy):
            worker.terminate()
        assert [await frozen.wait(), await healthy.wait()] == [0, 0]
        stored = [await engine.load(child.id) for child in await engine.store.list(parent=run.id)]

    assert Counter(stranded.values()) == {killed.pid: 15, frozen.pid: 15, healthy.pid: 15}
    assert site.done("hold") == site.done("note") == names
    answers = outputs(result.conversation.items)
    assert [answer.rpartition("noted ")[2] for answer in answers] == names
    unknown = {name for name, answer in zip(names, answers, strict=True) if "outcome_unknown" in answer}
    assert unknown == {name for name, pid in stranded.items() if pid != healthy.pid}
    own = Usage(20, 10, cost=0.03, requests=2, tool_calls=200)
    assert result.usage == sum([child.usage for child in stored], own)
    assert (result.usage.requests, result.usage.tool_calls) == (602, 600)


async def test_cancelling_the_parent_stops_every_remote_child(site):
    await site.start_workers(2, "--heartbeat", "0.2")

    def tree(prefix):
        children = [
            delegate("packer", [step("hold", text=f"{prefix}{n}")], [step("note", text="late")])
            for n in range(5)
        ]
        return plan([*children[:3], delegate("loader", children[3:])])

    async with site.engine() as engine:
        here = await engine.spawn(boss, tree("a"), labels=site.labels)
        there = await engine.fleet.submit(boss, tree("b"), labels=site.labels)
        await site.until(lambda: len(site.done("hold")) == 10)

        here.cancel()
        result = await here.result()
        assert site.done("cut") == [f"a{n}" for n in range(5)]
        await site.run_command("cancel", there)
        assert site.done("cut") == site.done("hold")

        for each in (result, await engine.fleet.result(there)):
            assert (each.status, each.usage.requests) == ("cancelled", 7)
        assert Counter((it.status, it.is_live) for it in await engine.store.list()) == {
            ("cancelled", False): 14
        }
    assert site.done("note") == []


async def test_an_approval_in_a_remote_child_is_answered_after_all_workers_have_restarted(site, monkeypatch):
    monkeypatch.setenv("TERZETTO_SECRET", secret := "sixteen bytes or more")
    workers = await site.start_workers(3)
    child = delegate("packer", [step("note", text="before")], [step("pay", to="ada")])

    async with site.engine(secret=secret) as engine:
        paused = await engine.fleet.run(boss, plan([child]), labels=site.labels, budget=Budget(requests=5))
        [pending], id = paused.pending, paused.conversation.id
        assert (paused.status, pending.path, pending.tool) == ("paused", ("packer",), "pay")
        assert not any(summary.is_live for summary in await engine.store.list())

        for worker in workers:
            worker.terminate()
        assert [await worker.wait() for worker in workers] == [0, 0, 0]
        await site.start_workers(3)
        await site.run_command("approve", id)
        result = await engine.fleet.result(id)

    assert (result.status, result.text, result.usage.requests) == ("complete", "noted before | paid ada", 5)
    assert site.effects.lines() == ["note before", "pay ada 10"]


async def test_a_budget_stays_exact_when_the_parent_is_killed_with_loans_outstanding(site):
    site.lease = 3
    [first] = await site.start_workers(1)
    children = [delegate("packer", [step("hold", text=f"{n}")], ENDLESS) for n in range(4)]

    async with site.engine() as engine:
        id = await engine.fleet.submit(boss, plan(children), labels=site.labels, budget=Budget(requests=40))
        await site.until(lambda: len(site.done("hold")) == 4)
        first.kill()
        await first.wait()
        site.open_door()
        async with site.worker():
            with trio.fail_after(90):
                result = await engine.fleet.result(id)

    assert (result.status, result.reason, result.usage.requests) == ("stopped", "budget_requests", 40)
    assert site.done("hold") == ["0", "1", "2", "3"]


async def test_a_models_text_cannot_act_on_a_workers_terminal(site):
    await site.start_workers(1)
    async with site.engine() as engine:
        await engine.fleet.run(boss, plan([step("fumble", text="\x1b[2J")]), labels=site.labels)

    log = (site.folder / "worker0.log").read_text()
    assert "LookupError: \\x1b[2J" in log
    assert "\x1b" not in log
