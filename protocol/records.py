"""Journals and events as JSON. The classes know nothing of this; one converter does."""

import functools
import re
import typing
import zlib
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from . import jsontext
from .entries import Entry
from .errors import InvalidJournal, UnsupportedVersion
from .fingerprint import canonical
from .items import Content, Item, Part
from .jsontext import Json, JsonObject
from .pending import Pending

if TYPE_CHECKING:
    import cattrs

VERSION = 1
_HEAD = b"%d %%08x " % VERSION
_HEAD_LENGTH = len(_HEAD % 0)


@functools.cache
def tag(cls: type) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()


@functools.cache
def converter() -> "cattrs.Converter":
    # Importing cattrs and making its hooks takes longer than a run that stores nothing.
    import cattrs

    made = cattrs.Converter(omit_if_default=True, detailed_validation=False)
    for exact in (str, int, bool):
        made.register_structure_hook(exact, _exactly)
    made.register_structure_hook(float, _number)
    made.register_structure_hook_factory(_is_tuple, lambda hint: _tuple_reader(made, hint))
    # What is typed as JSON already is JSON.
    made.register_unstructure_hook_func(lambda hint: hint is Any or hint == JsonObject, lambda value: value)
    _tag_union(made, Part)
    parts = tuple[Part, ...]
    write_parts, read_parts = made.get_unstructure_hook(parts), made.get_structure_hook(parts)
    made.register_unstructure_hook(Content, lambda it: it if type(it) is str else write_parts(it))
    made.register_structure_hook(Content, lambda it, _: it if type(it) is str else read_parts(it, parts))
    read_pending = made.get_structure_hook(Pending)
    made.register_structure_hook(Pending, lambda it, _: _answerable(read_pending(it, Pending)))
    _tag_union(made, Item)
    _tag_union(made, Entry)
    return made


def _exactly(value: object, wanted: type) -> Any:
    if type(value) is not wanted:
        raise TypeError(f"{value!r} is not {wanted.__name__}")
    return value


def _number(value: object, _: type) -> float:
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise TypeError(f"{value!r} is not a number")
    return float(value)


def _is_tuple(hint: object) -> bool:
    return typing.get_origin(hint) is tuple


def _tuple_reader(made: "cattrs.Converter", hint: Any) -> Callable[[Any, Any], tuple[Any, ...]]:
    """cattrs takes any iterable, and so would read a damaged `""` or `{}` as no items."""
    member = typing.get_args(hint)[0]
    read = made.get_structure_hook(member)
    return lambda value, _: tuple([read(each, member) for each in _exactly(value, list)])


def _answerable(pending: Pending) -> Pending:
    canonical(pending.arguments, max_depth=2 * jsontext.MAX_DEPTH - 1)  # As signing will, one level down.
    return pending


def _tag_union(made: "cattrs.Converter", union: Any) -> None:
    """Write each member with its `is`. Hooks are made on first use, as few journals need them all."""
    members = {tag(member): member for member in typing.get_args(union)}
    tags = {member: name for name, member in members.items()}
    writer: Callable[[type], Any] = functools.cache(made.get_unstructure_hook)
    reader: Callable[[type], Any] = functools.cache(made.get_structure_hook)

    def write(value: Any) -> JsonObject:
        return {"is": tags[type(value)], **writer(type(value))(value)}

    def read(data: JsonObject, _: object) -> Any:
        member = members[data["is"]]
        return reader(member)(data, member)

    made.register_unstructure_hook(union, write)
    made.register_structure_hook(union, read)


@functools.cache
def _hooks() -> tuple[Callable[[Entry], JsonObject], Callable[[Json, Any], Entry]]:
    return converter().get_unstructure_hook(Entry), converter().get_structure_hook(Entry)


def to_data(entry: Entry) -> JsonObject:
    return _hooks()[0](entry)


def from_data(data: Iterable[Json], journal: str, first: int = 0) -> list[Entry]:
    """Raises `InvalidJournal` rather than skip an entry."""
    structure = _hooks()[1]
    entries: list[Entry] = []
    try:
        for each in data:
            entries.append(structure(each, Entry))
    except Exception as error:
        why = f"{type(error).__name__}: {error}"
        raise InvalidJournal(f"{where(first + len(entries), journal)} is damaged: {why:.300}") from None
    return entries


def write(entry: Entry, route: str = "") -> bytes:
    """A record for a store: the format's version, a checksum and the entry."""
    body = jsontext.encode(to_data(entry))
    return _head(route, body) + body


def _head(route: str, body: bytes) -> bytes:
    """The checksum covers the route, so that a record cannot pass for another journal's."""
    return _HEAD % zlib.crc32(body, zlib.crc32(route.encode()) if route else 0)


def verify(log: Iterable[tuple[str, bytes]], journal: str, first: int = 0) -> list[bytes]:
    """The entries as JSON text. Raises `InvalidJournal`, naming the journal and the position."""
    bodies: list[bytes] = []
    for route, record in log:
        body = record[_HEAD_LENGTH:] if isinstance(record, bytes) else b""
        if not (body and isinstance(route, str) and record.startswith(_head(route, body))):
            raise _fault_in(record, where(first + len(bodies), journal))
        bodies.append(body)
    return bodies


def _fault_in(record: object, place: str) -> InvalidJournal:
    if not isinstance(record, bytes):
        return InvalidJournal(f"{place} is damaged: it is not bytes")
    version = record.partition(b" ")[0]
    if not version.isdigit():
        return InvalidJournal(f"{place} is damaged: it has no version")
    if int(version[:18]) != VERSION:
        return UnsupportedVersion(int(version[:18]), VERSION, place)
    return InvalidJournal(f"{place} is damaged: its checksum is wrong")


def parse(bodies: Iterable[bytes], journal: str, first: int = 0) -> list[Entry]:
    """The entries of what `verify` gave."""
    return from_data((jsontext.decode(body, max_depth=None) for body in bodies), journal, first)


def read(log: Iterable[tuple[str, bytes]], journal: str, first: int = 0) -> list[Entry]:
    return parse(verify(log, journal, first), journal, first)


def where(position: int, journal: str) -> str:
    return f"record {position} of {journal!r}"
