import pytest
import trio

from terzetto import (
    Agent,
    Call,
    Compaction,
    ContextOverflow,
    Conversation,
    Message,
    Output,
    ProviderError,
    Reasoning,
    Usage,
    UsageError,
    open_engine,
    tool,
)
from terzetto.protocol import history, notices
from terzetto.protocol.shrinking import split, tokens
from terzetto.testing import Reply, ScriptedModel, call
from tests.scenes import outline, outputs, run

OVERFLOW = ProviderError("prompt is too long", status=400, failure="overflow")


@tool
async def read(page: int, size: int = 400) -> str:
    return f"page {page}:".ljust(size, ".")


class Narrow(ScriptedModel):
    """Refuses what is longer than its window. Its summaries are written apart from its script."""

    def __init__(self, *steps, window=1000, density=1, summary="So far: pages.", states_it=False):
        steps = list(steps)

        def answer(request):
            size = tokens(request.items) * density
            assert history.mend(request.items) == (tuple(request.items), [])
            if size > window:
                self.overflows += 1
                return ProviderError("too long", failure="overflow", window=window if states_it else None)
            said = steps.pop(0) if request.settings.tools else summary
            return Reply(*said if isinstance(said, list) else [said], usage=Usage(size, 5))

        self.overflows, self.answer = 0, answer
        super().__init__(otherwise=answer)

    @property
    def asides(self):
        return [each for each in self.requests if not each.settings.tools]


def reader(*window, **options):
    return Agent("m", tools=[read], compaction=Compaction(*window, **options))


def pages(count):
    return [call("read", page=page) for page in range(count)]


@pytest.mark.parametrize("density", [1, 3])
async def test_old_turns_are_summarised_before_the_window_is_reached(density):
    model = Narrow(*pages(40), "done", window=1000 * density, density=density)
    result = await run(model, reader(1000 * density), [Message("system", "Be brief."), Message("user", "go")])
    assert (result.text, model.overflows) == ("done", 0)
    sent = outline(model.requests[-1].items)
    assert sent[:3] == ["system: Be brief.", "user: go", f"user: {notices.SUMMARY}\nSo far: pages."]
    assert sent[-1].startswith("output page 39:")
    assert len(outputs(result.conversation.items)) == 40
    assert result.usage.requests == 41 + len(model.asides) < 55


async def test_nothing_happens_in_a_short_conversation():
    await run(model := Narrow(*pages(3), "done"), reader(1000))
    assert not model.asides


@pytest.mark.parametrize("window", [None, 100_000])
async def test_an_overflow_sets_it_off_too(window):
    result = await run(model := Narrow(*pages(30), "done"), reader(window))
    assert (result.text, bool(model.overflows)) == ("done", True)


@pytest.mark.parametrize(("states_it", "overflows"), [(True, 1), (False, 3)])
async def test_results_a_hundred_times_an_unknown_window_are_cut_to_fit(states_it, overflows):
    calls = [call("read", page=page, size=100_000) for page in range(4)]
    model = Narrow(calls, "done", states_it=states_it)
    assert ((await run(model, reader())).text, model.overflows) == ("done", overflows)


async def test_a_summariser_with_a_far_smaller_window_reads_parts_that_fit_it():
    said = [Message(("user", "assistant")[n % 2], "x" * 2000) for n in range(201)]
    small = Narrow(states_it=True)
    agent = Agent("m", tools=[read], compaction=Compaction(100_000, model="small"))
    model = ScriptedModel(by_model={"m": [OVERFLOW, "done"]}, otherwise=small.answer)
    assert ((await run(model, agent, said)).text, small.overflows) == ("done", 1)


async def test_a_history_far_beyond_the_window_is_read_whole_in_parts():
    said = [Message(("user", "assistant")[n % 2], f"<{n}>".ljust(200)) for n in range(201)]
    model = Narrow("done")
    assert (await run(model, reader(1000), said)).text == "done"
    fitting = [each for each in model.requests if tokens(each.items) <= 1000]
    everything = "".join(item.text.split("goes on:\n")[-1] for each in fitting for item in each.items)
    assert all(f"<{n}>" in everything for n in range(201))


