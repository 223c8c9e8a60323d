"""Types that pydantic describes and validates. It is imported only when a type of its own is met."""

import inspect
from typing import Any

from ..protocol import jsontext
from ..protocol.errors import UsageError
from ..protocol.jsontext import Json, JsonObject
from .nodes import Misfit, Node
from .scalars import JSON_TYPES
from .schemas import subschemas


def is_pydantic(thing: object) -> bool:
    return hasattr(thing, "__get_pydantic_core_schema__") or hasattr(thing, "__pydantic_validator__")


def pydantic_node(hint: Any, definitions: JsonObject) -> Node:
    import pydantic

    try:
        adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(hint)
        schema = adapter.json_schema()
    except pydantic.PydanticUserError as error:
        raise UsageError(f"pydantic cannot describe it: {error.message}") from None
    objects = [each for each in subschemas(schema) if "properties" in each]
    # pydantic drops unknown keys unless it is told otherwise, and can be told only for all models at once.
    options: dict[str, Any] = {}
    can_forbid = "extra" in inspect.signature(adapter.validate_json).parameters
    if can_forbid and not any(each.get("additionalProperties") for each in objects):
        options["extra"] = "forbid"
        for each in objects:
            each["additionalProperties"] = False
    _share_definitions(schema, definitions)

    def read(value: Json, _: object) -> Any:
        try:
            return adapter.validate_json(jsontext.encode(value), **options)
        except pydantic.ValidationError as error:
            raise Misfit(*[(each["loc"], each["msg"]) for each in error.errors()]) from None

    kinds = tuple(kind for kind, name in JSON_TYPES.items() if schema.get("type", name) == name)
    return Node(schema, read, lambda value: isinstance(hint, type) and isinstance(value, hint), kinds)


def _share_definitions(schema: JsonObject, definitions: JsonObject) -> None:
    """Move its `$defs` to those of the whole, renamed if the names are taken there."""
    own, suffix = schema.get("$defs", {}), ""
    if any(definitions.get(name, each) != each for name, each in own.items()):
        suffix = f"_{len(definitions)}"
    for each in subschemas(schema):
        each.pop("title", None)
        each.pop("discriminator", None)
        if "$ref" in each:
            each["$ref"] += suffix
    definitions.update({name + suffix: each for name, each in schema.pop("$defs", {}).items()})
