"""Servers write their schemas for other validators, and some write them wrong."""

from ..protocol.errors import UsageError
from ..protocol.jsontext import Json, JsonObject
from ..shapes.schemas import subschemas, validator_for

_MEMBERS = ("properties", "$defs", "definitions")


def fault_in(schema: JsonObject) -> str | None:
    """Why values cannot be checked against the schema, if they cannot."""
    try:
        validator_for(schema)
    except UsageError as error:
        return str(error)
    references = (each.get("$ref", "#") for each in subschemas(schema))
    return next((f"it refers to {it}" for it in references if not it.startswith("#")), None)


def loosened(schema: JsonObject) -> JsonObject:
    """The schema with each property that cannot be checked taking anything."""
    draft = {"$schema": schema["$schema"]} if "$schema" in schema else {}

    def loosen(member: Json) -> Json:
        if not fault_in(draft | {"properties": {"it": member}}):
            return member
        description = member.get("description") if isinstance(member, dict) else None
        return {"description": description} if isinstance(description, str) else {}

    members = {
        keyword: {name: loosen(member) for name, member in schema[keyword].items()}
        for keyword in _MEMBERS
        if isinstance(schema.get(keyword), dict)
    }
    return members if fault_in(schema | members) else schema | members
