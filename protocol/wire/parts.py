"""What the three APIs have in common when they write content."""

from collections.abc import Callable, Sequence

from ..items import Content, Item, Message, OpaquePart, Output, Part, Reasoning, Text, text_of
from ..jsontext import JsonObject
from .target import Target


def write_content(
    item: Message | Output, target: Target, write: Callable[[Part, Target], JsonObject]
) -> str | list[JsonObject]:
    """Parts that only another API knows are left out. Its lists of mere text become a string."""
    content = item.content
    if isinstance(content, str):
        return content
    parts = [part for part in content if type(part) is not OpaquePart or part.native.api == target.api]
    if not parts or (item.native and item.native.api != target.api and is_text(tuple(parts))):
        return text_of(content)
    return [write(part, target) for part in parts]


def as_parts(content: Content) -> tuple[Part, ...]:
    if isinstance(content, str):
        return (Text(content),) if content else ()
    return content


def is_text(content: Content) -> bool:
    return isinstance(content, str) or all(type(part) is Text for part in content)


def split_data_url(url: str) -> tuple[str, str] | None:
    """The media type and the base64 text of a `data:` URL."""
    head, _, data = url.partition(",")
    if head.startswith("data:") and head.endswith(";base64"):
        return head[5:].partition(";")[0], data
    return None


def without_dangling_reasoning(turn: Sequence[Item], target: Target) -> Sequence[Item]:
    """Servers refuse reasoning that led to nothing, as a reply cut by the token limit leaves it."""
    end = len(turn)
    while end and type(turn[end - 1]) is Reasoning and not target.is_export:
        end -= 1
    return turn[:end]
