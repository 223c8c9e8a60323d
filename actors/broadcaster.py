"""The broadcaster: the actor that puts the events of an engine's trees into their logs.

There is one for all the trees, so that a thousand streams wake it once in a tick, and not once each.
"""

from __future__ import annotations

from collections.abc import Callable

import trio

from .event_log import EventLog, Publication, Replay
from .mailbox import Mailbox


class Broadcaster:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._inbox: Mailbox[Publication] = Mailbox()

    def open_log(self, replay: Replay) -> EventLog:
        return EventLog(replay, self._post)

    def _post(self, publication: Publication) -> None:
        if self._inbox.is_open:
            self._inbox.post(publication)
        else:
            # Cancelled with its engine, whose runs have still to tell their subscribers how they ended.
            self._append([publication])

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        try:
            while True:
                received = await self._inbox.receive()
                if overgrown := [log for log, _, _ in received if log.is_overgrown]:
                    # Thousands of children can fill a log in one tick. Whoever that woke reads first.
                    await trio.lowlevel.cancel_shielded_checkpoint()
                    for log in dict.fromkeys(overgrown):
                        log.trim()
                self._append(received)
                del received, overgrown  # Or an idle engine would keep the logs of its last runs.
        finally:
            self._inbox.is_open = False
            self._append(self._inbox.drain())

    def _append(self, publications: list[Publication]) -> None:
        now, stamp = self._now(), None
        for log, origin, events in publications:
            if stamp is None or stamp[0] is not origin:
                stamp = (origin, now)
            log.append(stamp, events)
