"""The reasons for stopping that the engine itself acts on. Others, such as "length", it only reports."""

LOOP = "loop_detected"
INTERRUPTED = "interrupted"
_BUDGET = "budget_"


def budget(limit: str) -> str:
    return _BUDGET + limit


def is_budget(reason: str | None) -> bool:
    """Such a stop is not final: a run with a larger budget goes on from it."""
    return reason is not None and reason.startswith(_BUDGET)
