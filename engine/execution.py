"""One run of one tree: the same for `run`, `open_run`, `spawn` and `map`."""

from __future__ import annotations

import math
from typing import Any

import trio

from .actors.cancellation import bare
from .actors.event_log import Replay
from .actors.loop import Loop
from .actors.mailbox import Posted
from .actors.opening import Opening, check_children
from .actors.seat import ROOT, Seat
from .actors.spend import Spend
from .actors.tree import Graft, Tree, logger
from .agent import Agent
from .conversation import Conversation
from .host import Host
from .inputs import Input, to_items
from .protocol import acceptance
from .protocol.entries import Status
from .protocol.errors import InvalidArguments, StoreError, TerzettoError, UsageError
from .protocol.events import Notice, Origin, RunEnded, RunStarted
from .protocol.folding import fold
from .protocol.ledger import Ledger
from .protocol.letters import anticipate
from .protocol.spec import AgentSpec
from .protocol.usage import Budget
from .result import Result, result_of
from .run_options import RunOptions, checked_answers
from .shapes import check
from .starting import Start, start_stored, start_unstored
from .stores.journals import fold_root
from .stores.keeper import Keeper

_NO_BUDGET = Budget()


async def prepare(
    host: Host,
    keeper: Keeper | None,
    agent: Agent[Any],
    input: Input | None,
    options: RunOptions,
    *,
    spend: Spend | None = None,
    above: AgentSpec | None = None,
    **how: Any,
) -> Execution:
    """Raises whatever is wrong with the call. The execution may hold a lease, so it must be run."""
    spend = spend or host.spend(options.get("budget") or _NO_BUDGET)
    spec = host.compile(agent, spend.budget, options.get("provider"), above)
    items, faults = to_items(input)
    opening = Opening(items, checked_answers(options.get("answers", ())), options.get("key"))
    given = options.get("conversation"), opening, options.get("labels") or {}, options.get("parent")
    start = await start_stored(keeper, *given) if keeper else start_unstored(*given)
    try:
        ledger = await fold_root(start.id, start.journals)
        return Execution(host, spec, start, ledger, opening, faults, options, spend, **how)
    except BaseException:
        if start.lease:
            await start.lease.release()
        raise


def _check_needs_no_context(id: str, ledger: Ledger) -> None:
    """A body starts only once, so one that failed for want of a context would use its approval up."""
    if ledger.began and ledger.began.has_context and (ledger.open or ledger.awaited):
        raise UsageError(
            f"{id!r} has unfinished calls from a run with a context, which is never stored: "
            "pass context= again, or context=None to go on without one"
        )


