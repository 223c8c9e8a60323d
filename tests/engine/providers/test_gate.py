"""Throttling, quotas and retries, on a virtual clock."""

import gc
import random
from itertools import pairwise

import httpx
import pytest
import trio
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from terzetto import Agent, Budget, ProviderError, Usage, open_engine
from terzetto.events import RunEnded, Throttled
from terzetto.providers import Compatible
from terzetto.providers.gate import Gate
from terzetto.providers.remote import RemoteModel
from tests.engine.providers.simulated import AGENT, Simulated, refusal


async def run_many(engine, count, agent=AGENT):
    """The status or the error of each of `count` runs, started at once."""
    outcomes = []

    async def run(number):
        try:
            outcomes.append((await engine.run(agent, str(number))).status)
        except ProviderError as error:
            outcomes.append(error)

    async with trio.open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(run, number)
    return outcomes


async def waits_of(run):
    return [(event.reason, event.seconds) async for event in run.events() if type(event) is Throttled]


def most_in_a_minute(server):
    return max(
        sum(start <= time <= start + 60 for time, _ in server.admitted) for start, _ in server.admitted
    )


@pytest.mark.parametrize(("retry_after", "halves"), [(1, False), (1, True), (None, True)])
async def test_two_thousand_subagents_keep_a_server_for_twenty_full(autojump_clock, retry_after, halves):
    def halve_midway(body):
        if halves and len(server.admitted) >= 1000:
            server.capacity = 10

    server = Simulated(capacity=20, seconds=0.2, spread=0.5, retry_after=retry_after, refuse=halve_midway)
    # The default on the engine's own pool.
    async with open_engine(server.provider(max_concurrency=1000)) as engine:
        result = await engine.run(server.parent_of(2000), "go")
    assert (result.status, len(server.admitted)) == ("complete", 2000)
    assert trio.current_time() < 1.3 * server.ideal
    assert sum(time > 0.01 for time in server.refused) < 0.05 * 2000
    assert result.usage.requests == 2002 + len(server.refused)
    assert result.usage.unknown_requests == 0


async def test_twenty_children_share_one_cooldown_and_keep_what_they_finished(autojump_clock):
    server = Simulated(capacity=2, retry_after=5)
    async with open_engine(server.provider()) as engine, engine.open_run(server.parent_of(20), "go") as run:
        events = [event async for event in run.events()]
    assert [event.status for event in events if type(event) is RunEnded] == ["complete"] * 21
    assert (len(server.admitted), len(server.refused)) == (20, 18)
    assert 5 < server.admitted[2][0] < 5.6
    assert sum(type(event) is Throttled and event.reason == "cooldown" for event in events) == 18


@pytest.mark.parametrize("overload", [(529, 3), (503, 3), (500, 3, "The model is overloaded")])
async def test_overload_pauses_runs_that_were_not_refused(autojump_clock, overload):
    server = Simulated(refuse=lambda body: not server.refused and refusal(*overload))
    async with open_engine(server.provider()) as engine:
        await engine.spawn(AGENT, "refused")
        await trio.sleep(1)
        async with engine.open_run(AGENT, "bystander") as run:
            [(reason, seconds)] = await waits_of(run)
    assert reason == "cooldown"
    assert 2 <= seconds <= 2.31


async def test_the_gate_widens_when_the_server_has_room_again(autojump_clock):
    server = Simulated(capacity=2)
    async with open_engine(server.provider()) as engine:
        await run_many(engine, 20)
        server.capacity = 1000
        await run_many(engine, 500)
    assert server.peak == 100


async def test_refusals_that_have_nothing_to_do_with_load_do_not_strangle_it(autojump_clock):
    chance = random.Random(0)
    server = Simulated(seconds=2, spread=0.5, refuse=lambda body: chance.random() < 0.1 and refusal())
    async with open_engine(server.provider(max_concurrency=20)) as engine:
        assert await run_many(engine, 600) == ["complete"] * 600
    assert trio.current_time() < 2 * (600 * 2 / 20)


