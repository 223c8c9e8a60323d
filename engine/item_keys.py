"""How a stored batch finds its items, and what they spent, after a restart."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from .actors.spend import Spend
from .agent import Agent
from .inputs import Input, to_items
from .protocol import entries, records
from .protocol.errors import UnknownConversation, UsageError
from .protocol.fingerprint import fingerprint
from .protocol.folding import total_usage
from .protocol.store import Store
from .protocol.usage import Tally, Usage
from .providers.quota import MINUTE
from .shapes import shape_of
from .starting import BATCH_LABEL, check_same_owner
from .stores.journals import Journals
from .stores.names import check_name

_TASK_LABEL = "terzetto.task"


class ItemKeys:
    """Run keys for a stored batch. They go by input, so no item is ever given another's result."""

    def __init__(self, batch_key: str, agent: Agent[Any], labels: Mapping[str, str]) -> None:
        check_name(batch_key, "a key")
        self._batch_key = batch_key
        self._seen: Counter[str] = Counter()
        instructions = agent.instructions if isinstance(agent.instructions, str) else None
        task = fingerprint([instructions, shape_of(agent.output).schema], batch_key)
        self.labels = {**labels, BATCH_LABEL: batch_key, _TASK_LABEL: task}

    async def check(self, store: Store) -> None:
        """Raise if the key is that of another batch, whose results would pass for this one's."""
        for item in await store.list(labels={BATCH_LABEL: self._batch_key}, limit=1):
            if item.labels.get(_TASK_LABEL) != self.labels[_TASK_LABEL]:
                raise UsageError(
                    f"the batch {self._batch_key!r} was begun with other instructions or output: "
                    "use a new key, or the same agent"
                )
            check_same_owner(self._batch_key, item, self.labels)

    async def carry_over(
        self, store: Store, spend: Spend | None, model: Any, now: Callable[[], float]
    ) -> None:
        """Count what earlier processes used against the budget and the model's quotas."""
        has_quota = getattr(model, "has_quota", False)
        if not (spend or has_quota):
            return
        spent = Tally()
        lately: list[tuple[float, Usage]] = []
        for item in await store.list(labels={BATCH_LABEL: self._batch_key}):
            # One that was broken off may have waited at the gate, and been sent long after its last entry.
            used_at = now() if item.status in ("running", "cancelled") else item.updated_at
            is_recent = has_quota and now() - used_at < MINUTE
            if spend or is_recent:
                with contextlib.suppress(UnknownConversation):
                    usage = total_usage(item.id, Journals(item.id, (await store.read(item.id)).records))
                    spent.add(usage)
                    lately += [(used_at, usage)] if is_recent else []
        if spend:
            spend.carry(spent.usage())
        if lately:
            model.recall([(max(now() - used_at, 0), usage) for used_at, usage in lately])

    def next(self, input: Input) -> str:
        digest = fingerprint(records.to_data(entries.Input(to_items(input)[0])), self._batch_key)
        self._seen[digest] += 1
        return f"{digest}.{self._seen[digest]}"