def test_no_cut_parts_a_call_from_its_output_or_its_reasoning():
    turn = [Reasoning("hm"), *[Call(id, "t", "{}") for id in "abc"], *[Output(id, "x" * 40) for id in "abc"]]
    items = [Message("user", "go"), *turn, *turn, Message("user", "more"), *turn]
    assert {len(split(items, keep)[0]) for keep in range(tokens(items) + 1)} == {0, 1, 8, 15, 16}


async def test_a_round_of_large_results_is_capped_as_a_whole():
    calls = [call("read", page=page, size=8000) for page in range(10)]
    model = Narrow([*calls, call("read", page=10, size=50)], "done", window=10_000)
    result = await run(model, reader(10_000))
    *large, small = outputs(model.requests[-1].items)
    assert (model.overflows, model.asides, len(small)) == (0, [], 50)
    assert all(text.startswith(f"page {n}:") and "characters cut" in text for n, text in enumerate(large))
    assert [len(text) for text in outputs(result.conversation.items)] == [8000] * 10 + [50]


async def test_late_results_are_capped_too(autojump_clock):
    @tool(lifecycle="background")
    async def slow(page: int) -> str:
        await trio.sleep(5)
        return "x" * 3000

    model = Narrow([call("slow", page=page) for page in range(4)], "waiting", "done")
    result = await run(model, Agent("m", tools=[slow], compaction=Compaction(1000)))
    assert result.text == "done"
    assert len(model.requests[-1].items[-1].text.splitlines()) == 5


async def test_compaction_that_does_not_help_ends_in_an_error_that_a_resume_repeats_at_once():
    summaries = []
    agent = reader(summarize=lambda old: summaries.append(old) or "x" * tokens(old) * 4)
    model = ScriptedModel(*pages(20), otherwise=OVERFLOW)
    with pytest.raises(ContextOverflow) as raised:
        await run(model, agent)
    assert 1 <= len(summaries) <= 3
    before = len(model.requests), len(summaries)
    with pytest.raises(ContextOverflow):
        await run(model, agent, None, conversation=raised.value.result.conversation)
    assert (len(model.requests), len(summaries)) == (before[0] + 1, before[1])


async def test_the_users_latest_words_are_never_cut():
    with pytest.raises(ContextOverflow):
        await run(model := Narrow(), reader(1000), "x" * 5000)
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    "model", [Narrow(*pages(20), summary=" "), ScriptedModel(*pages(20), otherwise=OVERFLOW)]
)
async def test_history_is_not_dropped_for_want_of_a_summary(model):
    with pytest.raises(ContextOverflow):
        await run(model, reader())
    assert not any(notices.SUMMARY in str(each.items) for each in model.requests)


async def test_a_compaction_lasts_across_a_save():
    model, agent = Narrow(*pages(8), "done", "again"), reader(1000)
    saved = (await run(model, agent)).conversation.to_json()
    await run(model, agent, "more", conversation=Conversation.from_json(saved, trusted=True))
    assert len(model.asides) == 1
    assert model.requests[-1].items[:-2] == model.requests[-2].items


async def test_a_message_sent_while_the_summary_is_written_survives(autojump_clock):
    async def slowly(old):
        await trio.sleep(10)
        return "pages"

    async with open_engine(model := Narrow(*pages(8), "done")) as engine:
        live = await engine.spawn(reader(1000, summarize=slowly), "go")
        await trio.sleep(5)
        await live.steer("hurry")
        await live.result()
    sent = outline(model.requests[-1].items)
    assert (sent[1], sent.count("user: hurry")) == (f"user: {notices.SUMMARY}\npages", 1)


@pytest.mark.parametrize("options", [{"window": 0}, {"threshold": 80}, {"keep": 0.9}, {"attempts": 0}])
def test_wrong_options_are_refused(options):
    with pytest.raises(UsageError):
        Compaction(**options)


async def test_the_request_under_way_stays_word_for_word_until_it_is_answered():
    model = Narrow("Hello.", "Fine.", *pages(30), "Read.", *pages(30), "Read again.")
    agent, conversation = reader(1000), None
    async with open_engine(model) as engine:
        for request in ("Hi.", "How are you?", "Read, but skip page 40.", "Once more."):
            conversation = (await engine.run(agent, request, conversation=conversation)).conversation
            *kept, _ = [it.text for it in model.requests[-1].items if getattr(it, "role", "") == "user"]
            if model.asides:
                assert kept == ["Hi.", request]
    assert len(model.asides) > 4