class Execution:
    """Get one from `prepare`. Running it keeps any error for `outcome`."""

    def __init__(
        self,
        host: Host,
        spec: AgentSpec,
        start: Start,
        ledger: Ledger,
        opening: Opening,
        faults: list[str],
        options: RunOptions,
        spend: Spend,
        *,
        replay: Replay | None = None,
        deadline: float = math.inf,
        graft: Graft | None = None,
    ) -> None:
        self._opening, self._faults = opening, faults
        self._lease, self._is_over = start.lease, start.is_over
        self.tree = Tree(
            id=start.id,
            journals=start.journals,
            writer=start.lease,
            inbox=start.lease.inbox if start.lease else None,
            spend=spend,
            now=host.now,
            check=check,
            context=options.get("context"),
            events=host.broadcaster.open_log(replay) if replay else None,
            signer=host.signer,
            waits_for_answers=options.get("on_pending") == "wait",
            host=host,
            deadline=deadline,
            graft=graft,
        )
        if host.telemetry and not start.is_over:
            host.telemetry.watch(self.tree, host.broadcaster)
        self.seat = Seat(self.tree, spec, Origin(graft.path) if graft else ROOT, ledger=ledger)
        self.seat.mailbox.is_open = not start.is_over  # No loop will come to read it.
        if ledger.awaited or self._opening.answers:
            check_children(self.tree, ledger)
            self._check_answers()
        if "context" not in options and not start.is_over:
            _check_needs_no_context(start.id, ledger)
        self._usage_before = ledger.spent_before if start.is_over else ledger.usage
        self._position_before = 0 if start.is_over else ledger.position
        if host.fleet and not start.is_over:
            self.tree.ties = host.fleet._tie(self.seat)
        if start.lease:
            start.lease.report_to(self.tree.fail, lambda: self.seat.mailbox.post(Posted()))
        self.error: Exception | None = None
        self.result: Result[Any] | None = None

    def _check_answers(self) -> None:
        tree, ledger = self.tree, self.seat.ledger
        if self._opening.answers and tree.inbox and tree.inbox.letters:
            ledger = anticipate(fold(tree.journals[""], tree.id, ""), tree.inbox.letters)
        acceptance.accept(self._opening.answers, ledger, now=tree.now(), signer=tree.signer, check=check)

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        try:
            if self._is_over:
                self._publish_past_run()
            else:
                await self._run_tree()
            return
        except BaseExceptionGroup as group:
            raised = bare(group)
        finally:
            if self.tree.ties:
                await self.tree.ties.close()
            if self._lease:
                await self._lease.release()
            self._sum_up()
            if self.tree.events:
                self.tree.events.close()
        raise raised

    async def _run_tree(self) -> None:
        tree = self.tree
        for fault in self._faults:
            logger.warning("the input was mended: %s", fault)
            self.seat.publish(Notice("history", fault))
        async with trio.open_nursery() as nursery:
            tree.enter(nursery)
            try:
                await Loop(self.seat).run(self._opening)
                while self._lease and not tree.stale_approval and not await self._lease.finish():
                    self.seat = Seat(tree, self.seat.spec, self.seat.origin, ledger=self.seat.ledger)
                    await Loop(self.seat).run(Opening(is_for_late_letters=True))
            except Exception as error:
                self.error = error

    def _publish_past_run(self) -> None:
        """For a key whose run is over. Nothing runs."""
        seat, ended = self.seat, self.seat.ledger.ended
        assert ended
        usage = seat.ledger.usage - self._usage_before
        seat.publish(RunStarted(seat.spec.name, seat.session), RunEnded(ended.status, ended.reason, usage))

    def _sum_up(self) -> None:
        tree, ledger = self.tree, self.seat.ledger
        self.error = tree.error or self.error or tree.stale_approval
        is_ended = ledger.position > self._position_before and not isinstance(self.error, StoreError)
        ended = ledger.ended if is_ended else None
        status: Status = ended.status if ended else "failed" if self.error else "cancelled"
        conversation = Conversation(tree.id, tree.journals, ledger, tree.signer)
        self.result = self._result(status, ended.reason if ended else None, conversation)
        if isinstance(self.error, TerzettoError):
            self.error.result = self.result

    def _result(self, status: Status, reason: str | None, conversation: Conversation) -> Result[Any]:
        ledger = self.seat.ledger
        return result_of(
            self.seat.spec.parse_output,
            ledger,
            status,
            reason,
            ledger.usage - self._usage_before,
            conversation,
        )

    def outcome(self) -> Result[Any]:
        if self.error:
            raise self.error
        assert self.result
        return self.result

    def conversation(self) -> Conversation:
        if self.result:
            return self.result.conversation
        journals = {route: list(entries) for route, entries in self.tree.journals.items()}
        return Conversation(self.tree.id, journals, signer=self.tree.signer)

    def reply(self) -> Result[Any] | None:
        """The answer just given, unless it is one that the model is asked to give again."""
        ledger, parse = self.seat.ledger, self.seat.spec.parse_output
        assert ledger.response
        if not ledger.response.items:
            return None
        if parse and not ledger.is_cut_short:
            try:
                parse(ledger.response.text)
            except InvalidArguments:
                return None
        reason = ledger.stop_reason
        return self._result("stopped" if reason else "complete", reason, self.conversation())
