"""Text from models, tools and stores, made unable to act on a terminal."""

import re

from ..protocol import jsontext
from ..protocol.jsontext import Json
from ..protocol.usage import Usage

# Controls but tab and line feed, marks that reorder or hide text, and lone surrogates.
_ACTIVE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)


def inert(text: str) -> str:
    """The text with each character that a terminal would act on spelled out, as in `\\x1b`."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, longest: int = 200) -> str:
    line = inert(" ".join(text[: 4 * longest].split()))
    return line if len(line) <= longest and len(text) <= 4 * longest else f"{line[: longest - 1]}…"


def briefly(arguments: str) -> str:
    """A call's arguments, for a line in a tree."""
    try:
        value = jsontext.decode(arguments)
    except ValueError:
        return one_line(arguments)
    if not isinstance(value, dict):
        return one_line(arguments)
    return one_line(" ".join([f"{name}={jsontext.dumps(each)}" for name, each in value.items()]))


def in_full(arguments: Json) -> str:
    """A call's arguments for whoever must approve them, so nothing is cut."""
    return "\n".join(
        [
            f"  {inert(jsontext.dumps(name)[1:-1])}: {inert(jsontext.dumps(each))}"
            for name, each in arguments.items()
        ]
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spent(usage: Usage) -> str:
    cost = "" if usage.cost is None else f" ${usage.cost:,.{4 if usage.cost < 1 else 2}f}"
    return counted(usage.total_tokens, "token") + cost if usage.total_tokens or cost else ""
