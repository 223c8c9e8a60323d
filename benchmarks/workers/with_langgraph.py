import asyncio

from langchain.agents import create_agent
from langchain_core.messages import AIMessageChunk
from langchain_openai import ChatOpenAI

from .meter import API_KEY, MODEL, NO_LIMIT, add, done, job
from .on_asyncio import run_trial


async def delegate(prompt: str) -> str:
    """Hand a job to a subagent."""
    state = await leaf.ainvoke({"messages": [("user", prompt)]})
    return state["messages"][-1].text


async def converse(prompt: str) -> None:
    async for _, (message, _) in root.astream(
        {"messages": [("user", prompt)]},
        {"recursion_limit": NO_LIMIT},
        stream_mode="messages",
        subgraphs=True,
    ):
        if isinstance(message, AIMessageChunk):
            done["characters"] += len(message.text)


model = ChatOpenAI(model=MODEL, base_url=job.url, api_key=API_KEY, use_responses_api=True)
leaf = create_agent(model, [add])
root = create_agent(model, [delegate]) if job.delegates else leaf
asyncio.run(run_trial("langgraph", converse))
