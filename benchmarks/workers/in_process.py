"""A provider that plays scripts with no HTTP, at a cost that does not grow with the history."""

import json
from typing import Self

from terzetto import Call, Message, Output, Response, Usage
from terzetto.events import TextDelta
from terzetto.protocol.model import Attempt, Request

from ..script import Script
from .meter import done

_USAGE = Usage(input_tokens=100, output_tokens=20)


class InProcess:
    reports_cost = False

    def connect(self, resources: object) -> Self:
        return self

    def retry_delay(self, error: object, failures: object) -> None:
        return None

    def price(self, model: str) -> None:
        return None

    async def respond(self, request: Request, attempt: Attempt) -> Response:
        attempt.sending()
        done["requests"] += 1
        script, last = Script.found_in(request.items[0].text), request.items[-1]
        outputs = int(last.call_id) + 1 if isinstance(last, Output) else 0
        tool = request.settings.tools[0]
        if calls := script.calls_after(outputs):
            arguments = [dict(zip(tool.parameters["properties"], values, strict=True)) for values in calls]
            items = [Call(str(at), tool.name, json.dumps(each)) for at, each in enumerate(arguments, outputs)]
            return Response(tuple(items), "tool_calls", _USAGE)
        await attempt.deliver([TextDelta(word) for word in script.words])
        return Response((Message("assistant", "".join(script.words)),), "stop", _USAGE)
