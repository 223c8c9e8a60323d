"""Ways to make a history shorter that leave it valid: every call stays with its output."""

from collections.abc import Iterable, Iterator, Sequence

from attrs import evolve

from . import history, notices
from .items import Call, Content, Item, Message, Output, Text, text_of

CHARS_PER_TOKEN = 4
_MIN_RESULT_CHARS = 80
_AUTOMATIC = (notices.SUMMARY, notices.LATE_RESULTS, notices.ANSWER_AGAIN, notices.GO_ON)


def tokens(items: Iterable[Item]) -> int:
    return sum(map(history.size, items))


def split(items: Sequence[Item], keep: int) -> tuple[list[Item], list[Item]]:
    """The old turns, and the latest that fit in `keep` tokens: at least the last one."""
    cut, size = len(items), 0
    for index in reversed(range(len(items))):
        size += history.size(items[index])
        if size > keep and cut < len(items):
            break
        if index == 0 or _starts_turn(items[index - 1], items[index]):
            cut = index
    return list(items[:cut]), list(items[cut:])


def _starts_turn(previous: Item, item: Item) -> bool:
    # A response is never divided: its reasoning is signed together with its calls.
    return type(item) is not Output and (_is_input(item) or _is_input(previous) or type(previous) is Output)


def _is_input(item: Item) -> bool:
    return type(item) is Message and item.role != "assistant"


def _is_automatic(item: Item, notice: str) -> bool:
    return type(item) is Message and item.role == "user" and item.text.startswith(notice)


def ends_with_input(items: Sequence[Item]) -> bool:
    return _is_input(items[-1])


def _is_request(item: Item) -> bool:
    return type(item) is Message and item.role == "user" and not item.text.startswith(_AUTOMATIC)


def _requests_under_way(items: Sequence[Item]) -> Iterator[Item]:
    """What the user has said since the model last left off: a request, and any steering after it."""
    for start in reversed(range(len(items))):
        previous = items[start - 1]
        follows_answer = type(previous) is Message and previous.role == "assistant"
        if start == 0 or (follows_answer and _is_request(items[start])):
            yield from filter(_is_request, items[start:])
            return


def pin(old: Sequence[Item], recent: Sequence[Item], limit: int) -> tuple[list[Item], list[Item]]:
    """What a summary must not stand in for, and the rest of the old items.

    That is instructions, the first request and the requests under way. Each of the last two has `limit`.
    """
    first = next((item for item in old if type(item) is Message and item.role == "user"), None)
    if first and (history.size(first) > limit or _is_automatic(first, notices.SUMMARY)):
        first = None
    kept = {id(first)}
    for request in _requests_under_way([*old, *recent]):
        if request is not first and (size := history.size(request)) <= limit:
            kept.add(id(request))
            limit -= size
    pinned: list[Item] = []
    rest: list[Item] = []
    for item in old:
        is_instruction = type(item) is Message and item.role in ("system", "developer")
        (pinned if is_instruction or id(item) in kept else rest).append(item)
    return pinned, rest


def cap_results(items: Sequence[Item], limit: int) -> list[Item]:
    """Cut the results among these items to `limit` tokens in all. The longest give way first."""
    sizes = [size for item in items for size in _result_sizes(item)]
    left = limit * CHARS_PER_TOKEN
    for done, size in enumerate(sorted(sizes)):
        if size > (fair := left // (len(sizes) - done)):
            return [_capped(item, max(fair, _MIN_RESULT_CHARS)) for item in items]
        left -= size
    return list(items)


def _result_sizes(item: Item) -> list[int]:
    if type(item) is Output:
        return [history.size(item) * CHARS_PER_TOKEN]
    if type(item) is Message and _is_automatic(item, notices.LATE_RESULTS):
        return [len(line) for line in item.text.split("\n")[1:]]
    return []


def _capped(item: Item, chars: int) -> Item:
    if max(_result_sizes(item), default=0) <= chars:
        return item
    if type(item) is Output:
        capped = evolve(item, content=notices.cut(_as_text(item.content), chars), native=None)
        return capped if history.size(capped) < history.size(item) else item
    assert type(item) is Message
    notice, *results = item.text.split("\n")
    # Each result stays on a line of its own, so that none can pose as another.
    text = "\n".join([notice, *(notices.cut(line, chars).replace("\n", " ") for line in results)])
    return Message("user", text if isinstance(item.content, str) else (Text(text), *item.content[1:]))


def _as_text(content: Content) -> str:
    left_out = 0 if isinstance(content, str) else sum(not hasattr(part, "text") for part in content)
    return text_of(content) + (f" [attachments left out: {left_out}]" if left_out else "")


def as_record(items: Iterable[Item]) -> str:
    """The items as plain text, which any model can read without their tools or signatures."""
    lines = []
    for item in items:
        match item:
            case Message():
                lines.append(f"[{item.role}] {_as_text(item.content)}")
            case Call():
                lines.append(f"[call {item.call_id}] {item.name} {item.arguments}")
            case Output():
                lines.append(f"[result of {item.call_id}] {_as_text(item.content)}")
    return "\n".join(lines)


def replacement(before: Sequence[Item], after: Sequence[Item]) -> tuple[tuple[Item, ...], int]:
    """What stands in for how many of the first items. The end that they share is not journaled again."""
    same = 0
    while same < min(len(before), len(after)) and before[-1 - same] is after[-1 - same]:
        same += 1
    return tuple(after[: len(after) - same]), len(before) - same
