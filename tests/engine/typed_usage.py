"""What users write. Type checkers read this, and report an `ignore` that is not needed."""

# pyright: strict, reportUnnecessaryTypeIgnoreComment=true

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal, assert_type

from terzetto import Agent, Assignment, Context, Deferral, Engine, Hooks, Image, Tool, Turn, subagent, tool
from terzetto.hooks import HookContext, PostToolUse, PreToolUse, PreToolUseResult, StopResult


@dataclass
class Account:
    name: str


@dataclass
class Report:
    rows: int


@tool
async def forecast(city: str, days: int = 3) -> Report:
    return Report(days)


@tool(require_approval=lambda flight: flight != "SK1", validate=lambda ctx, flight: bool(flight), timeout=30)
def book(ctx: Context[Account], flight: str) -> str:
    return assert_type(ctx.context, Account).name


@tool(lifecycle="background")
async def crawl(ctx: Context) -> AsyncIterator[int]:
    result = await ctx.run(Agent("m", output=Report), "go")
    yield assert_type(result.output, Report).rows


@tool(lifecycle="deferred")
async def review(ctx: Context) -> Report | Deferral:
    return ctx.defer("ticket")


class Search(Tool):
    name = "search"
    timeout = 5

    def __init__(self, index: list[str]) -> None:
        self._index = index

    async def run(self, query: str) -> list[str]:
        return [each for each in self._index if query in each]

    def require_approval(self, query: str) -> bool:
        return not query


reporter = Agent("m", name="reporter", output=Report)
hooks = Hooks()


@subagent(timeout=60, result=lambda child: child.text)
def survey(city: str) -> Assignment[Report]:
    return Assignment(reporter, city)


@hooks.on(PreToolUse, matcher="book")
def guard(use: PreToolUse) -> PreToolUseResult:
    return PreToolUseResult(block=not use.tool_input)


@hooks.on(PreToolUse)
async def audit(use: PreToolUse, ctx: HookContext[Account]) -> None:
    assert_type(ctx.context, Account)


def wrong_payload(use: PostToolUse) -> None: ...


def wrong_result(use: PreToolUse) -> StopResult:
    return StopResult()


def instructions(turn: Turn[Account]) -> str:
    return assert_type(turn.context, Account).name


agent = Agent(
    "m",
    instructions=instructions,
    tools=[
        forecast,
        book,
        crawl,
        review,
        Search([]),
        survey,
        reporter.as_tool(result=lambda it: it.output.rows),
    ],
    hooks={PreToolUse: guard},
)


async def outputs(engine: Engine, picture: Image) -> None:
    assert_type((await engine.run(agent, ["What is this?", picture])).output, str)
    assert_type((await engine.run(Agent("m", output=list[Report]), "go")).output, list[Report])
    assert_type((await engine.run(Agent("m", output=Report | None), "go")).output, Report | None)
    assert_type((await engine.run(Agent("m", output=Literal["a", "b"]), "go")).output, Literal["a", "b"])
    async with engine.open_run(reporter, "go") as run:
        assert_type((await run.result()).output, Report)


def options(use: PreToolUse) -> None:
    assert_type(guard(use), PreToolUseResult)
    hooks.on(PreToolUse)(wrong_payload)  # type: ignore[type-var]
    hooks.on(PreToolUse)(wrong_result)  # type: ignore[type-var]
    reporter.as_tool(timeout="long")  # type: ignore[arg-type]
    subagent(timeout="long")  # type: ignore[call-overload]


async def main() -> None:
    assert_type(await forecast("Bergen"), Report)
    assert_type(await book.invoke({"flight": "SK1"}), str)
    assert_type(await crawl.invoke(), int)
    review.resolve("ticket", Report(1))
    review.resolve("ticket", "signed")  # type: ignore[arg-type]
    await forecast(1)  # type: ignore[arg-type]
    tool(timeout="long")  # type: ignore[call-overload]
