from collections.abc import AsyncIterator, Iterator

import attrs
import pytest
import trio

from terzetto import Conversation, File, Image, Limits, Text, ToolError, events, tool
from terzetto.protocol import notices
from terzetto.testing import call
from tests.playing import events_of, outputs, play, playing, told

PICTURE = Image.from_bytes(b"png", "image/png")


@attrs.frozen
class Report:
    rows: int


@tool
async def echo(text: str = "nothing") -> str:
    return text


@pytest.mark.parametrize("arguments", ["", " \n", "{}"])
async def test_blank_arguments_are_no_arguments(arguments):
    assert outputs(await play([echo], call("echo", arguments))) == ["nothing"]


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (
            call("echo", '{"text": '),
            'arguments for echo are not valid JSON (Input data was truncated): {"text": ',
        ),
        (call("echo", "[1]"), "are not a JSON object"),
        (call("echo", text=None), "Invalid arguments for echo: text: expected a string, got null"),
        (call("shout"), "no tool named 'shout'. Available tools: echo."),
    ],
)
async def test_a_bad_call_is_explained_and_its_sibling_runs(made, message):
    result = await play([echo], [made, call("echo", text='"fine"')])
    error, sibling = told(result)
    assert message in error["error"]
    assert (sibling, result.text) == ("fine", "done")


async def test_conversions_are_applied_once_however_many_guards_look():
    @attrs.frozen
    class Price:
        cents: int = attrs.field(converter=lambda euros: euros * 100)

    seen = []

    @tool(
        validate=lambda price: seen.append(price.cents),
        require_approval=lambda price: seen.append(price.cents),
    )
    async def charge(price: Price) -> int:
        return price.cents

    assert told(await play([charge], call("charge", price={"cents": 2}))) == [200]
    assert seen == [200, 200]


async def test_only_the_text_of_a_tool_error_reaches_the_model(caplog):
    @tool
    async def fail(kindly: bool, in_a_nursery: bool = False):
        error = ToolError("No such city.") if kindly else OSError("password=hunter2")
        if not in_a_nursery:
            raise error
        async with trio.open_nursery():
            raise error

    calls = [call("fail", kindly=k, in_a_nursery=n) for n in (False, True) for k in (True, False)]
    expected = [{"error": "No such city."}, {"error": "fail failed with OSError."}]
    assert told(await play([fail], calls)) == expected * 2
    assert "hunter2" in caplog.text


@pytest.mark.parametrize(
    ("hint", "value", "shown"),
    [
        (str, 'say "hi"', 'say "hi"'),
        (str, "\ud800", "\ufffd"),
        (None, None, "null"),
        (Report, Report(1), '{"rows":1}'),
        (list[Report], [{"rows": "1"}], '[{"rows":1}]'),
        (Image, PICTURE, (PICTURE,)),
        (list[str | Image], ["A cat:", PICTURE], (Text("A cat:"), PICTURE)),
        (object, (Report(1), File("data:,a", "a.txt")), (Text('{"rows":1}'), File("data:,a", "a.txt"))),
        (Report, {"rows": "hunter2"}, '{"error":"give failed with InvalidResult."}'),
        (object, print, '{"error":"give failed with InvalidResult."}'),
    ],
)
async def test_how_results_are_shown(hint, value, shown):
    @tool
    async def give() -> hint:
        return value

    assert outputs(await play([give], call("give"))) == [shown]


async def test_an_oversized_result_is_cut_for_the_model_and_whole_for_the_caller():
    result = await play([echo], call("echo", text="x" * 1000), agent={"limits": Limits(result_chars=100)})
    assert "900 characters cut" in outputs(result)[0]
    assert result.steps[0].results[0].value == "x" * 1000


def _refuse():
    raise ToolError("Too many rows.")


@pytest.mark.parametrize(
    ("mapper", "shown"),
    [
        (lambda result, table: f"{result.rows} in {table}", "2 in users"),
        (lambda arguments: arguments, '{"table":"users"}'),
        (lambda: [Text("chart"), PICTURE], (Text("chart"), PICTURE)),
        (lambda: "", ""),
        (lambda: None, '{"rows":2}'),
        (_refuse, '{"error":"Too many rows."}'),
        (lambda: 1 / 0, notices.UNPRESENTED),
    ],
)
async def test_a_tool_chooses_what_the_model_sees_and_everyone_else_gets_the_real_result(mapper, shown):
    @tool(to_model_output=mapper)
    async def count(table: str) -> Report:
        return Report(2)

    async with playing([count], call("count", table="users")) as run:
        result = await run.result()
        assert [event.value for event in await events_of(run, events.CallEnded)] == [Report(2)]
    assert (outputs(result), result.steps[0].results[0].value) == ([shown], {"rows": 2})


