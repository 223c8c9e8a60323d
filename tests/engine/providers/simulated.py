"""A server without sockets, so that minutes of throttling can pass on a virtual clock."""

import json
import random

import httpx
import trio

from terzetto import Agent, Call, Message, Response, Usage
from terzetto.providers import Compatible
from terzetto.testing.streams import frames

AGENT = Agent("small", name="worker")


def stream(*items, usage=None, api="chat"):
    response = Response(
        items or (Message("assistant", "ok"),), usage=usage or Usage(10, 5), id="r", model="m"
    )
    return b"".join(frames(api, response))


def refusal(status=429, retry_after=None, message="slow down"):
    headers = {} if retry_after is None else {"retry-after": str(retry_after)}
    return httpx.Response(status, headers=headers, json={"error": {"message": message}})


class Simulated:
    """Takes `capacity` requests at a time. `refuse(body)` may turn down others with a response of its own.

    Attributes:
        admitted: The time and the first prompt of each request that was served.
        refused: The time of each that was not.
        ideal: The least time in which the admitted ones could have been served.
    """

    def __init__(self, *, capacity=10**6, seconds=1, spread=0, retry_after=None, refuse=None, usage=None):
        self.capacity = capacity
        self.admitted, self.refused = [], []
        self.in_flight = self.peak = self.ideal = 0
        chance = random.Random(0)
        self._duration = lambda: seconds * chance.uniform(1 - spread, 1 + spread)
        self._retry_after = retry_after
        self._refuse = refuse or (lambda body: None)
        self._reply = stream(usage=usage)
        self._parent_replies = []
        self._client = httpx.AsyncClient(transport=httpx.MockTransport(self._handle))

    def provider(self, **options):
        return Compatible("http://127.0.0.1/v1", client=self._client, **options)

    def parent_of(self, children):
        """An agent that starts this many subagents at once. Its own requests are answered at once."""
        calls = [Call(f"c{n}", "worker", '{"prompt": "go"}') for n in range(children)]
        self._parent_replies = [stream(*calls), stream()]
        return Agent("parent", tools=[AGENT.as_tool(lifecycle="sync")])

    async def _handle(self, request):
        body = json.loads(request.content)
        if body["model"] == "parent":
            return httpx.Response(200, content=self._parent_replies.pop(0))
        await trio.sleep(0.001)
        is_full = self.in_flight >= self.capacity
        if response := self._refuse(body) or (is_full and refusal(429, self._retry_after)):
            self.refused.append(trio.current_time())
            return response
        self.admitted.append((trio.current_time(), body["messages"][0]["content"]))
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            seconds = self._duration()
            self.ideal += seconds / self.capacity
            await trio.sleep(seconds)
        finally:
            self.in_flight -= 1
        return httpx.Response(200, content=self._reply)
