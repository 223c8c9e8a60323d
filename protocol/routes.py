"""Names for the places in a tree. They come from journal positions, so they are the same in any process.

call key    "3.0"            the first call of the response at position 3 of a journal
child key   "3.0"            the subagent which that call is
            "3.0_9f2c41d7"   a child that the call's body started with `ctx.run`
route       "3.0-2.1"        child keys from the root down; the root's is empty
id          "trip:3.0-2.1"   the conversation's id and a route
"""

import re

APPROVAL = ".approval"
_TASK = "task_"


def join(route: str, key: str) -> str:
    return f"{route}-{key}" if route else key


def identify(conversation_id: str, route: str) -> str:
    return f"{conversation_id}:{route}" if route else conversation_id


def child_towards(route: str, pending_id: str) -> str | None:
    """The key of the child of `route` under which a pending lies, or None if it is its own."""
    below = pending_id.rpartition(":")[2][len(route) + 1 if route else 0 :]
    child, separator, _ = below.partition("-")
    return child if separator else None


def call_towards(route: str, pending_id: str) -> str:
    """The key of the call of `route` that waits for a pending, itself or through a child."""
    child = child_towards(route, pending_id)
    if child is not None:
        return call_of(child)
    return pending_id.rpartition(":")[2].rpartition("-")[2].removesuffix(APPROVAL)


def owner_of(pending_id: str) -> str:
    """The route of the loop whose own call waits for a pending."""
    return pending_id.rpartition(":")[2].rpartition("-")[0]


def call_order(name: str) -> list[str]:
    """Sorts call keys or pendings' ids as their calls were made."""
    return [step.rjust(12, "0") for step in re.split(r"[-._]", name.rpartition(":")[2])]


def is_nested(route: str) -> bool:
    """Whether a child of `ctx.run` lies on the way."""
    return "_" in route


def call_of(child_key: str) -> str:
    return child_key.partition("_")[0]


def task_id(route: str, key: str) -> str:
    return _TASK + join(route, key)


def split_task_id(task_id: str) -> tuple[str, str]:
    """The route of the loop that owns a task, and the task's call key."""
    route, _, key = task_id.removeprefix(_TASK).rpartition("-")
    return route, key
