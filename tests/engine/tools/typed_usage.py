"""What users write. Type checkers read this, and report an `ignore` that is not needed."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import assert_type

from terzetto import Agent, Context, Deferral, Tool, tool


@dataclass
class Account:
    name: str


@dataclass
class Report:
    rows: int


@tool
async def forecast(city: str, days: int = 3) -> Report:
    return Report(days)


@tool(require_approval=True, timeout=30)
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


agent = Agent("m", tools=[forecast, book, crawl, review, Search([])])


async def main() -> None:
    assert_type(await forecast("Bergen"), Report)
    assert_type(await book.invoke({"flight": "SK1"}), str)
    assert_type(await crawl.invoke(), int)
    review.resolve("ticket", Report(1))
    review.resolve("ticket", "signed")  # type: ignore[arg-type]
    await forecast(1)  # type: ignore[arg-type]
    tool(timeout="long")  # type: ignore[call-overload]
