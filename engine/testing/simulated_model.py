"""The model of a simulated world."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import trio

from ..protocol import jsontext
from ..protocol.entries import Compacted
from ..protocol.errors import ProviderError
from ..protocol.items import Call, Item, Message
from ..protocol.model import Attempt, FinishReason, Request, Response
from ..protocol.spec import TASK_TOOL
from ..protocol.usage import Usage
from . import values
from .scenario import Invoke, Respond
from .scripted import ScriptedModel, deltas_of
from .trace import RequestRecord
from .world import World

if TYPE_CHECKING:
    from ..actors.seat import Seat

_DOLLARS_PER_TOKEN = 1e-5
_FAULTS = {
    "throttled": lambda: ProviderError("slow down", status=429, failure="throttled", retry_after=2),
    "unavailable": lambda: ProviderError("unavailable", status=503, failure="transient"),
    "broken": lambda: ProviderError("the stream broke off", failure="transient"),
    "overflow": lambda: ProviderError("the prompt is too long", status=400, failure="overflow"),
    "refused": lambda: ProviderError("the request is refused", status=400),
}


class SimulatedModel(ScriptedModel):
    """Stands in for every provider of a tree. `seats` has each agent that has made a plan, by session."""

    def __init__(self, world: World) -> None:
        super().__init__()
        self._world = world
        self.seats: dict[str, Seat] = {}
        self.is_fixed: dict[str, bool] = {}

    @property
    def reports_cost(self) -> bool:
        return True

    async def respond(self, request: Request, attempt: Attempt) -> Response:
        world, seat = self._world, self.seats[request.session]
        items, sent = tuple(request.items), world.now()
        # A real provider waits here for its gate and a connection.
        await trio.lowlevel.checkpoint()
        if world.has_crashed:
            await trio.sleep_forever()
        attempt.sending()
        record = RequestRecord(
            path=seat.origin.path,
            route=seat.origin.route,
            agent=seat.spec,
            run=world.trace.runs[-1],
            started=sent,
            items=items,
            settings=request.settings,
            is_side=request.items is not seat.ledger.window,
            is_final=seat.ledger.halt is not None,
            is_fixed=self.is_fixed[request.session],
            compactions=sum(type(entry) is Compacted for entry in seat.tree.journals[seat.origin.route]),
        )
        world.trace.requests.append(record)
        assert seat.plan
        if record.is_side:
            # An empty object will do as a summary, and as the repair of a call.
            reply = Respond(text="{}", seconds=1, fault=world.next_fault(seat.spec.name))
        else:
            tools = {**seat.spec.tools, **seat.plan.tools}
            reply = world.next_reply(seat.spec.name, tools, request.settings.output)
        response = self._response(reply, request, seat)
        world.planned[response.id] = record, reply
        try:
            with world.during(record):
                await self._stream(reply, response, attempt)
        except BaseException as error:
            what = f"fails: {error}" if isinstance(error, Exception) else "is cancelled"
            world.note("a request", what, path=record.path)
            raise
        if record.status == "completed":
            record.response = response
        world.note("model, cut off:" if reply.truncated else "model:", response, path=record.path)
        return response

    async def _stream(self, reply: Respond, response: Response, attempt: Attempt) -> None:
        if reply.fault not in (None, "broken"):
            await trio.sleep(reply.seconds)
            raise _FAULTS[reply.fault]()
        deltas = deltas_of(response.items)
        half = (len(deltas) + 1) // 2
        await attempt.deliver(deltas[:half])
        await trio.sleep(reply.seconds)
        if reply.fault:
            raise _FAULTS[reply.fault]()
        await attempt.deliver(deltas[half:])

    def _response(self, reply: Respond, request: Request, seat: Seat) -> Response:
        number, text = len(self._world.trace.requests), reply.text
        if text is None and not reply.calls:
            output = request.settings.output
            text = jsontext.dumps(values.simplest(output.schema)) if output else f"Answer {number}."
        items: list[Item] = [Message("assistant", text)] if text else []
        for index, invoke in enumerate(reply.calls):
            is_cut = reply.truncated and index == len(reply.calls) - 1
            items.append(
                Call(invoke.id or f"c{number}_{index}", invoke.tool, _arguments(invoke, seat), is_cut)
            )
        reason: FinishReason = "length" if reply.truncated else "tool_calls" if reply.calls else "stop"
        tokens = 20 + 10 * len(request.items), 5 + 5 * len(items)
        usage = Usage(*tokens, cost=sum(tokens) * _DOLLARS_PER_TOKEN)
        return Response(tuple(items), reason, usage, f"response_{number}", request.settings.model)


def _arguments(invoke: Invoke, seat: Seat) -> str:
    given = invoke.arguments
    if isinstance(given, str):
        return given
    if invoke.tool == TASK_TOOL and isinstance(choice := given.get("task_id"), int):
        ids: Sequence[str] = [seat.ledger.task_id(state) for state in seat.ledger.tasks.values()] or ["none"]
        given = given | {"task_id": ids[choice % len(ids)]}
    return jsontext.dumps(given)
