"""What callers may pass as input."""

from collections.abc import Sequence
from typing import TypeAlias

from .protocol import history
from .protocol.errors import UsageError
from .protocol.items import Item, Message, Part, Text

# A list is of parts or of items. With a `Sequence` for each, mypy would take neither as a literal.
Input: TypeAlias = str | Part | Item | Sequence[str | Part | Item]


def to_items(input: Input | None) -> tuple[tuple[Item, ...], list[str]]:
    """Strings and parts make one user message. Items are a history, returned with the faults mended in it."""
    if input is None:
        return (), []
    if isinstance(input, str):
        return (Message("user", input),), []
    pieces = list(input) if isinstance(input, list | tuple) else [input]
    items = [piece for piece in pieces if isinstance(piece, Item)]
    if len(items) == len(pieces):
        return history.mend(items)
    parts = [
        Text(piece) if isinstance(piece, str) else piece for piece in pieces if isinstance(piece, str | Part)
    ]
    if len(parts) == len(pieces):
        return (Message("user", tuple(parts)),), []
    kinds = ", ".join(sorted({type(piece).__name__ for piece in pieces}))
    raise UsageError(
        f"input must be a string, a list of strings, images and files, or a list of items, not {kinds}. "
        "To read messages in an API's own format, see terzetto.formats."
    )
