"""How many requests a server takes at once, learnt from those it refuses. No I/O, and no clock of its own.

Halving on a refusal and creeping back up, as TCP does, would waste a quarter of the server and meet
a refusal every few seconds. Here a refusal pauses everyone, so it is dear, but it also tells more
than a lost packet does: the requests in flight that were not refused are what the server can take.

So the width drops to just that, and stays there for twenty times the length of the pause, which
holds the cost of finding out again to a twentieth. Then it grows by 1, 2, 4, ... for each round of
answered requests, until the next refusal.
"""

from __future__ import annotations

HOLD_PER_PAUSE = 20
HOLD_ANSWERS = 50
LONGEST_HOLD = 60.0
# Refusals that go on through this many narrowings, with answers among them, are not about the width.
FUTILE_NARROWINGS = 8


class Width:
    def __init__(self, most: int) -> None:
        self.allowed = self._most = most
        self._taken = 0
        self._step = 1
        self._is_held = False
        self._held_since = self._pause = 0.0
        self._answers = self._clean_answers = 0
        self.episode = self._narrowings = self._first_narrowing = 0
        self._before_narrowings = most

    def begin_episode(self, in_flight: int, now: float) -> None:
        """The server has begun to refuse. `in_flight` includes the first request that it refused."""
        self.episode += 1
        if in_flight <= self._taken:
            # It took this many last time.
            if not self._narrowings:
                self._first_narrowing, self._before_narrowings = self.episode, self._taken
            self._narrowings, self._clean_answers = self._narrowings + 1, 0
        self._taken, self._step = in_flight, 1
        if not self._is_held:
            self._is_held, self._held_since, self._answers, self._pause = True, now, 0, 0.0

    def refused(self, pause: float) -> None:
        """One of the requests that were in flight when the episode began."""
        self._taken -= 1
        self._pause = max(self._pause, pause)
        self.allowed = max(self._taken, 1)
        if self._taken <= 0:
            # An outage or a spent quota, which says nothing of the width. One request tests the water.
            self._is_held = False

    def answered(self, episode: int, now: float) -> None:
        """`episode` is the one in which the request was sent."""
        if self.allowed == self._most:
            return
        self._answers += 1
        self._clean_answers += 1
        if self._narrowings >= FUTILE_NARROWINGS and self._first_narrowing <= episode < self.episode:
            self.allowed = min(2 * max(self.allowed, self._before_narrowings), self._most)
            self._narrowings = 0
        elif self._clean_answers > 2 * self.allowed + HOLD_ANSWERS:
            self._narrowings = 0
        if self._is_held:
            held = now - self._held_since
            if held < LONGEST_HOLD and (held < HOLD_PER_PAUSE * self._pause or self._answers < HOLD_ANSWERS):
                return
            self._is_held, self._answers = False, self.allowed
        if self._answers >= self.allowed:
            self.allowed = min(self.allowed + self._step, self._most)
            self._step, self._answers = min(2 * self._step, self.allowed), 0
