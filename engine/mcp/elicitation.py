"""A server's questions for the user, asked in the middle of a call."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, TypeAlias

from mcp_types import ElicitationCapability, ElicitResult, FormElicitationCapability

from ..protocol.jsontext import JsonObject
from ..user_code import settled
from .connection import logger

# The filled-in form, which accepts, or a refusal.
Elicited: TypeAlias = Mapping[str, str | float | bool | list[str]] | Literal["decline", "cancel"]
Handler: TypeAlias = Callable[[str, JsonObject], Elicited | Awaitable[Elicited]]


def client_options(handler: Handler | None) -> dict[str, Any]:
    async def answer(context: object, question: Any) -> ElicitResult:
        try:
            reply: Any = (
                await settled(handler(question.message, question.requested_schema)) if handler else "decline"
            )
            if reply in ("decline", "cancel"):
                return ElicitResult.model_validate({"action": reply})
            return ElicitResult.model_validate({"action": "accept", "content": {**reply}})
        except Exception:
            # The SDK would send the exception's text to the server.
            logger.exception("on_elicitation raised or gave what MCP cannot carry; the question is cancelled")
            return ElicitResult(action="cancel")

    forms = ElicitationCapability(form=FormElicitationCapability())
    return {"elicitation_callback": answer, "elicitation_capabilities": forms}
