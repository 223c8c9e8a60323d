import functools
import re

import attrs
import pytest
import trio

from terzetto import (
    Agent,
    CallbackError,
    Context,
    Hooks,
    Image,
    Message,
    PromptRejected,
    ProviderError,
    Text,
    ToolError,
    UsageError,
    open_engine,
    step_count_is,
    tool,
)
from terzetto.hooks import (
    Detached,
    Handler,
    PermissionRequest,
    PermissionRequestResult,
    PostModelCall,
    PostToolUse,
    PostToolUseFailure,
    PreToolUse,
    PreToolUseResult,
    SessionEnd,
    SessionStart,
    Stop,
    StopResult,
    UserPromptSubmit,
    UserPromptSubmitResult,
)
from terzetto.protocol.hooks import RESULTS
from terzetto.testing import Reply, ScriptedModel, call
from tests.playing import play
from tests.scenes import add, errors, nap, outline, outputs, run

ADD = call("add", a=1, b=2)


@tool(require_approval=True)
async def pay(amount: int) -> str:
    return f"paid {amount}"


def listening(*kinds, **options):
    seen = []
    return Hooks(dict.fromkeys(kinds or RESULTS, seen.append), **options), seen


def names(seen):
    return [type(each).__name__ for each in seen]


def decide(decision, reason=""):
    return lambda request: PermissionRequestResult(decision, reason)


def rewrite(**changes):
    return lambda use: PreToolUseResult(mutated_input=use.tool_input | changes)


def broken(payload):
    raise KeyError("secret")


async def hanging(payload):
    await trio.sleep_forever()


async def hooked(hooks, *steps, tools=(add, pay, nap), **options):
    return await play(tools, *steps, agent={"hooks": hooks, **options})


class TestSession:
    async def test_hooks_fire_in_the_order_of_the_run(self):
        hooks, seen = listening()
        result = await hooked(hooks, ADD)
        assert names(seen) == [
            *("SessionStart", "UserPromptSubmit", "PostModelCall", "TurnStart", "PreToolUse", "PostToolUse"),
            *("PostModelCall", "TurnEnd", "Stop", "SessionEnd"),
        ]
        assert seen[0] == SessionStart(has_tools=True, has_approval=True, has_store=False)
        assert seen[-1] == SessionEnd("complete", None, result.usage)

    async def test_a_pause_and_its_resume_are_each_a_session(self):
        hooks, seen = listening(SessionStart, SessionEnd, PreToolUse)
        model, agent = ScriptedModel(call("pay", amount=1), "done"), Agent("m", tools=[pay], hooks=hooks)
        paused = await run(model, agent)
        await run(model, agent, None, conversation=paused.conversation, answers=[paused.pending[0].approve()])
        assert names(seen) == ["SessionStart", "PreToolUse", "SessionEnd", "SessionStart", "SessionEnd"]
        assert [each.status for each in seen if isinstance(each, SessionEnd)] == ["paused", "complete"]

    async def test_a_session_ends_on_failure_and_on_cancellation(self, autojump_clock):
        ended = []

        async def slowly(end):
            await trio.sleep(1)
            ended.append(end.status)

        with pytest.raises(ProviderError):
            await hooked({SessionEnd: slowly}, ProviderError("no"))
        with trio.move_on_after(5):
            await hooked({SessionEnd: slowly}, call("nap", seconds=60))
        assert ended == ["failed", "cancelled"]

    async def test_an_error_at_the_end_never_replaces_the_outcome(self, caplog):
        assert (await hooked(Hooks({SessionEnd: broken}, raise_errors=True))).status == "complete"
        assert "SessionEnd handler broken failed" in caplog.text

    async def test_each_finished_response_is_reported_with_its_purpose(self, autojump_clock):
        hooks, seen = listening(PostModelCall)
        failed = Reply("half", error=ProviderError("gone", failure="transient"))
        await hooked(hooks, failed, Reply(ADD, delay=3), ADD, stop_when=step_count_is(2))
        assert [(it.turn_type, it.turn_number, it.duration) for it in seen] == [
            ("initial", 0, 3),
            ("tool_round", 1, 0),
            ("final", 2, 0),
        ]

    async def test_runs_that_share_hooks_each_see_their_own_session(self):
        seen, results = {}, {}
        agent = Agent("m", hooks={SessionStart: lambda _, ctx: seen.update({ctx.context: ctx.session_id})})

        async def one(name):
            results[name] = (await run(ScriptedModel("hi"), agent, context=name)).conversation.id

        async with trio.open_nursery() as nursery:
            for name in "ab":
                nursery.start_soon(one, name)
        assert seen == results


