"""What an engine gives the trees that run in it: providers, threads, a clock, and a way to start children."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import trio

from .actors import children
from .actors.broadcaster import Broadcaster
from .actors.job import Job
from .actors.request import require_price
from .actors.spend import Spend
from .agent import Agent
from .conversation import Conversation
from .extras import preload
from .inputs import Input, to_items
from .protocol import routes
from .protocol.errors import UsageError
from .protocol.model import Model
from .protocol.signatures import Signer
from .protocol.spec import AgentSpec
from .protocol.usage import Budget
from .providers import OpenRouter, Provider, hosts
from .providers.resources import Resources
from .result import Result, result_of

if TYPE_CHECKING:
    from .fleet import Fleet
    from .telemetry.hub import Hub


def check_provider(provider: Provider) -> Provider:
    if not hasattr(provider, "connect"):
        # Only its type, since a string in this place is likely to be an API key.
        raise UsageError(f"a {type(provider).__name__} is not a provider: pass one from terzetto.providers")
    return provider


class Host:
    def __init__(
        self,
        provider: Provider | None,
        resources: Resources,
        threads: int,
        signer: Signer | None,
        intercept: Callable[[AgentSpec], AgentSpec] | None,
        telemetry: Hub | None,
    ) -> None:
        self._provider = provider
        self._intercept = intercept
        # Bounded, since a provider for each tenant's key is normal.
        self._connect: Callable[..., Model] = functools.lru_cache(1024)(lambda it: it.connect(resources))
        self._epoch = time.time() - trio.current_time()
        self.threads = trio.CapacityLimiter(threads)
        self.broadcaster = Broadcaster(self.now)
        self.signer = signer
        self.telemetry = telemetry
        self.fleet: Fleet | None = None

    def now(self) -> float:
        """Unix time that also follows trio's clock, which in tests runs ahead."""
        return max(time.time(), self._epoch + trio.current_time())

    def require_fleet(self, subject: str) -> Fleet:
        if self.fleet is None:
            raise UsageError(f"{subject} needs a fleet: use open_engine(fleet=Temporal(address), store=...)")
        return self.fleet

    def spend(self, budget: Budget) -> Spend:
        return self.fleet._spend(budget) if self.fleet else Spend(budget)

    def compile(
        self,
        agent: Agent[Any],
        budget: Budget,
        provider: Provider | None = None,
        parent: AgentSpec | None = None,
    ) -> AgentSpec:
        provider = self._provider_for(agent, provider, parent)
        spec = agent._blueprint.compile(provider, self._connect(provider), parent)
        if self._intercept:
            spec = self._intercept(spec)
        if budget.cost is not None and not parent:
            self._require_prices(spec, budget, set())
        return spec

    def _require_prices(
        self, spec: AgentSpec, budget: Budget, seen: set[tuple[Agent[Any], Provider]]
    ) -> None:
        """Raise before anything is spent, for every model of the tree that is known by now."""
        agent = spec.source.agent
        if (agent, spec.source.provider) in seen:
            return
        seen.add((agent, spec.source.provider))
        for model in (agent.model, *spec.fallback):
            if isinstance(model, str):
                require_price(spec.model, model)
        for tool in spec.tools.values():
            if tool.child:
                self._require_prices(self.compile(tool.child, budget, parent=spec), budget, seen)

    async def preload(self, agent: Agent[Any], provider: Provider | None) -> None:
        """Import what `compile` would otherwise stall the event loop for."""
        provider = self._provider_for(agent, provider, None)
        # Whoever brings a client has httpx already, and may be on a mock clock, which threads upset.
        if isinstance(provider, hosts.Host) and provider.client is None:
            await preload("terzetto.providers.remote")

    def _provider_for(
        self, agent: Agent[Any], provider: Provider | None, parent: AgentSpec | None
    ) -> Provider:
        if not isinstance(agent, Agent):
            raise UsageError(f"expected an Agent, not {agent!r}")
        if provider := provider or agent.provider:
            return check_provider(provider)
        return parent.source.provider if parent else self._default_provider()

    def _default_provider(self) -> Provider:
        # Made on first use, so that an engine which only posts answers needs no key.
        self._provider = self._provider or OpenRouter()
        return self._provider

    async def run_subagent(
        self, job: Job, agent: Agent[Any], input: Input, *, is_remote: bool
    ) -> Result[Any]:
        spec, seat, key = self._compile_child(job, agent), job.seat, job.state.key
        # A child that has begun stays where it is, whatever its tool says now, or it could run twice.
        if key in seat.ledger.placed or (
            is_remote and not seat.tree.journals.get(routes.join(seat.origin.route, key))
        ):
            try:
                child = self.require_fleet(f"the remote subagent {agent.name!r}")._child(job, spec)
            except UsageError as error:
                seat.tree.fail(error)
                await trio.sleep_forever()  # The call stays open, for an engine that has one.
        else:
            child = children.Child(job, spec, key)
        return self._result(job, spec, await children.run_subagent(job, child, to_items(input)[0]))

    async def run_nested(self, job: Job, agent: Agent[Any], input: Input) -> Result[Any]:
        spec = self._compile_child(job, agent)
        return self._result(job, spec, await children.run_nested(job, spec, to_items(input)[0]))

    def _compile_child(self, job: Job, agent: Agent[Any]) -> AgentSpec:
        return self.compile(agent, job.seat.tree.spend.budget, parent=job.seat.spec)

    def _result(self, job: Job, spec: AgentSpec, end: children.ChildEnd) -> Result[Any]:
        tree, ledger = job.seat.tree, end.ledger
        id = routes.identify(tree.id, ledger.route)
        conversation = Conversation(id, {"": tree.journals[ledger.route]}, ledger, self.signer)
        return result_of(
            spec.parse_output, ledger, end.ended.status, end.ended.reason, ledger.usage, conversation
        )
