import asyncio
import concurrent.futures
import contextvars
import signal
import threading

import pytest
import trio

import terzetto
from terzetto import Agent, Context, ProviderError, Retracted, UsageError, aio, blocking, tool
from terzetto.events import TaskStarted
from terzetto.stores import MemoryStore
from terzetto.testing import Reply, ScriptedModel, call
from tests.scenes import add, outline, outputs

user = contextvars.ContextVar("user")


@tool(require_approval=True)
def refund(order: str) -> str:
    """Pay an order back."""
    return f"refunded {order}"


def echo(request):
    return f"heard {request.items[-1].text}"


def test_a_run_streams_and_ends_and_leaves_no_thread():
    model = ScriptedModel(call("add", a=1, b=2), "It is 3.")
    with blocking.open_engine(model) as engine, engine.open_run(Agent("m", tools=[add]), "1 + 2?") as run:
        assert list(run.text()) == ["It", " is", " 3."]
        assert run.result().status == "complete"

    assert outputs(run.conversation.items) == ["3"]
    assert "terzetto trio" not in [thread.name for thread in threading.enumerate()]


def test_a_live_run_is_answered_and_steered():
    model = ScriptedModel(call("refund", order="A1"), "Done.")
    agent = Agent("m", tools=[refund])
    with blocking.open_engine(model) as engine, engine.open_run(agent, "Refund", on_pending="wait") as run:
        pending = next(event.pending for event in run.events() if hasattr(event, "pending"))
        assert run.pending == [pending]
        run.steer("Thanks")
        run.answer(pending.approve())

        assert outline(run.result().conversation.items)[2:4] == ["output refunded A1", "user: Thanks"]


def test_a_stored_conversation_is_loaded_answered_and_resumed():
    model, store = ScriptedModel(call("refund", order="A1"), "Done."), MemoryStore()
    agent = Agent("m", tools=[refund])
    with blocking.open_engine(model, store=store) as engine:
        engine.run(agent, "Refund", conversation="c")
        engine.send("c", answers=[pending.approve() for pending in engine.load("c").pending])

        assert engine.spawn(agent, conversation="c").result().text == "Done."
        assert [summary.id for summary in engine.bridge.call(engine.store.list)] == ["c"]


def test_ctrl_c_stops_the_run_before_it_is_raised_and_the_engine_goes_on():
    stopped = []

    @tool
    async def hang() -> str:
        """Never end."""
        try:
            await trio.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await trio.sleep_forever()
        finally:
            stopped.append(True)

    with blocking.open_engine(ScriptedModel(call("hang"), "Again.")) as engine:
        with pytest.raises(KeyboardInterrupt):
            engine.run(Agent("m", tools=[hang]), "go")
        assert stopped
        assert engine.run(Agent("m"), "go").text == "Again."


def test_threads_share_an_engine_and_tools_see_their_contextvars():
    @tool
    def whoami() -> str:
        """Name the user."""
        return user.get()

    def ask(name):
        user.set(name)
        return outputs(engine.run(agent, "go").conversation.items)

    agent = Agent("m", tools=[whoami])
    model = ScriptedModel(otherwise=lambda request: call("whoami") if len(request.items) == 1 else "ok")
    with blocking.open_engine(model) as engine, concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, "abcdefgh")) == [[name] for name in "abcdefgh"]


def test_it_works_under_a_running_loop_as_in_a_notebook():
    async def cell():
        engine = blocking.open_engine(ScriptedModel("Hello."))
        text = engine.run(Agent("m"), "Hi").text
        engine.close()
        with pytest.raises(UsageError, match="closed"):
            engine.run(Agent("m"), "Hi")
        return text

    assert asyncio.run(cell()) == "Hello."


def test_a_batch_gives_every_item():
    with (
        blocking.open_engine(ScriptedModel(otherwise=echo)) as engine,
        engine.map(Agent("m"), ["a", "b"]) as batch,
    ):
        assert sorted(item.result.text for item in batch) == ["heard a", "heard b"]
        assert batch.usage.requests == 2


def test_errors_come_out_plain_with_their_result():
    with blocking.open_engine(ScriptedModel(otherwise=ProviderError("no", status=400))) as engine:
        with pytest.raises(ProviderError) as caught:
            engine.run(Agent("m"), "Hi")
        with pytest.raises(ProviderError), engine.open_run(Agent("m"), "Hi") as run:
            list(run.text())

    assert outline(caught.value.result.conversation.items) == ["user: Hi"]


def test_a_bad_option_leaves_no_thread():
    with pytest.raises(UsageError, match="not a provider"):
        blocking.open_engine("openai")
    assert "terzetto trio" not in [thread.name for thread in threading.enumerate()]


def test_a_reader_is_told_of_retracted_text_and_goes_on():
    blip = ProviderError("blip", failure="transient", retry_after=0.01)
    model = ScriptedModel(Reply("Wrong", delay=0.2, error=blip), "Right")
    with blocking.open_engine(model) as engine, engine.open_run(Agent("m"), "Hi") as run:
        text = run.text()
        assert next(text) == "Wrong"
        run.result()
        with pytest.raises(Retracted):
            next(text)
        assert list(text) == ["Right"]


def test_a_sync_tool_can_use_the_engine_that_runs_it():
    @tool
    def ask(ctx: Context) -> str:
        """Ask another agent."""
        return engine.run(Agent("inner"), "Hi").text

    model = ScriptedModel(call("ask"), "Done.", by_model={"inner": ["Hello."]})
    with blocking.open_engine(model) as engine:
        assert outputs(engine.run(Agent("m", tools=[ask]), "go").conversation.items) == ["Hello."]


@pytest.mark.parametrize("facade", [aio, blocking])
def test_a_facade_has_every_public_member(facade):
    pairs = {terzetto.Engine: facade.Engine, terzetto.Run: facade.Run, terzetto.TaskHandle: facade.Task}
    for original, stand_in in pairs.items():
        assert {name for name in dir(original) if not name.startswith("_")} <= set(dir(stand_in))


def test_a_task_is_read_and_sent_to_and_can_be_read_after_the_engine_has_closed():
    @tool(lifecycle="background", grace=0)
    async def listen(ctx: Context) -> str:
        ctx.log("listening")
        return await ctx.receive()

    with blocking.open_engine(ScriptedModel(call("listen"), otherwise="Done.")) as engine:
        run = engine.spawn(Agent("m", tools=[listen]), "Go")
        with run.backpressure() as events:
            task = run.task(next(it.task_id for it in events if isinstance(it, TaskStarted)))
        assert (task.info.status, run.task("unknown")) == ("working", None)
        assert task.send("hello")
        run.result()
        assert not task.cancel()

    assert (task.entries, task.status()["status"]) == (["listening"], "completed")
    assert "hello" in task.result().values()


def test_a_result_outlasts_its_engine():
    with blocking.open_engine(ScriptedModel(Reply("So far", delay=60))) as engine:
        run = engine.spawn(Agent("m"), "Go")
        next(run.text())

    assert (run.result().status, run.result().conversation.items[-1].text) == ("cancelled", "So far")
