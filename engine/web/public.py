"""What a browser is sent of each event, unless the app says otherwise."""

from .. import events as ev
from ..protocol import records
from ..protocol.jsontext import JsonObject


def public_json(event: ev.Event) -> JsonObject | None:
    """The root agent's text and the course of the run, or None for an event that is neither.

    Prompts, reasoning, arguments, results, state, error messages and signatures stay on the server.
    """
    if type(event) is ev.TextDelta:
        return None if event.route else ev.to_json(event)
    if (fields := _public_fields(event)) is None:
        return None
    cls: type = type(event)
    kind = records.tag(cls)
    return {"type": kind, "seq": event.seq, "at": event.at, "path": event.path, "route": event.route} | fields


def _public_fields(event: ev.Event) -> JsonObject | None:
    match event:
        case ev.RunStarted(agent):
            return {"agent": agent}
        case ev.RunEnded(status):
            return {"status": status}
        case ev.RequestStarted() | ev.RequestEnded() | ev.RequestRetracted():
            return {"turn": event.turn, "purpose": event.purpose}
        case ev.CallStarted(key, call) | ev.TaskStarted(key, call):
            return {"key": key, "tool": call.name}
        case ev.CallEnded() | ev.TaskSettled():
            return {"key": event.key, "tool": event.call.name, "status": event.status}
        case ev.PendingOpened(pending):
            return {"id": pending.id, "kind": pending.kind, "tool": pending.tool}
        case ev.PendingClosed(id):
            return {"id": id}
    return None
