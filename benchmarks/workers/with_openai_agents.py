import asyncio

from agents import Agent, OpenAIResponsesModel, Runner, StreamEvent, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from .meter import API_KEY, MODEL, NO_LIMIT, add, done, job
from .on_asyncio import run_trial


def count(event: StreamEvent) -> None:
    if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
        done["characters"] += len(event.data.delta)


async def converse(prompt: str) -> None:
    async for event in Runner.run_streamed(root, prompt, max_turns=NO_LIMIT).stream_events():
        count(event)


set_tracing_disabled(True)
model = OpenAIResponsesModel(MODEL, AsyncOpenAI(base_url=job.url, api_key=API_KEY))
root = Agent(name="leaf", model=model, tools=[function_tool(add)])
if job.delegates:
    delegate = root.as_tool(
        "delegate", "Hand a job to a subagent.", on_stream=lambda nested: count(nested["event"])
    )
    root = Agent(name="root", model=model, tools=[delegate])
asyncio.run(run_trial("openai-agents", converse))