class TestPrompts:
    async def test_the_rewrite_is_what_is_sent_and_saved(self):
        shout = {UserPromptSubmit: lambda it: UserPromptSubmitResult(mutated_prompt=it.prompt.upper())}
        result = await run(model := ScriptedModel("ok"), Agent("m", hooks=shout))
        assert outline(model.requests[0].items) == outline(result.conversation.items[:1]) == ["user: GO"]

    @pytest.mark.parametrize("handler", [lambda _: UserPromptSubmitResult(reject="no"), broken, lambda _: 1])
    @pytest.mark.parametrize("prompt", ["go", [Message("user", (Text("go"), Image("https://x.test/a.png")))]])
    async def test_a_rejection_or_a_broken_guard_sends_nothing(self, handler, prompt):
        with pytest.raises(PromptRejected):
            await run(model := ScriptedModel(), Agent("m", hooks={UserPromptSubmit: handler}), prompt)
        assert not model.requests

    async def test_steering_is_screened_too(self, autojump_clock):
        hooks = {UserPromptSubmit: lambda it: UserPromptSubmitResult(reject=it.prompt == "bad")}
        agent = Agent("m", tools=[nap], hooks=hooks)
        async with open_engine(ScriptedModel(call("nap", seconds=9), "done")) as engine:
            live = await engine.spawn(agent, "go")
            with pytest.raises(PromptRejected):
                await live.steer("bad")
            assert "user: bad" not in outline((await live.result()).conversation.items)


class TestCalls:
    async def test_rewrites_pass_down_the_chain_and_come_before_validation(self):
        hooks, seen = listening(PostToolUse)
        hooks.on(PreToolUse, rewrite(a=10))
        hooks.on(PreToolUse, rewrite(b=20), filter=lambda use: use.tool_input["a"] == 10)
        result = await hooked(hooks, call("add", a="wrong", b=2))
        assert (seen[0].tool_input, seen[0].tool_output) == ({"a": 10, "b": 20}, 30)
        assert "wrong" in result.conversation.items[1].arguments

    async def test_a_change_made_in_place_goes_nowhere(self):
        def meddle(use):
            use.tool_input["amount"] = 999

        result = await hooked({PreToolUse: meddle, PermissionRequest: meddle}, call("pay", amount=1))
        assert result.pending[0].arguments == {"amount": 1}

    @pytest.mark.parametrize(("block", "told"), [("Not today.", "Not today."), (True, "blocked by a hook")])
    async def test_a_block_ends_the_chain_and_fires_no_post_hook(self, block, told):
        first = {PreToolUse: lambda _: PreToolUseResult(block=block)}
        later, seen = listening(PreToolUse, PostToolUse, PostToolUseFailure)
        assert told in errors((await hooked([first, later], ADD)).conversation.items)[0]
        assert not seen

    async def test_an_empty_reason_is_no_block(self):
        result = await hooked({PreToolUse: lambda _: PreToolUseResult(block="")}, ADD)
        assert outputs(result.conversation.items) == ["3"]

    @pytest.mark.parametrize("hook", [PreToolUse, PermissionRequest])
    @pytest.mark.parametrize(
        "handler",
        [
            broken,
            hanging,
            lambda _: {"block": True},
            lambda _: False,
            rewrite(amount=object()),
            Handler(print, matcher=broken),
            Handler(print, filter=broken),
        ],
    )
    async def test_a_guard_that_fails_refuses_the_call(self, hook, handler, autojump_clock):
        result = await hooked([{hook: handler}, {PermissionRequest: decide("allow")}], call("pay", amount=1))
        [error] = errors(result.conversation.items)
        assert error.startswith("Refused")
        assert "secret" not in error

    async def test_exactly_one_post_hook_fires_and_parallel_calls_can_be_paired(self, autojump_clock):
        @tool
        async def fail() -> None:
            raise ToolError("no")

        hooks, seen = listening(PreToolUse, PostToolUse, PostToolUseFailure)
        calls = [call("nap", seconds=2), call("nap", seconds=1), call("fail"), call("nap"), call("nap", "{")]
        result = await hooked(hooks, calls, tools=[nap, fail])
        ids = [each.call_id for each in result.steps[0].response.calls]
        assert [names(it for it in seen if it.call_id == id)[1:] for id in ids] == [
            *[["PostToolUse"]] * 2,
            *[["PostToolUseFailure"]] * 2,
            [],
        ]
        assert [it.duration for it in seen if isinstance(it, PostToolUse)] == [1, 2]

    @pytest.mark.parametrize(
        ("decisions", "expected"),
        [
            (["allow"], "output paid 1"),
            (["allow", "deny"], "error"),
            (["deny", "allow"], "error"),
            (["ask_user", "allow"], "call pay"),
        ],
    )
    async def test_the_most_careful_decision_wins(self, decisions, expected):
        result = await hooked({PermissionRequest: list(map(decide, decisions))}, call("pay", amount=1))
        assert outline(result.conversation.items)[:3][-1] == expected

    async def test_risk_says_what_kind_of_rule_asked(self):
        hooks, seen = listening(PermissionRequest)
        await hooked(hooks, call("pay", amount=1))
        await hooked(hooks, ADD, require_approval=lambda *_: True)
        assert [it.risk_level for it in seen] == ["medium", "high"]

    @pytest.mark.parametrize(
        ("matcher", "expected"),
        [("ad", []), ("add", ["add"]), (re.compile("p$"), ["nap"]), (lambda name: name > "b", ["nap"])],
    )
    async def test_matchers(self, matcher, expected):
        seen = []
        handler = Handler(lambda use: seen.append(use.tool_name), matcher=matcher)
        await hooked({PreToolUse: handler, SessionStart: handler}, [ADD, call("nap", seconds=0)])
        assert seen == expected

    async def test_an_observer_that_fails_is_passed_over(self, autojump_clock, caplog):
        seen = []
        result = await hooked({PostToolUse: [broken, Handler(hanging, timeout=2), seen.append]}, ADD)
        assert (outputs(result.conversation.items), len(seen), trio.current_time()) == (["3"], 1, 2)
        assert len(caplog.records) == 2

    @pytest.mark.parametrize("hook", [SessionStart, PostModelCall, PreToolUse, PostToolUse, Stop])
    async def test_errors_can_be_made_to_end_the_run(self, hook):
        with pytest.raises(CallbackError, match=hook.__name__) as raised:
            await hooked(Hooks({hook: broken}, raise_errors=True), ADD)
        assert isinstance(raised.value.__cause__, KeyError)


