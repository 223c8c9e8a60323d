"""Loop detection, as pure logic that also works without the engine."""

from .keys import LoopKey
from .options import LoopDetection
from .text import TextRepetition
from .verdicts import Action, Escalation, Verdict, Watch

__all__ = ["Action", "Escalation", "LoopDetection", "LoopKey", "TextRepetition", "Verdict", "Watch"]