@pytest.mark.parametrize("retry_after", [None, 1])
async def test_a_crowd_outlasts_a_quota_that_it_was_not_told_of(autojump_clock, retry_after):
    def over_quota(body):
        minute = trio.current_time() // 60
        return sum(time // 60 == minute for time, _ in server.admitted) >= 30 and refusal(429, retry_after)

    server = Simulated(refuse=over_quota)
    async with open_engine(server.provider()) as engine:
        assert await run_many(engine, 100) == ["complete"] * 100


async def test_throttling_uses_no_retries_while_others_get_through(autojump_clock):
    def pick_on_one(body):
        return body["messages"][0]["content"] == "unlucky" and len(server.refused) < 5 and refusal()

    server = Simulated(refuse=pick_on_one)
    async with open_engine(server.provider(max_retries=1, max_concurrency=1)) as engine:
        await engine.spawn(server.parent_of(20), "go")
        await trio.sleep(0.5)
        result = await engine.run(AGENT, "unlucky")
    assert (result.status, result.usage.requests) == ("complete", 6)


async def test_a_request_that_is_always_refused_ends_while_others_are_served(autojump_clock):
    server = Simulated(refuse=lambda body: body["messages"][0]["content"] == "too large" and refusal())
    async with open_engine(server.provider(max_concurrency=1)) as engine:
        others = await engine.spawn(server.parent_of(100), "go")
        await trio.sleep(0.5)
        with pytest.raises(ProviderError, match="429"):
            await engine.run(AGENT, "too large")
        assert not others.done
    assert len(server.refused) == 21


@pytest.mark.parametrize(("max_retries", "retry_after"), [(0, None), (1, 0), (4, None), (4, 2)])
async def test_a_lone_request_is_tried_as_often_as_it_may_be(autojump_clock, max_retries, retry_after):
    server = Simulated(capacity=0, retry_after=retry_after)
    async with open_engine(server.provider(max_retries=max_retries)) as engine:
        with pytest.raises(ProviderError, match="HTTP 429: slow down"):
            await engine.run(AGENT, "hi")
    assert len(server.refused) == max_retries + 1
    assert all(later - earlier >= (retry_after or 0) for earlier, later in pairwise(server.refused))


async def test_an_outage_ends_everyone_soon_and_leaves_the_gate_usable(autojump_clock):
    server = Simulated(capacity=0)
    async with open_engine(server.provider()) as engine:
        errors = await run_many(engine, 300)
        assert {error.status for error in errors} == {429}
        assert len(set(map(id, errors))) == 300
        assert trio.current_time() < 100
        assert len(server.refused) == 100 + 4
        server.capacity = 50
        assert await run_many(engine, 10) == ["complete"] * 10


async def test_an_outage_of_one_model_leads_to_its_fallback_and_spares_other_models(autojump_clock):
    server = Simulated(refuse=lambda body: body["model"] == "down" and refusal())
    async with open_engine(server.provider()) as engine, trio.open_nursery() as nursery:

        async def arrive_late():
            await trio.sleep(40)
            assert await run_many(engine, 5) == ["complete"] * 5

        nursery.start_soon(arrive_late)
        assert await run_many(engine, 5, Agent("down", fallback="small")) == ["complete"] * 5


async def test_a_wait_of_hours_is_reported_at_once(autojump_clock):
    server = Simulated(capacity=0, retry_after=7200)
    async with open_engine(server.provider(max_concurrency=1)) as engine:
        assert [error.retry_after for error in await run_many(engine, 3)] == [7200] * 3
    assert len(server.refused) == 1
    assert trio.current_time() < 1


async def test_transient_failures_back_off_with_jitter(autojump_clock):
    server = Simulated(refuse=lambda body: refusal(500))
    async with open_engine(server.provider()) as engine:
        assert {error.status for error in await run_many(engine, 10)} == {500}
    assert len(server.refused) == 10 * 5
    assert len(set(server.refused)) == 1 + 10 * 4
    assert 3.75 < trio.current_time() < 7.6


async def test_refused_attempts_count_against_a_budget(autojump_clock):
    server = Simulated(capacity=0)
    async with open_engine(server.provider()) as engine:
        result = await engine.run(AGENT, "hi", budget=Budget(requests=2))
    assert (result.status, len(server.refused)) == ("stopped", 2)


async def test_a_small_tree_does_not_wait_behind_a_wide_one(autojump_clock):
    server = Simulated()
    async with open_engine(server.provider(max_concurrency=2)) as engine:
        await engine.spawn(server.parent_of(200), "go")
        await trio.sleep(0.5)
        async with engine.open_run(AGENT, "small") as run:
            assert await waits_of(run) == [("concurrency", None)]
        assert trio.current_time() < 2.1
    assert server.peak == 2


@pytest.mark.parametrize(("tokens_each", "per_minute"), [(100, 2), (600, 1), (5000, 1)])
async def test_no_minute_exceeds_either_quota(autojump_clock, tokens_each, per_minute):
    server = Simulated(usage=Usage(10, tokens_each - 10))
    async with open_engine(server.provider(requests_per_minute=2, tokens_per_minute=1000)) as engine:
        for number in range(5):
            last = await engine.spawn(AGENT, str(number))
            await trio.sleep(0.01)
        assert [reason for reason, _ in await waits_of(last)] == ["quota"]
    assert [prompt for _, prompt in server.admitted] == list("01234")
    assert most_in_a_minute(server) == per_minute
    assert trio.current_time() < 61 * (4 // per_minute) + 2


async def test_a_cancelled_wait_costs_nothing_and_gives_up_its_place(autojump_clock):
    server = Simulated()
    async with open_engine(server.provider(requests_per_minute=1)) as engine:
        await engine.run(AGENT, "first")
        cancelled = await engine.spawn(AGENT, "cancelled")
        await trio.sleep(1)
        last = await engine.spawn(AGENT, "last")
        await trio.sleep(1)
        cancelled.cancel()
        result = await cancelled.result()
        assert (result.status, result.usage.requests) == ("cancelled", 0)
        await last.result()
    assert [(round(time), prompt) for time, prompt in server.admitted] == [(0, "first"), (60, "last")]


async def test_one_key_has_one_gate_whatever_its_other_settings(autojump_clock):
    server = Simulated()
    async with open_engine() as engine:
        for key, title in [("a", "one"), ("b", "one"), ("a", "two")]:
            provider = server.provider(api_key=key, requests_per_minute=1, headers={"x-title": title})
            await engine.run(AGENT, "hi", provider=provider)
    assert [round(time) for time, _ in server.admitted] == [0, 1, 60]


async def test_tenants_that_have_left_are_forgotten(autojump_clock):
    server = Simulated(seconds=5)
    async with open_engine() as engine:
        for tenant in range(1200):
            provider = server.provider(api_key=f"key-{tenant}", requests_per_minute=9)
            await engine.run(AGENT, "hi", provider=provider)
        gc.collect()
        alive = [type(each) for each in gc.get_objects()]
    assert alive.count(Gate) < 400
    assert max(alive.count(RemoteModel), alive.count(Compatible)) < 1100


@given(
    runs=st.lists(st.tuples(st.floats(0, 5), st.floats(0, 100)), min_size=1, max_size=8),
    faults=st.lists(st.sampled_from([None, (429, None), (429, 2), (529, None), (500, None), (400, None)])),
    concurrency=st.integers(1, 3),
    per_minute=st.none() | st.integers(1, 5),
    tokens=st.none() | st.integers(1, 50),
)
def test_limits_hold_and_nothing_is_stuck_under_any_faults_and_cancellations(
    runs, faults, concurrency, per_minute, tokens
):
    async def run(engine, start, patience):
        await trio.sleep(start)
        with trio.move_on_after(patience):
            await run_many(engine, 1)

    async def main():
        replies = (fault and refusal(*fault) for fault in faults)
        server = Simulated(refuse=lambda body: next(replies, None))
        limits = {"max_concurrency": concurrency, "requests_per_minute": per_minute}
        async with open_engine(server.provider(tokens_per_minute=tokens, **limits)) as engine:
            async with trio.open_nursery() as nursery:
                for start, patience in runs:
                    nursery.start_soon(run, engine, start, patience)
            replies.close()
            with trio.fail_after(600):
                assert await run_many(engine, 4) == ["complete"] * 4
        assert server.peak <= concurrency
        assert most_in_a_minute(server) <= (per_minute or 99)

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


async def test_a_mock_transport_that_goes_silent_times_out(autojump_clock):
    async def never(request):
        await trio.sleep_forever()

    client = httpx.AsyncClient(transport=httpx.MockTransport(never))
    async with open_engine(Compatible("http://127.0.0.1", client=client, max_retries=0)) as engine:
        with pytest.raises(ProviderError, match="silent for 300 s"):
            await engine.run(AGENT, "hi")
