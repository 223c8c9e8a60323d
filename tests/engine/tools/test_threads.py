"""The clock moves only when a test moves it, and threads only when a test lets them."""

import contextvars
import threading
import time

import pytest
import trio
import trio.testing

from terzetto import Agent, Context, RunOver, events, open_engine, tool
from terzetto.testing import ScriptedModel, call
from tests.playing import events_of, outputs, play, playing, told


class Turnstile:
    def __init__(self):
        self._arrivals = trio.Semaphore(0)
        self._token = trio.lowlevel.current_trio_token()
        self.open = threading.Event()
        self.count = 0

    def wait(self):
        self.count += 1
        self._token.run_sync_soon(self._arrivals.release)
        assert self.open.wait(30)

    async def arrival(self):
        await self._arrivals.acquire()


async def test_a_sync_body_has_a_thread_the_callers_variables_and_a_working_ctx():
    request = contextvars.ContextVar("request")

    @tool
    def work(ctx: Context):
        ctx.set_shared(seen=request.get())
        ctx.log("half way")
        return [ctx.shared, len(ctx.items), threading.current_thread() is threading.main_thread()]

    request.set(7)
    async with playing([work], call("work")) as run:
        assert [event.value for event in await events_of(run, events.CallProgress)] == ["half way"]
    assert told(run) == [[{"seen": 7}, 1, False]]


@pytest.mark.parametrize("timeout", [None, 60])
async def test_cancellation_waits_for_a_thread_and_keeps_its_result(mock_clock, timeout):
    turnstile = Turnstile()

    @tool(timeout=timeout)
    def charge() -> str:
        turnstile.wait()
        return "charged"

    async with playing([charge], call("charge")) as run:
        await turnstile.arrival()
        run.cancel()
        await trio.testing.wait_all_tasks_blocked()
        assert not run.done
        turnstile.open.set()
        result = await run.result()
    assert (result.status, outputs(result)) == ("cancelled", ["charged"])


@pytest.mark.parametrize("timeout", [None, 60])
async def test_a_thread_can_notice_cancellation(mock_clock, timeout):
    turnstile = Turnstile()

    @tool(timeout=timeout)
    def crunch() -> str:
        turnstile.wait()
        trio.from_thread.check_cancelled()
        return "finished"

    async with playing([crunch], call("crunch")) as run:
        await turnstile.arrival()
        run.cancel()
        turnstile.open.set()
        assert "interrupted" in told(await run.result())[0]["error"]


async def test_a_thread_past_its_timeout_loses_its_ctx_and_keeps_its_slot(mock_clock):
    turnstile, errors = Turnstile(), []

    @tool(timeout=5, max_concurrency=1)
    def slow(ctx: Context) -> str:
        turnstile.wait()
        try:
            ctx.set_shared(touched=True)
        except RunOver as error:
            errors.append(error)
        return "finished"

    async with playing([slow], call("slow"), call("slow")) as run:
        await turnstile.arrival()
        mock_clock.jump(5)
        await trio.testing.wait_all_tasks_blocked()
        assert "outcome is unknown" in told(run)[0]["error"]
        assert turnstile.count == 1
        turnstile.open.set()
        assert outputs(await run.result())[1] == "finished"
    assert len(errors) == 1


@pytest.mark.parametrize("lifecycle", ["sync", "background"])
async def test_a_run_does_not_wait_for_a_thread_past_its_timeout(mock_clock, lifecycle):
    turnstile = Turnstile()

    @tool(timeout=5, lifecycle=lifecycle)
    def stuck() -> None:
        turnstile.wait()

    async with playing([stuck], call("stuck")) as run:
        await turnstile.arrival()
        mock_clock.jump(5)
        assert (await run.result()).status == "complete"
    turnstile.open.set()
    await trio.testing.wait_all_threads_completed()


async def test_threads_are_limited_and_a_call_cancelled_in_line_never_starts(mock_clock):
    turnstile = Turnstile()
    block = tool(lambda: turnstile.wait(), name="block", timeout=60)
    async with (
        open_engine(ScriptedModel([call("block")] * 3), threads=1) as engine,
        engine.open_run(Agent("m", tools=[block]), "go") as run,
    ):
        await turnstile.arrival()
        assert trio.to_thread.current_default_thread_limiter().borrowed_tokens == 0
        run.cancel()
        turnstile.open.set()
        await run.result()
    assert turnstile.count == 1


@pytest.mark.parametrize("timeout", [None, 60])
async def test_a_child_started_from_a_thread_is_cancelled_with_the_run(mock_clock, timeout):
    started, stopped = trio.Event(), []

    @tool
    async def idle() -> None:
        started.set()
        try:
            await trio.sleep_forever()
        finally:
            stopped.append(True)

    @tool(timeout=timeout)
    def delegate(ctx: Context) -> str:
        return trio.from_thread.run(ctx.run, Agent("m", tools=[idle]), "go").text

    async with playing([delegate], call("delegate"), call("idle")):
        await started.wait()
    assert stopped == [True]


async def test_what_a_thread_raises_fails_only_its_call():
    @tool
    def first() -> int:
        return next(iter(()))

    assert "failed with" in told(await play([first], call("first")))[0]["error"]


@pytest.mark.parametrize("timeout", [None, 60])
async def test_a_thread_that_waits_for_a_child_lends_its_slot(timeout):
    busy, most = set(), []

    def work():
        busy.add(threading.get_ident())
        time.sleep(0.002)
        most.append(len(busy))
        busy.remove(threading.get_ident())

    def delegating_to(child):
        @tool(name="next", timeout=timeout)
        def delegate(ctx: Context, side: str) -> str:
            text = trio.from_thread.run(ctx.run, child, side).text if child else "leaf"
            work()
            return text

        return Agent("m", tools=[delegate])

    def reply(request):
        return [call("next", side=side) for side in "ab"] if len(request.items) == 1 else "done"

    async with open_engine(ScriptedModel(otherwise=reply), threads=1) as engine:
        with trio.fail_after(10):
            result = await engine.run(delegating_to(delegating_to(delegating_to(None))), "go")
    assert (outputs(result), most) == (["done"] * 2, [1] * 14)
