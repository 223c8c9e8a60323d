"""How a run takes a conversation up: anew, or where the last one left off."""

from __future__ import annotations

from attrs import evolve, frozen

from ..protocol import acceptance, reasons, routes
from ..protocol.entries import Answered, Began, Ended, Input
from ..protocol.errors import InvalidJournal, PromptRejected, Refused
from ..protocol.folding import settle_accounts
from ..protocol.hooks import SessionStart, UserPromptSubmit
from ..protocol.items import Item, Message
from ..protocol.ledger import Ledger
from ..protocol.letters import is_news
from ..protocol.pending import Answer
from .scribe import Scribe
from .seat import Seat
from .tree import Tree


@frozen
class Opening:
    """What a run is started with. A `key` that the journal has seen adds no input.

    Attributes:
        is_for_late_letters: The run had ended, but letters came before it gave up its lease.
    """

    items: tuple[Item, ...] = ()
    answers: tuple[Answer, ...] = ()
    key: str | None = None
    is_for_late_letters: bool = False

    @property
    def input_key(self) -> str | None:
        return self.key and f"input:{self.key}"

    @property
    def run_key(self) -> str | None:
        return self.key and f"run:{self.key}"

    def is_repeat(self, ledger: Ledger) -> bool:
        return self.run_key in ledger.keys

    def moves_on(self, ledger: Ledger) -> bool:
        """Whether new input follows a run that was broken off, whose calls are then no longer wanted."""
        ended = ledger.ended
        return bool(self.items and ended and ended.status != "paused" and not self.is_repeat(ledger))

    def goes_on(self, ledger: Ledger) -> bool:
        """Whether this run, with nothing to add, is to get the answer that an interrupt broke off."""
        was_interrupted = ledger.ended is not None and ledger.ended.reason == reasons.INTERRUPTED
        is_asked_for = not (self.items or self.is_for_late_letters or self.is_repeat(ledger))
        return was_interrupted and is_asked_for and (ledger.was_cut or ledger.ends_unanswered())

    def is_fresh(self, ledger: Ledger, has_letters: bool) -> bool:
        if ledger.began is None:
            return True
        if self.is_for_late_letters or self.is_repeat(ledger) or ledger.awaited:
            return False
        has_news = bool(self.items or ledger.queued or has_letters)
        return self.moves_on(ledger) or (is_final(ledger.ended) and has_news)


def is_final(ended: Ended | None) -> bool:
    """Whether a run reached its end, so that resuming it would change nothing."""
    if ended is None or ended.status not in ("complete", "stopped"):
        return False
    return not reasons.is_budget(ended.reason)


async def screen(seat: Seat, items: tuple[Item, ...]) -> tuple[Item, ...]:
    """The input as `UserPromptSubmit` hooks leave it. Raises `PromptRejected`."""
    if UserPromptSubmit not in seat.spec.hooks:
        return items
    screened = list(items)
    for index, item in enumerate(items):
        if type(item) is Message and item.role == "user":
            ruling = await seat.hook(UserPromptSubmit(item.content))
            if ruling.blocked is not None:
                raise PromptRejected(ruling.blocked)
            screened[index] = evolve(item, content=ruling.payload.prompt) if ruling.mutated else item
    return tuple(screened)


def check_children(tree: Tree, ledger: Ledger) -> None:
    """Raise before anything is answered, if a subagent that waits has lost its journal."""
    for pending_id in ledger.awaited:
        route = routes.owner_of(pending_id)
        if route and route not in tree.journals:
            raise InvalidJournal(
                f"the journal of {routes.identify(tree.id, route)!r}, which is paused, is missing"
            )


def check_is_root(id: str, ledger: Ledger) -> None:
    """Reached directly, a remote subagent would be out of its tree's guards, budget and signatures."""
    if root := ledger.began and ledger.began.root:
        raise Refused(f"{id!r} is a remote subagent of {root!r}: answer, steer and resume that instead")


def accept_answers(seat: Seat, answers: tuple[Answer, ...]) -> list[Answered]:
    if not answers:
        return []
    tree = seat.tree
    accepted = acceptance.accept(answers, seat.ledger, now=tree.now(), signer=tree.signer, check=tree.check)
    return [Answered(answer) for answer in accepted]


async def begin(seat: Seat, scribe: Scribe, opening: Opening) -> None:
    """Journal the start of a run. If this raises, nothing has been."""
    ledger, spec, graft = seat.ledger, seat.spec, None if seat.parent else seat.tree.graft
    if not (graft or seat.parent):
        check_is_root(seat.tree.id, ledger)
    if spec.hooks:
        has_approval = bool(spec.approvals) or any(tool.approval for tool in spec.tools.values())
        await seat.hook(SessionStart(bool(spec.tools), has_approval, seat.tree.writer is not None))
    is_new_input = opening.input_key not in ledger.keys and not opening.is_repeat(ledger)
    items = await screen(seat, opening.items) if is_new_input else ()
    inbox = None if seat.parent else seat.tree.inbox
    letters = await inbox.screened(seat) if inbox else []
    answers = accept_answers(seat, opening.answers)

    for entry in list(settle_accounts(seat.tree.id, seat.tree.journals, ledger)):
        scribe.record(entry)
    # A letter that only repeats another must not start a new run, which would have no answer.
    posted = [entry for letter in letters for entry in letter.entries if isinstance(entry, Input)]
    is_fresh = opening.is_fresh(ledger, any(is_news(entry, ledger) for entry in posted))
    if opening.moves_on(ledger):
        for state in [state for state in ledger.open.values() if not (state.pending or state.below)]:
            scribe.record(state.broken_off())
    if inbox:
        inbox.take(letters, seat, scribe.record)
    # Input comes first, so that a journal which has a run's key also has its input.
    if items:
        scribe.record(Input(items, opening.input_key))
    elif opening.goes_on(ledger):
        seat.record(Input(()))
    signer = seat.tree.signer.name if seat.tree.signer and not seat.parent else None
    scribe.record(
        Began(
            spec.name,
            seat.tree.now(),
            is_fresh,
            opening.run_key,
            signer,
            graft.conversation if graft else None,
            not seat.parent and seat.tree.context is not None,
        )
    )
    for answered in answers:
        scribe.record(answered)
    if ledger.pendings:
        scribe.report_pendings()
    if not seat.parent:
        seat.tree.start_budget(ledger)
