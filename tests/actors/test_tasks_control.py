"""Looking after tasks: the model's `task` tool, and the same controls from code."""

from collections.abc import AsyncIterator

import attrs
import pytest
import trio

from terzetto import Context, Limits, Refused, TaskHandle, TaskPolicy, ToolError, tool
from terzetto.testing import Reply, call
from tests.playing import about_task, late, outputs, play, playing, told
from tests.scenes import add


async def _crawl(entries: list, linger: float = 10) -> AsyncIterator[object]:
    for entry in entries:
        yield entry
        await trio.sleep(1)
    await trio.sleep(linger)
    yield "crawled"


crawl = tool(_crawl, name="crawl", lifecycle="background", grace=0)


@tool(lifecycle="background", grace=0)
async def listen(ctx: Context, delay: float = 0) -> list:
    await trio.sleep(delay)
    heard = []
    async for message in ctx.messages():
        if message == "stop":
            break
        heard.append(message)
    return heard


async def view(entries, *, after=3.5, policy=None, using=crawl, **asked):
    steps = call("crawl", entries=entries), about_task(after=after, **asked)
    return told(await play([using], *steps, agent={"tasks": policy or TaskPolicy()}))[1]


async def test_the_task_tool_comes_last_never_varies_and_is_absent_without_tasks(autojump_clock):
    offered = []
    for tools in ([crawl, add], [listen], [add]):
        await play(tools, lambda request: offered.append(request.settings.tools) or "ok")
    assert [[each.name for each in tools] for tools in offered] == [
        ["crawl", "add", "task"],
        ["listen", "task"],
        ["add"],
    ]
    task = offered[0][-1]
    assert (task, task.strict) == (offered[1][-1], None)
    assert all(each["description"] for each in task.parameters["properties"].values())


async def test_the_status_view(autojump_clock):
    status = await view(["a", {"page": 2}])
    assert status.pop("task_id").startswith("task_")
    assert status.pop("started_at") > 0
    assert status == {
        "tool": "crawl",
        "mode": "background",
        "status": "working",
        "elapsed": pytest.approx(3.5, abs=0.2),
        "log_count": 2,
        "last_log": {"page": 2},
    }


async def test_elapsed_time_stops_at_settlement(autojump_clock):
    status = await view([], after=100)
    assert (status["status"], status["elapsed"]) == ("completed", pytest.approx(10, abs=0.2))


async def test_the_logs_view_has_the_tail_oldest_first(autojump_clock):
    logs = (await view(["a", "b", {"page": 3}], view="logs", tail=2))["logs"]
    assert [(each["seq"], each["kind"], each["data"]) for each in logs] == [
        (2, "text", "b"),
        (3, "event", {"page": 3}),
    ]


@pytest.mark.parametrize(
    ("policy", "entries", "kept"),
    [
        (TaskPolicy(log_entries=2), ["a", "b", "c"], ["b", "c"]),
        (TaskPolicy(log_chars=5), ["aa", "bb", "cc"], ["bb", "cc"]),
        (TaskPolicy(log_chars=5), ["a", "b" * 9], ["b" * 9]),
        (TaskPolicy(entry_chars=20), ["a" * 30], ["a" * 14 + " [cut]"]),
        (TaskPolicy(entry_chars=20), [["a" * 30]], [{"truncated": True, "preview": '["' + "a" * 12}]),
        (TaskPolicy(transcript_chars=100), ["a" * 60, "b" * 60], ["b" * 60]),
        (TaskPolicy(transcript_chars=100), ["a" * 200], ["a" * 94 + " [cut]"]),
    ],
)
async def test_logs_are_bounded_and_the_newest_entry_stays(autojump_clock, policy, entries, kept):
    shown = await view(entries, policy=policy, view="logs")
    assert ([each["data"] for each in shown["logs"]], shown["log_count"]) == (kept, len(entries))
    assert ("note" in shown) == (entries[0] == "a" * 60)


