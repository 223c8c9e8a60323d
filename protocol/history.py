"""Makes a history from elsewhere valid: each call followed by exactly one output, in call order."""

from collections.abc import Container, Iterable

from attrs import evolve

from . import notices
from .items import Call, Item, Message, Output


def mend(items: Iterable[Item]) -> tuple[tuple[Item, ...], list[str]]:
    """The valid history, and a line for each fault mended. Mending that history changes nothing."""
    items = list(items)
    outputs, faults = _outputs_by_call(items)
    mended: list[Item] = []
    owed: list[Output] = []
    for index, item in enumerate(items):
        if type(item) is Output or (type(item) is Message and item.role != "assistant"):
            mended += owed
            owed = []
        if type(item) is Call:
            if index not in outputs:
                faults.append(f"call {item.call_id!r} had no output, and is reported as interrupted")
                outputs[index] = Output(item.call_id, notices.error_text(notices.INTERRUPTED), is_error=True)
            owed.append(outputs[index])
        if type(item) is not Output:
            mended.append(item)
    return (*mended, *owed), faults


def _outputs_by_call(items: list[Item]) -> tuple[dict[int, Output], list[str]]:
    """Ids repeat across turns, so an output belongs to the latest turn's first open call with its id."""
    outputs: dict[int, Output] = {}
    faults: list[str] = []
    unanswered: dict[str, list[int]] = {}
    this_turn: set[str] = set()
    for index, item in enumerate(items):
        if type(item) is Call:
            if item.call_id not in this_turn:
                unanswered[item.call_id] = []
            this_turn.add(item.call_id)
            unanswered[item.call_id].append(index)
        elif type(item) is Output:
            this_turn.clear()
            if unanswered.get(item.call_id):
                outputs[unanswered[item.call_id].pop(0)] = item
            else:
                faults.append(f"the output for {item.call_id!r} answers no open call, and was left out")
        elif type(item) is Message and item.role != "assistant":
            this_turn.clear()
    return outputs, faults


def with_unique_ids(items: tuple[Item, ...], taken: Container[str], position: int) -> tuple[Item, ...]:
    """A response's items, with a new id for each call whose own is missing or not its alone."""
    seen: set[str] = set()
    renamed: dict[int, Call] = {}
    for index, item in enumerate(items):
        if type(item) is Call:
            call_id = item.call_id
            if not call_id or call_id in seen or call_id in taken:
                call_id = f"call_{position}_{index}"
                while call_id in seen or call_id in taken:
                    call_id += "x"
                renamed[index] = evolve(item, call_id=call_id)
            seen.add(call_id)
    return tuple([renamed.get(index, item) for index, item in enumerate(items)]) if renamed else items


def size(item: Item) -> int:
    """A rough count of an item's tokens."""
    match item:
        case Message(content=content) | Output(content=content):
            if isinstance(content, str):
                return 4 + len(content) // 4
            return 4 + sum(len(part.text) // 4 if hasattr(part, "text") else 1000 for part in content)
        case Call():
            return 8 + len(item.arguments) // 4
    return 50
