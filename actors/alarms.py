"""What a loop is to do at some later time. One deadline serves for any number of them."""

import heapq
import itertools
import math
from collections.abc import Callable
from typing import Any

import trio

_order = itertools.count()


class Alarms:
    """An alarm cannot be called off, so its action checks that it is still wanted."""

    __slots__ = ("_heap",)

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Callable[[Any], None], Any]] = []

    def after(self, seconds: float, action: Callable[[Any], None], subject: Any) -> None:
        if seconds != math.inf:
            heapq.heappush(self._heap, (trio.current_time() + seconds, next(_order), action, subject))

    @property
    def next(self) -> float | None:
        return self._heap[0][0] if self._heap else None

    def ring(self) -> None:
        while self._heap and self._heap[0][0] <= trio.current_time():
            _, _, action, subject = heapq.heappop(self._heap)
            action(subject)
