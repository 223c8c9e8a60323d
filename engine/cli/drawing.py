"""Draws an outline in a given number of lines, at a cost that does not grow with the tree."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from rich.console import Console, Group
from rich.text import Text

from .outline import Node, Outline
from .text import spent

_LOOKS = {
    "running": ("●", "cyan"),
    "waiting": ("?", "yellow"),
    "queued": ("○", "dim"),
    "done": ("✓", "green"),
    "cancelled": ("■", "dim"),
    "stopped": ("■", "yellow"),
}
_TROUBLE = ("✗", "red")
_SELF_EVIDENT = ("running", "queued", "done")
_LEAST_OF_EACH = 3


def draw(outline: Outline, height: int, width: int | None = None) -> list[Text]:
    """The tree, and a line of totals. Without a `width`, no line is cut."""
    root = outline.root
    lines = [
        _line("", root, width),
        *_below(root, max(height - 2, 0), "", width),
        Text(outline.totals, "dim"),
    ]
    for line in lines if width else ():
        line.truncate(width or 0, overflow="ellipsis")
    return lines


def print_tree(outline: Outline, height: int) -> None:
    console = Console()
    console.print(
        Group(*draw(outline, height, console.width if console.is_terminal else None)), soft_wrap=True
    )


def _line(branch: str, node: Node, width: int | None) -> Text:
    mark, colour = _LOOKS.get(node.state, _TROUBLE)
    label = Text(node.label)
    label.stylize("bold", 0, len(node.name))
    note = Text(node.note if node.state in _SELF_EVIDENT else node.verdict, colour)
    usage = Text(spent(node.tally.usage()), "dim")
    if width:
        # The arguments give way first, then the note.
        room = max(width - len(branch) - len(usage) - 6, 12)
        label.truncate(max(room - note.cell_len, room // 2), overflow="ellipsis")
        note.truncate(max(room - label.cell_len, 1), overflow="ellipsis")
    return Text.assemble(
        (branch, "dim"), (f"{mark} ", colour), Text("  ").join(filter(None, (label, note, usage)))
    )


def _below(node: Node, room: int, indent: str, width: int | None) -> Iterator[Text]:
    if not (node.size and room):
        return
    shown = _pick(node, room)
    hidden = Counter({state: len(group) for state, group in node.children.items()})
    hidden -= Counter(child.state for child in shown)
    if len(shown) < room:
        hidden += Counter(queued=node.unstarted)
    shares = _share(room - len(shown) - bool(hidden), shown)
    shown.sort(key=lambda child: [(len(number), number) for number in child.key.split(".")])
    for child in shown:
        is_last = child is shown[-1] and not hidden
        yield _line(indent + ("└─ " if is_last else "├─ "), child, width)
        yield from _below(child, shares[child], indent + ("   " if is_last else "│  "), width)
    if hidden:
        states = ", ".join(f"{number:,} {state}" for state, number in hidden.most_common())
        summary = f"more: {states}" if len(hidden) > 1 else f"more {next(iter(hidden))}"
        yield Text(f"{indent}└─ {hidden.total():,} {summary}", "dim")


def _pick(node: Node, room: int) -> list[Node]:
    """The children worth a line, most urgent first: waiting, gone wrong, running, lately done."""
    groups = node.children
    if node.size <= room:
        return [child for group in groups.values() for child in group]
    order = ["waiting", *(state for state in groups if state not in ("waiting", *_SELF_EVIDENT)), "running"]
    heads = [list(islice(groups[state], room)) for state in order]
    # A flood of one kind must not hide the others.
    urgent = [child for head in heads for child in head[:_LEAST_OF_EACH]]
    urgent += [child for head in heads for child in head[_LEAST_OF_EACH:]]
    calm: Iterable[Node] = (*islice(reversed(groups["done"]), room), *islice(groups["queued"], room))
    picked: list[Node] = []
    lines = 1  # The summary of the rest.
    for child in (*urgent, *calm):
        if lines >= room:
            break
        picked.append(child)
        lines += 1 + (min(child.size, room // 2) if child.state in ("running", "waiting") else 0)
    return picked


def _share(spare: int, children: list[Node]) -> dict[Node, int]:
    """Lines for what is below each child. Those that are done get only what shows them whole."""
    shares = dict.fromkeys(children, 0)
    busy = sorted((child for child in children if child.state != "done"), key=lambda child: child.size)
    for position, child in enumerate(busy):
        shares[child] = min(child.size, spare // (len(busy) - position))
        spare -= shares[child]
    for child in children:
        if child.state == "done" and (child.size <= spare or spare > _LEAST_OF_EACH):
            shares[child] = min(child.size, spare)
            spare -= shares[child]
    return shares