async def test_the_transcript_view_keeps_the_end_within_its_limit(autojump_clock):
    lines = (await view(["a", {"page": 2}], view="transcript"))["transcript"].splitlines()
    assert [line[:3] + line[6:] for line in lines] == ["[+0] a", '[+1] {"page":2}']
    text = (await view(["a" * 99, "end"], policy=TaskPolicy(transcript_chars=100), view="transcript"))[
        "transcript"
    ]
    assert len(text) <= 100
    assert "characters left out" in text
    assert text.endswith("end")


async def test_a_log_shows_values_as_results_are_shown_and_ends_with_the_failure(autojump_clock):
    @attrs.define
    class Step:
        done: set[str]
        _token: str = "secret"

    @tool(lifecycle="background", grace=0)
    async def build(ctx: Context):
        ctx.log(Step({"b", "a"}))
        ctx.log(print)
        await trio.sleep(1)
        raise ToolError("No disk.")

    step, opaque, failure = told(await play([build], call("build"), about_task(after=2, view="logs")))[1][
        "logs"
    ]
    assert (step["data"], opaque["data"]) == ({"done": ["a", "b"]}, "<builtin_function_or_method>")
    assert (failure["kind"], "No disk." in failure["data"]) == ("system", True)


async def test_asking_for_the_result_checks_until_there_is_one_and_it_is_still_delivered(autojump_clock):
    steps = call("crawl", entries=[]), about_task(action="result"), about_task(after=20, action="result")
    result = await play([crawl], *steps)
    placeholder, early, settled = told(result)
    assert early["status"] == "working"
    assert settled == {"task_id": placeholder["task_id"], "status": "completed", "result": "crawled"}
    assert len(late(result)) == 1


async def test_the_model_can_wait_past_any_tool_timeout_and_limit(autojump_clock):
    steps = [call("crawl", entries=[], linger=n) for n in (10, 20)], about_task(action="wait", seconds=4)
    steps += about_task(action="wait"), [call("task", action="wait"), call("add", a=1, b=1)]
    patient = tool(_crawl, name="crawl", lifecycle="background", timeout=0)
    result = await play([patient, add], *steps, agent={"limits": Limits(tool_timeout=1, concurrency=1)})
    _, _, impatient, one, everything, _ = told(result)
    assert (impatient["status"], one["status"], everything) == ("working", "completed", {"still_working": 0})
    assert (trio.current_time(), len(late(result))) == (20, 2)


@pytest.mark.parametrize(
    ("asked", "error"),
    [
        ({"task_id": "task_9.9"}, "unknown_task"),
        ({"task_id": ""}, "unknown_task"),
        ({"tail": 0}, "Invalid arguments for task"),
        ({"action": "explode"}, "Invalid arguments for task"),
        ({"action": "steer"}, "give a message"),
        ({"action": "steer", "message": "faster", "after": 20}, "not_steerable"),
        ({"action": "cancel", "after": 20}, "not_cancellable"),
    ],
)
async def test_what_the_task_tool_cannot_do_it_explains(autojump_clock, asked, error):
    assert error in (await view([], **asked))["error"]


async def test_the_model_can_steer_and_cancel(autojump_clock):
    steps = [call("listen"), call("listen")], about_task(action="steer", message="north")
    steps += about_task(action="steer", message="stop"), about_task(1, action="cancel", reason="Not needed.")
    result = await play([listen], *steps)
    first, second, steered, _, cancelled = told(result)
    assert steered == {"task_id": first["task_id"], "steered": True}
    assert cancelled == {"task_id": second["task_id"], "status": "cancelled"}
    assert [each.get("result") or each["error"] for each in late(result)] == [["north"], "Not needed."]


@attrs.frozen
class Since:
    page: int = 0


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"page": "1"}, {"new": ["b"], "status": "working"}),
        ({"page": "x"}, {"error": 'Invalid arguments for task: page: expected an integer, got "x"'}),
        ({"page": -1}, {"error": "task failed with IndexError."}),
        ({}, {"log_count": 2}),
    ],
)
async def test_a_tools_own_check_stands_in_for_the_views_unless_it_says_nothing(
    autojump_clock, params, expected
):
    def check(task: TaskHandle, params: Since):
        if params.page < 0:
            raise IndexError
        return {"new": task.entries[params.page :], "status": task.info.status} if params.page else None

    checked = tool(_crawl, name="crawl", lifecycle="background", check=check)
    assert (await view(["a", "b"], using=checked, params=params)).items() >= expected.items()