async def test_a_mapped_result_need_not_be_json_and_a_failure_is_not_mapped():
    @tool(to_model_output=lambda result: len(result))
    async def span(size: int) -> range:
        return range(10 // size)

    result = await play([span], [call("span", size=5), call("span", size=0)])
    assert told(result) == [2, {"error": "span failed with ZeroDivisionError."}]


async def test_each_yield_is_published_at_once_and_the_last_is_the_result(autojump_clock):
    @tool
    async def count(ctx) -> AsyncIterator[int]:
        ctx.log("starting")
        for number in (1, 2, 3):
            yield number
            await trio.sleep(1)

    async with playing([count], call("count")) as run:
        seen = [(e.value, trio.current_time()) async for e in run.events() if type(e) is events.CallProgress]
        assert told(await run.result()) == [3]
    assert seen == [("starting", 0), (1, 0), (2, 1), (3, 2)]


async def test_a_yield_of_the_wrong_type_fails_the_call_and_closes_the_generator():
    closed = []

    @tool
    async def count(values: list) -> AsyncIterator[int]:
        try:
            for value in values:
                yield value
        finally:
            closed.append(values)

    result = await play([count], [call("count", values=["x", 1]), call("count", values=[])])
    assert told(result) == [
        {"error": "count failed with InvalidResult."},
        {"error": "The tool ended without a result."},
    ]
    assert len(closed) == 2


async def test_a_generator_can_hold_a_cancel_scope_across_its_yields(autojump_clock):
    @tool
    async def poll() -> AsyncIterator[str]:
        with trio.move_on_after(2.5):
            while True:
                yield "waiting"
                await trio.sleep(1)
        yield "gave up"

    assert outputs(await play([poll], call("poll"))) == ["gave up"]


async def test_a_sync_generator_reports_from_its_thread():
    @tool
    def count() -> Iterator[int]:
        yield 1
        yield 2

    async with playing([count], call("count")) as run:
        assert [event.value for event in await events_of(run, events.CallProgress)] == [1, 2]
        assert told(run) == [2]


async def test_input_callbacks_fire_in_order_and_cannot_fail_or_change_the_call():
    heard = []

    async def available(call_id, paths):
        heard.append(("available", call_id, list(paths)))
        paths.clear()
        raise OSError

    @tool(
        on_input_start=lambda call_id: heard.append(("start", call_id)),
        on_input_delta=lambda text: heard.append(("delta", text)),
        on_input_available=available,
        require_approval=lambda: heard.append(("judged",)),
    )
    async def read(paths: list[str]):
        return paths

    async with playing([read], attrs.evolve(call("read", paths=["a"]), call_id="c1")) as run:
        assert [notice.source for notice in await events_of(run, events.Notice)] == ["on_input_available"]
        assert told(run) == [["a"]]
    assert heard == [("start", "c1"), ("delta", '{"paths":["a"]}'), ("judged",), ("available", "c1", ["a"])]


@pytest.mark.parametrize(
    ("validate", "error"),
    [
        (_refuse, "Too many rows."),
        (lambda: False, "These arguments were refused."),
        (lambda: "Not on Sundays.", "Not on Sundays."),
        (lambda: 1 / 0, "drop failed with ZeroDivisionError."),
    ],
)
async def test_validation_fails_closed_and_comes_before_approval(validate, error):
    @tool(validate=validate, require_approval=True)
    async def drop(): ...

    assert told(await play([drop], call("drop"))) == [{"error": error}]


# Time and limits.


def napper(log, **options):
    @tool(**options)
    async def nap(seconds: float) -> float:
        began = trio.current_time()
        await trio.sleep(seconds)
        log.append((began, seconds))
        return seconds

    return nap


async def test_calls_overlap_and_their_outputs_keep_call_order(autojump_clock):
    result = await play([napper([])], [call("nap", seconds=n) for n in (3, 1, 2)])
    assert (told(result), trio.current_time()) == ([3, 1, 2], 3)


@pytest.mark.parametrize(("own", "ends_at"), [(None, 2), (1, 1), (4, 4), (0, 9), (-1, 9)])
async def test_a_tools_timeout_overrides_the_agents(autojump_clock, own, ends_at):
    result = await play(
        [napper([], timeout=own)], call("nap", seconds=9), agent={"limits": Limits(tool_timeout=2)}
    )
    timed_out = {"error": f"nap did not finish within {ends_at} s.", "code": "tool_timeout"}
    assert (told(result), trio.current_time()) == ([9 if ends_at == 9 else timed_out], ends_at)


@pytest.mark.parametrize(("own", "limits"), [({"max_concurrency": 1}, Limits()), ({}, Limits(concurrency=1))])
async def test_slots_go_in_call_order_and_the_clock_starts_with_the_slot(autojump_clock, own, limits):
    log = []
    calls = [call("nap", seconds=n) for n in (3, 9, 1, 2)]
    await play([napper(log, timeout=4, **own)], calls, agent={"limits": limits})
    assert log == [(0, 3), (7, 1), (8, 2)]


async def test_an_exclusive_call_runs_alone(autojump_clock):
    log = []
    tools = [napper(log), napper(log, name="alone", exclusive=True)]
    await play(
        tools,
        [call("nap", seconds=1), call("nap", seconds=2), call("alone", seconds=3), call("nap", seconds=4)],
    )
    assert log == [(0, 1), (0, 2), (2, 3), (5, 4)]


async def test_lone_surrogates_in_results_and_errors_leave_a_conversation_that_can_be_saved():
    @tool
    async def broken(how: str):
        if how == "error":
            raise ToolError("a\ud800")
        return {"text": "a\ud800", "json": {"k\udc00": ["a\ud800"]}}[how]

    result = await play([broken], [call("broken", how=how) for how in ("text", "json", "error")])
    saved = Conversation.from_json(result.conversation.to_json(), trusted=True)
    assert outputs(result) == ["a\ufffd", '{"k\ufffd":["a\ufffd"]}', '{"error":"a\ufffd"}']
    assert saved.items == result.conversation.items
