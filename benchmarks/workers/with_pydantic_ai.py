import asyncio
from collections.abc import AsyncIterable

from pydantic_ai import (
    Agent,
    AgentStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    RunContext,
    TextPart,
    TextPartDelta,
    UsageLimits,
)
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from .meter import API_KEY, MODEL, NO_LIMIT, add, done, job
from .on_asyncio import run_trial


async def count(ctx: RunContext[None], events: AsyncIterable[AgentStreamEvent]) -> None:
    async for event in events:
        match event:
            case PartStartEvent(part=TextPart(content=text)):
                done["characters"] += len(text)
            case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                done["characters"] += len(text)


async def stream(agent: Agent, prompt: str) -> str:
    limits = UsageLimits(request_limit=NO_LIMIT)
    return (await agent.run(prompt, event_stream_handler=count, usage_limits=limits)).output


async def delegate(prompt: str) -> str:
    """Hand a job to a subagent."""
    return await stream(leaf, prompt)


model = OpenAIResponsesModel(MODEL, provider=OpenAIProvider(base_url=job.url, api_key=API_KEY))
leaf = Agent(model, tools=[add])
root = Agent(model, tools=[delegate]) if job.delegates else leaf
asyncio.run(run_trial("pydantic-ai-slim", lambda prompt: stream(root, prompt)))
