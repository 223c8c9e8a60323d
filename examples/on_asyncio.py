"""An agent in an asyncio program. Its tool runs on the program's own loop, and can use what lives there.

python examples/on_asyncio.py
"""

import asyncio

from terzetto import Agent, Context, aio, tool
from terzetto.testing import ScriptedModel, call


@tool
async def queue_job(ctx: Context[asyncio.Queue[str]], job: str) -> str:
    """Put a job on the workshop's queue."""
    await ctx.context.put(job)
    return f"queued at position {ctx.context.qsize()}"


foreman = Agent("openai/gpt-5-mini", tools=[queue_job])
# Give `open_engine` no provider to use a real model, through OpenRouter.
stand_in = ScriptedModel(call("queue_job", job="paint the fence"), "The fence is on the list.")


async def main() -> None:
    jobs: asyncio.Queue[str] = asyncio.Queue()
    async with (
        aio.open_engine(stand_in) as engine,
        asyncio.timeout(30),
        engine.open_run(foreman, "The fence needs paint", context=jobs) as run,
    ):
        async for delta in run.text():
            print(delta, end="", flush=True)
    print(f"\nnext job: {await jobs.get()}")


if __name__ == "__main__":
    asyncio.run(main())
