import asyncio

from agno.agent import Agent
from agno.models.openai import OpenAIResponses
from agno.run.agent import RunContentEvent

from .meter import API_KEY, MODEL, add, done, job
from .on_asyncio import run_trial


async def stream(agent: Agent, prompt: str) -> str:
    pieces = []
    async for event in agent.arun(prompt, stream=True):
        if isinstance(event, RunContentEvent) and event.content:
            done["characters"] += len(event.content)
            pieces.append(event.content)
    return "".join(pieces)


async def delegate(prompt: str) -> str:
    """Hand a job to a subagent."""
    return await stream(leaf, prompt)


model = OpenAIResponses(id=MODEL, base_url=job.url, api_key=API_KEY)
leaf = Agent(model=model, tools=[add], telemetry=False)
root = Agent(model=model, tools=[delegate], telemetry=False) if job.delegates else leaf
asyncio.run(run_trial("agno", lambda prompt: stream(root, prompt)))
