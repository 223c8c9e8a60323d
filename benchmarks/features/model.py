"""The model that trials talk to, in process or as a server of all three APIs.

The prompt says what it does: `"3 rounds of 2 add"`, `"500 deltas"`, `"100 characters"` or `"40 records"`.
"""

import json
import sys
from collections.abc import Sequence

import trio

from terzetto import Agent, Call, Item, Message, Output, Reasoning, Result, Tool, step_count_is, tool
from terzetto.protocol.items import text_of
from terzetto.testing import ScriptedModel, open_server

DELTA = "a token "  # As long as the pieces that the server cuts text into.
ANSWER = "Done."


async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def many_tools(count: int) -> list[Tool]:
    return [tool(add, name=f"add{number or ''}") for number in range(count)]


def agent(*tools: object, **options: object) -> Agent:
    return Agent("bench", tools=tools or [tool(add)], stop_when=step_count_is(10**6), **options)


def history(items: int, prompt: str = "Go on.") -> list[Item]:
    """Turns of a question, a call, its output and an answer, and then the prompt."""
    turns = [
        [
            Message("user", f"What is {turn} and one? " * 5),
            Call(f"old_{turn}", "add", json.dumps({"a": turn, "b": 1})),
            Output(f"old_{turn}", str(turn + 1)),
            Message("assistant", f"That makes {turn + 1}. " * 10),
        ]
        for turn in range(items // 4)
    ]
    return [*(item for turn in turns for item in turn), Message("user", prompt)]


def reply(items: Sequence[Item]) -> str | list[Item]:
    last = items[-1]
    prompt = items[0].text if isinstance(last, Output) else last.text
    done = int(last.call_id.removeprefix("call_")) + 1 if isinstance(last, Output) else 0
    match prompt.split():
        case [rounds, "rounds", "of", calls, name] if done < int(rounds) * int(calls):
            numbers = range(done, done + int(calls))
            return [Call(f"call_{n}", name, f'{{"a": {n}, "b": 1}}') for n in numbers]
        case [count, "characters"] if not done:
            return [Call("call_0", "measure", json.dumps({"text": DELTA * (int(count) // len(DELTA))}))]
        case [count, "deltas"]:
            return DELTA * int(count)
        case [count, "thoughts"]:
            return [Reasoning(DELTA * int(count)), Message("assistant", ANSWER)]
        case [count, "records"]:
            return json.dumps({"records": [{"id": n, "name": f"n{n}"} for n in range(int(count))]})
    return ANSWER


def outputs(result: Result) -> list[str]:
    return [text_of(item.content) for item in result.conversation.items if isinstance(item, Output)]


def check_sums(result: Result, calls: int) -> None:
    assert outputs(result) == [str(n + 1) for n in range(calls)], outputs(result)[:3]


def in_process() -> ScriptedModel:
    return ScriptedModel(otherwise=lambda request: reply(request.items), record=False)


async def _serve() -> None:
    def respond(received):
        server.requests.clear()
        return reply(received.items)

    async with open_server(respond) as server:
        print(server.url, flush=True)
        await trio.to_thread.run_sync(sys.stdin.read)  # The pipe closes when the parent ends.


if __name__ == "__main__":
    trio.run(_serve)
