"""Typed final answers."""

import re
from typing import Any

from .protocol import jsontext
from .protocol.errors import InvalidArguments
from .protocol.model import OutputFormat
from .shapes import is_strict, shape_of
from .shapes.scalars import has_decimals

# Servers that do not enforce the format let a model fence its JSON.
_FENCED = re.compile(r"\s*```[a-zA-Z]*\s(.*)```\s*", re.DOTALL)
_WRAPPER = "value"


class OutputType:
    """Servers want an object at the root of a schema, so any other type is wrapped in one."""

    def __init__(self, wanted: Any) -> None:
        self._shape = shape_of(wanted)
        schema = dict(self._shape.schema)
        self._has_decimals = has_decimals(schema)
        self._is_wrapped = schema.get("type") != "object"
        if self._is_wrapped:
            definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {
                "type": "object",
                "properties": {_WRAPPER: schema},
                "required": [_WRAPPER],
                "additionalProperties": False,
                **definitions,
            }
        self.format = OutputFormat("answer", schema, is_strict(schema))

    def parse(self, text: str) -> Any:
        try:
            data = jsontext.decode(unfenced(text), exact=self._has_decimals)
        except ValueError as error:
            raise InvalidArguments(f"it is not valid JSON ({error})") from None
        if self._is_wrapped and isinstance(data, dict) and data.keys() == {_WRAPPER}:
            data = data[_WRAPPER]
        return self._shape.structure(data)


def unfenced(text: str) -> str:
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text
