"""From the length of a streak to what is done about it."""

from collections.abc import Iterator

from attrs import frozen

from .verdicts import Action

STRONGEST_FIRST: tuple[Action, ...] = ("stop", "block", "escalate", "steer", "observe")
ADVICE = "Doing it again will not help. Try another approach, or give your answer with what you have."


@frozen
class Ladder:
    """The rungs that are in use and their thresholds, strongest first."""

    rungs: tuple[tuple[Action, int], ...]

    def action(self, streak: int, *, can_escalate: bool, can_block: bool = False) -> Action | None:
        for action, threshold in self.rungs:
            is_possible = can_block if action == "block" else can_escalate or action != "escalate"
            if streak >= threshold and is_possible:
                return action
        return None

    def only(self, wanted: Action) -> "Ladder":
        return Ladder(tuple(rung for rung in self.rungs if rung[0] == wanted))

    def doubts(self, *, has_escalation: bool) -> Iterator[str]:
        """What is probably not meant."""
        thresholds = dict(self.rungs)
        if "block" in thresholds and "stop" not in thresholds:
            yield "block is set without stop, so a model can have its calls refused for ever"
        if ("escalate" in thresholds) != has_escalation:
            yield "escalate and escalation do nothing without each other"
        for index, (action, threshold) in enumerate(self.rungs):
            for stronger, other in self.rungs[:index]:
                if threshold >= other:
                    yield f"{action}={threshold} is hidden by {stronger}={other}"
                    break
