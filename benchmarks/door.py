"""A server's limit on requests at a time, and its record of what that did. No I/O."""

import random

from attrs import define


@define
class Door:
    """Admits `width` requests at a time, and half as many once `halves_after` have been admitted.

    Attributes:
        opening_refusals: Those before any admitted request was answered.
        ideal: The seconds that the admitted requests take with the door always full.
    """

    width: int
    halves_after: int | None = None
    retry_after: int | None = None
    admitted: int = 0
    inside: int = 0
    opening_refusals: int = 0
    later_refusals: int = 0
    ideal: float = 0

    def enter(self, mean_seconds: float) -> float | None:
        """How long the request will take, or None if it is refused."""
        if self.inside >= self.width:
            if self.admitted == self.inside:
                self.opening_refusals += 1
            else:
                self.later_refusals += 1
            return None
        seconds = mean_seconds * random.Random(self.admitted).uniform(0.5, 1.5)
        self.inside += 1
        self.admitted += 1
        self.ideal += seconds / self.width
        if self.admitted == self.halves_after:
            self.width //= 2
        return seconds

    def leave(self) -> None:
        self.inside -= 1
