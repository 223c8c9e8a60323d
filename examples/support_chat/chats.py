"""The chats that have a run. All else about a chat is in the store, so a restart loses none of it."""

import contextlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import trio
from agents import support

from terzetto import Answer, Budget, Busy, Engine, Item, Run, RunOver

BUDGET = Budget(requests=50, tokens=200_000)


@dataclass
class Live:
    """A run, and the history that its events follow on from."""

    token: str
    run: Run
    history: list[Item]


class Chats:
    def __init__(self, engine: Engine, nursery: trio.Nursery) -> None:
        self.engine = engine
        self.live: dict[str, Live] = {}
        self._nursery = nursery

    async def deliver(self, chat: str, text: str | None = None, answers: Sequence[Answer] = ()) -> None:
        """Give a message or answers to the chat's run, or start one with them."""
        while True:
            try:
                if (live := self.live.get(chat)) and not live.run.done:
                    return await (live.run.steer(text) if text else live.run.answer(*answers))
                run = await self.engine.spawn(
                    support, text, conversation=chat, answers=answers, budget=BUDGET
                )
            except (RunOver, Busy):
                # A run is just ending or just starting, or a server that crashed still has the lease.
                await trio.sleep(0.1)
            else:
                live = self.live[chat] = Live(secrets.token_hex(8), run, run.conversation.items)
                return self._nursery.start_soon(self._forget, chat, live)

    async def linger(self) -> None:
        """An ended run is kept for a while, so that a client which was away can read the rest."""
        await trio.sleep(30)

    async def _forget(self, chat: str, live: Live) -> None:
        with contextlib.suppress(Exception):  # The engine has logged it, and the stream has told the page.
            await live.run.result()
        await self.linger()
        if self.live.get(chat) is live:
            del self.live[chat]
