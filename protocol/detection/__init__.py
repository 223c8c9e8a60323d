"""Loop detection, as pure logic that also works without the engine."""

from .verdicts import Action, Escalation, Verdict, Watch

__all__ = ["Action", "Escalation", "Verdict", "Watch"]