async def test_code_can_list_steer_and_cancel_tasks(autojump_clock):
    async with playing([listen], [call("listen", delay=5), call("listen")]) as run:
        await run.reply()
        first, second = run.tasks()
        assert (first.tool, first.mode, first.status, first.path) == ("listen", "background", "working", ())
        for message in (Since(1), "again", "again", "stop"):
            assert await run.send_to_task(first.id, message)
        assert await run.cancel_task(second.id, "Enough.")
        assert not await run.cancel_task(second.id, "Twice.")
        assert not await run.send_to_task(second.id, "hello")
        assert not await run.send_to_task("task_9.9", "hello")
        cancelled, heard = late(await run.result())
        assert not await run.cancel_task(first.id)
    assert (cancelled["error"], heard["result"]) == ("Enough.", [{"page": 1}, "again", "again"])


async def test_a_handler_gets_earlier_messages_first_and_a_new_one_replaces_it(autojump_clock):
    @tool(lifecycle="background", grace=0)
    async def work(ctx: Context):
        first, second = [], []
        await trio.sleep(1.5)
        ctx.on_message(lambda message: first.append(message) or 1 / message)
        await trio.sleep(1)
        ctx.on_message(second.append)
        await trio.sleep(5)
        return first, second

    async with playing([work], call("work")) as run:
        await run.reply()
        for number in range(4):
            await run.send_to_task(run.tasks()[0].id, number)
            await trio.sleep(1)
        assert late(await run.result())[0]["result"] == [[0, 1, 2], [3]]


async def test_a_body_cannot_change_a_message_in_the_journal(autojump_clock):
    @tool(lifecycle="background", grace=0)
    async def work(ctx: Context):
        (await ctx.receive()).clear()

    async with playing([work], call("work")) as run:
        await run.reply()
        await run.send_to_task(run.tasks()[0].id, ["precious"])
        assert "precious" in (await run.result()).conversation.to_json()


async def test_a_task_that_cannot_read_a_message_refuses_it(autojump_clock):
    steps = call("crawl", entries=[]), about_task(action="steer", message="faster")
    async with playing([crawl], *steps) as run:
        await run.reply()
        with pytest.raises(Refused, match="takes no Context"):
            await run.send_to_task(run.tasks()[0].id, "faster")
        assert told(await run.result())[1]["error"] == "not_steerable"


async def test_a_result_says_how_many_messages_were_left_unread(autojump_clock):
    async with playing([listen], call("listen", delay=5)) as run:
        await run.reply()
        for message in ("north", "stop", "south", "west"):
            await run.send_to_task(run.tasks()[0].id, message)
        (ended,) = late(await run.result())
    assert (ended["result"], ended["unread_messages"]) == (["north"], 2)


async def test_an_inbox_that_nobody_reads_fills_up_and_says_so(autojump_clock):
    async with playing([listen], call("listen", delay=10)) as run:
        await run.reply()
        (task,) = run.tasks()
        for number in range(1000):
            await run.send_to_task(task.id, number)
        with pytest.raises(Refused, match="unread"):
            await run.send_to_task(task.id, "one more")


async def test_a_task_cancelled_in_the_queue_never_starts(autojump_clock):
    steps = [call("crawl", entries=[]), call("crawl", entries=["started"])], about_task(1, action="cancel")
    async with playing([crawl], *steps, agent={"limits": Limits(background=1)}) as run:
        assert [each["status"] for each in late(await run.result())] == ["cancelled", "completed"]
        assert run.task(run.tasks()[1].id).entries == []


async def test_steering_an_idle_parent_starts_a_turn_while_its_tasks_go_on(autojump_clock):
    steps = call("crawl", entries=[]), "started", Reply("still going")
    async with playing([crawl], *steps) as run:
        await run.reply()
        await run.steer("How is it going?")
        await trio.sleep(1)
        assert run.conversation.items[-1].text == "still going"
        assert len(outputs(await run.result())) == len(late(run)) == 1
