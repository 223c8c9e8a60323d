import asyncio
import concurrent.futures
import contextlib
import contextvars
import signal
import threading

import pytest
import trio

from terzetto.bridge import Bridge, run_on_asyncio
from terzetto.protocol.errors import UsageError

user = contextvars.ContextVar("user", default=None)


@pytest.fixture
def bridge():
    with Bridge() as bridge:
        yield bridge


class Sleeper:
    """Sleeps until cancelled, and takes a moment to clean up."""

    def __init__(self):
        self.started = threading.Event()
        self.cleaned = False

    async def __call__(self):
        try:
            self.started.set()
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(0.02)
            self.cleaned = True


async def whoami():
    await trio.lowlevel.checkpoint()
    return user.get()


async def fail(error):
    raise error


@contextlib.asynccontextmanager
async def with_a_task(sleeper, *, at_exit=None):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(sleeper)
        yield "inside"
        nursery.cancel_scope.cancel()
    if at_exit:
        raise at_exit


def test_calls_see_the_callers_contextvars(bridge):
    async def from_asyncio():
        user.set("bo")
        return await bridge.acall(whoami)

    def from_blocking_code():
        user.set("al")
        return bridge.call(whoami)

    assert contextvars.copy_context().run(from_blocking_code) == "al"
    assert asyncio.run(from_asyncio()) == "bo"
    assert bridge.call(whoami) is None


@pytest.mark.parametrize("error", [ValueError("no"), SystemExit(3)])
def test_an_error_comes_out_as_it_is_and_the_thread_goes_on(bridge, error):
    with pytest.raises(type(error)) as caught:
        bridge.call(fail, error)

    assert caught.value is error
    assert bridge.call(whoami) is None


def test_ctrl_c_cancels_the_call_and_waits_for_it(bridge):
    sleeper = Sleeper()

    async def interrupted():
        await trio.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await sleeper()

    with pytest.raises(KeyboardInterrupt):
        bridge.call(interrupted)
    assert sleeper.cleaned


def test_an_asyncio_caller_cancelled_twice_still_waits_for_the_call(bridge):
    sleeper = Sleeper()

    async def main():
        task = asyncio.create_task(bridge.acall(sleeper))
        await asyncio.to_thread(sleeper.started.wait)
        for _ in range(2):
            task.cancel()
            await asyncio.sleep(0)
        with pytest.raises(asyncio.CancelledError):
            await task
        assert sleeper.cleaned

    asyncio.run(main())


def test_a_block_holds_a_nursery_open(bridge):
    blocking, on_asyncio = Sleeper(), Sleeper()

    async def main():
        async with bridge.aenter(with_a_task(on_asyncio)) as value:
            assert (value, on_asyncio.cleaned) == ("inside", False)

    with bridge.enter(with_a_task(blocking)) as value:
        assert (value, blocking.cleaned) == ("inside", False)
    asyncio.run(main())
    assert blocking.cleaned
    assert on_asyncio.cleaned


def test_the_blocks_own_error_wins_over_that_of_leaving(bridge):
    with pytest.raises(OSError, match="exit"), bridge.enter(with_a_task(Sleeper(), at_exit=OSError("exit"))):
        pass
    with pytest.raises(KeyError), bridge.enter(with_a_task(Sleeper(), at_exit=OSError("exit"))):
        raise KeyError


def test_an_error_on_entering_reaches_the_caller(bridge):
    @contextlib.asynccontextmanager
    async def refuses():
        yield await fail(ValueError("not today"))

    with pytest.raises(ValueError, match="not today"), bridge.enter(refuses()):
        pass


def test_closing_ends_running_calls_and_refuses_new_ones(bridge):
    sleeper = Sleeper()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        running = pool.submit(bridge.call, sleeper)
        sleeper.started.wait()
        bridge.close()

    assert sleeper.cleaned
    with pytest.raises(UsageError, match="closed while"):
        running.result()
    with pytest.raises(UsageError, match="has been closed"):
        bridge.call(whoami)


def test_a_blocking_call_from_the_trio_thread_is_refused(bridge):
    async def reenter():
        bridge.call(whoami)

    with pytest.raises(UsageError, match="would never end"):
        bridge.call(reenter)


def test_trio_cancels_what_it_awaits_on_asyncio_and_waits_for_it(bridge):
    seen = []

    async def on_the_loop():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            seen.append(user.get())

    async def on_trio(loop):
        user.set("cy")
        with trio.move_on_after(0.05) as scope:
            await run_on_asyncio(loop, on_the_loop())
        return scope.cancelled_caught, list(seen)

    async def main():
        return await bridge.acall(on_trio, asyncio.get_running_loop())

    assert asyncio.run(main()) == (True, ["cy"])