class TestStop:
    async def test_prompts_are_joined_whether_or_not_the_run_resumes(self):
        hooks = {Stop: [lambda _: StopResult(append_prompt="one"), lambda _: StopResult(append_prompt="two")]}
        result = await hooked(hooks, ADD, stop_when=step_count_is(1))
        assert result.reason == "step_count"
        assert "user: one\ntwo" in outline(result.conversation.items)

    async def test_a_resume_buys_one_more_round(self):
        votes = [True, True, False]
        hooks = {Stop: lambda _: StopResult(force_resume=votes.pop(0))}
        result = await hooked(hooks, ADD, ADD, ADD, stop_when=step_count_is(1))
        assert (len(result.steps), result.reason) == (3, "step_count")

    async def test_resumes_that_lead_to_no_call_are_limited(self, caplog):
        result = await hooked({Stop: lambda _: StopResult(force_resume=True)})
        assert (result.status, result.usage.requests) == ("complete", 4)
        assert "Stop hook resumed" in caplog.text


class TestSubagents:
    async def delegate(self, step, parent=(), child=(), lifecycle="sync", **options):
        low = Agent("low", name="low", tools=[add, pay], hooks=child)

        @tool
        async def nested(ctx: Context) -> str:
            return (await ctx.run(low, "go")).text

        middle = Agent("middle", name="middle", tools=[nested])
        root = Agent("root", tools=[low.as_tool(lifecycle="sync"), middle.as_tool()], hooks=parent, **options)
        scripts = {
            "root": [call("low" if lifecycle == "sync" else "middle", prompt="go")],
            "middle": [call("nested")],
            "low": [step],
        }
        result = await run(model := ScriptedModel(by_model=scripts, otherwise="done"), root)
        return result, outline([it for it in model.requests if it.settings.model == "low"][-1].items)[-1]

    @pytest.mark.parametrize("lifecycle", ["sync", "background"])
    async def test_a_guard_above_judges_the_final_arguments_at_any_depth(self, lifecycle):
        guard = {PreToolUse: lambda use: PreToolUseResult(block=use.tool_input.get("a") == 99)}
        assert (await self.delegate(ADD, guard, (), lifecycle))[1] == "output 3"
        assert (await self.delegate(ADD, guard, {PreToolUse: rewrite(a=99)}, lifecycle))[1] == "error"

    async def test_a_denial_above_beats_an_allowance_below(self):
        deny, allow = ({PermissionRequest: decide(it)} for it in ("deny", "allow"))
        assert (await self.delegate(call("pay", amount=1), (), allow))[1] == "output paid 1"
        assert (await self.delegate(call("pay", amount=1), deny, allow))[1] == "error"

    async def test_a_child_cannot_waive_an_approval_asked_for_above(self):
        allow, rule = {PermissionRequest: decide("allow")}, lambda name, *_: name == "add"
        assert (await self.delegate(ADD, (), allow, require_approval=rule))[0].status == "paused"
        assert (await self.delegate(ADD, allow, (), require_approval=rule))[1] == "output 3"

    async def test_observers_hear_of_subagents_only_if_they_ask(self):
        own, all = [], []
        await self.delegate(ADD, {PostToolUse: [own.append, Handler(all.append, subagents=True)]})
        assert ([it.path for it in own], [it.path for it in all]) == ([()], [("low",), ()])

    async def test_hooks_shared_with_a_child_fire_once(self):
        hooks, seen = listening(PreToolUse, PostToolUse)
        await self.delegate(ADD, hooks, hooks)
        assert [it.tool_name for it in seen] == ["low", "add", "add", "low"]


