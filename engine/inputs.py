"""What callers may pass as input."""

from collections.abc import Sequence
from typing import TypeAlias, get_args

from .protocol import history
from .protocol.errors import UsageError
from .protocol.items import Call, Item, Message, Output, Part, Role, Text

# A list is of parts or of items. With a `Sequence` for each, mypy would take neither as a literal.
Input: TypeAlias = str | Part | Item | Sequence[str | Part | Item]

_ROLES = get_args(Role)


def to_items(input: Input | None) -> tuple[tuple[Item, ...], list[str]]:
    """Strings and parts make one user message. Items are a history, returned with the faults mended in it."""
    if input is None:
        return (), []
    if isinstance(input, str):
        return (Message("user", input),), []
    pieces = list(input) if isinstance(input, list | tuple) else [input]
    items = [piece for piece in pieces if isinstance(piece, Item)]
    if len(items) == len(pieces):
        for item in items:
            _check_item(item)
        return history.mend(items)
    parts = [
        Text(piece) if isinstance(piece, str) else piece for piece in pieces if isinstance(piece, str | Part)
    ]
    if len(parts) == len(pieces):
        return (_check_item(Message("user", tuple(parts))),), []
    kinds = ", ".join(sorted({type(piece).__name__ for piece in pieces}))
    raise UsageError(
        f"input must be a string, a list of strings, images and files, or a list of items, not {kinds}. "
        "To read messages in an API's own format, see terzetto.formats."
    )


def _check_item(item: Item) -> Item:
    """Once it is journaled, a malformed item would fail every later run of its conversation."""
    if isinstance(item, Message) and item.role not in _ROLES:
        raise UsageError(f"a Message's role is one of {', '.join(_ROLES)}, not {item.role!r:.80}")
    if isinstance(item, Message | Output) and not _is_content(item.content):
        raise UsageError(
            f'the content of a {type(item).__name__} is a str, or a tuple of parts such as Text("...")'
        )
    if isinstance(item, Call) and not isinstance(item.arguments, str):
        raise UsageError(f"a Call's arguments are JSON text, not a {type(item.arguments).__name__}")
    return item


def _is_content(content: object) -> bool:
    if not isinstance(content, tuple | list):
        return isinstance(content, str)
    return all(isinstance(part, Part) and isinstance(getattr(part, "text", ""), str) for part in content)