class TestDetachedWork:
    @pytest.mark.parametrize("ending", ["done", ProviderError("no")])
    async def test_the_run_goes_on_and_waits_only_at_its_end(self, ending, autojump_clock):
        times = []

        async def work():
            await trio.sleep(5)
            times.append(trio.current_time())

        hooks = {PreToolUse: lambda _: Detached(work), SessionEnd: lambda _: Detached(work)}
        try:
            await hooked(hooks, call("nap", seconds=1), ending)
        except ProviderError:
            assert ending != "done"
        assert times == [5, 6]

    async def test_it_has_a_timeout_and_its_errors_are_logged(self, autojump_clock, caplog):
        hooks = {SessionStart: [lambda _: Detached(trio.sleep_forever), lambda _: Detached(lambda: 1 / 0)]}
        assert (await hooked(hooks)).status == "complete"
        assert (trio.current_time(), [it.levelname for it in caplog.records]) == (30, ["ERROR", "WARNING"])

    async def test_it_is_cancelled_with_its_run(self, autojump_clock):
        with trio.move_on_after(1):
            await hooked({SessionStart: lambda _: Detached(trio.sleep_forever)})
        assert trio.current_time() == 1


@attrs.frozen
class Deployed:
    version: int


class TestRegistry:
    @pytest.fixture
    def hooks(self):
        hooks = Hooks()
        hooks.define(Deployed, result=str)
        return hooks

    async def test_a_custom_hook_gathers_results_of_its_type(self, hooks):
        @hooks.on(Deployed)
        async def announce(event, ctx):
            return f"{ctx.hook_name} {event.version}{ctx.session_id}"

        hooks.on(Deployed, lambda _: PreToolUseResult(block=True))
        ruling = await hooks.emit(Deployed(2))
        assert (ruling.results, ruling.blocked, ruling.mutated) == (["Deployed 2"], None, False)

    async def test_a_tool_can_emit_within_its_run(self, hooks):
        @tool
        async def deploy(ctx: Context) -> str:
            return (await hooks.emit(Deployed(1), ctx)).results[0]

        hooks.on(Deployed, lambda _, ctx: ctx.session_id)
        result = await play([deploy], call("deploy"))
        assert outputs(result.conversation.items) == [result.conversation.id]

    async def test_changes_apply_from_the_next_event(self, hooks):
        def once(_):
            off()
            hooks.on(Deployed, lambda _: "late")
            return "first"

        off = hooks.on(Deployed, once)
        hooks.on(Deployed, str)
        assert (await hooks.emit(Deployed(1))).results == ["first", "Deployed(version=1)"]
        hooks.off(Deployed, str)
        assert (await hooks.emit(Deployed(1))).results == ["late"]
        hooks.remove_all()
        assert not hooks.has_handlers(Deployed)

    async def test_a_guard_added_during_a_run_holds_in_it(self, hooks):
        hooks.on(PostToolUse, lambda _: hooks.on(PreToolUse, lambda _: PreToolUseResult(block=True)))
        assert outline((await hooked(hooks, ADD, ADD)).conversation.items)[2::2] == ["output 3", "error"]

    async def test_work_outside_a_run_can_be_drained_or_aborted(self, hooks, autojump_clock):
        hooks.on(Deployed, lambda it: Detached(functools.partial(trio.sleep, it.version)))
        async with trio.open_nursery() as nursery:
            await hooks.emit(Deployed(5), nursery)
            assert trio.current_time() == 0
            await hooks.drain()
            assert trio.current_time() == 5
            await hooks.emit(Deployed(20), nursery)
            hooks.abort_inflight()
        await hooks.emit(Deployed(2))
        assert trio.current_time() == 7

    @pytest.mark.parametrize(
        "mistake",
        [
            lambda: Hooks({"PreToolUse": print}),
            lambda: Hooks({PreToolUse: "print"}),
            lambda: Hooks().on(Deployed, print),
            lambda: Hooks().define(Stop),
            lambda: Hooks().on(Stop, print, matcher=5),
            lambda: Agent("m", hooks=print),
        ],
    )
    def test_mistakes_are_raised_where_they_are_written(self, mistake):
        with pytest.raises(UsageError):
            mistake()
