"""Damage that gets past a JSON parser, as flipped bytes seldom do."""

import json
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from terzetto.protocol import wire
from tests.protocol.wire.replies import places

_ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1,
    2**63,
    10**400,
    1e308,
    0.5,
    "",
    " ",
    "{",
    "{}",
    "\ud83d",
    "\0",
    [],
    {},
    [None],
    [{}],
]
_ODD_BYTES = [
    *(
        b"\r",
        b"\n",
        b"\r\n",
        b"\n\n",
        b"\xff",
        b"\xed\xa0\x80",
        b"\0",
        b":",
        b" ",
        b"-1",
        b"9" * 30,
        b"[" * 2000,
    ),
    *(b"\\ud83d", b"data: [DONE]\n\n", b"event: error\n", b"Transfer-Encoding: chunked\r\n"),
]


@cache
def _words():
    """Every name and value that the codecs look for."""
    source = "".join(path.read_text("utf-8") for path in sorted(Path(wire.__file__).parent.rglob("*.py")))
    return sorted(
        {"".join(found) for found in re.findall(r'"([a-z_.]+)"|^    ([a-z_]+): ', source, re.MULTILINE)}
    )


def mutated(data, chance):
    lines = data.splitlines(keepends=True) or [b""]
    at = chance.randrange(len(lines))
    match chance.randrange(10):
        case 0:
            del lines[at]
        case 1:
            lines.insert(chance.randrange(len(lines)), lines[at] + b"\n")
        case 2 | 3:
            lines[at] = _with_odd_bytes(lines[at], chance)
        case _:
            at = chance.choice([number for number, line in enumerate(lines) if b"{" in line] or [at])
            lines[at] = _with_odd_json(lines[at], chance) or _with_odd_bytes(lines[at], chance)
    return b"".join(lines)


def _with_odd_bytes(line, chance):
    at = chance.randint(0, len(line))
    return line[:at] + chance.choice([*_ODD_BYTES, chance.randbytes(2)]) + line[at + chance.randrange(3) :]


def _with_odd_json(line, chance):
    name, brace, text = line.partition(b"{")
    with suppress(ValueError, RecursionError, IndexError):
        value = json.loads(brace + text)
        holder, key = chance.choice(places(value))
        match chance.randrange(4):
            case 0:
                del holder[key]
            case 1 if isinstance(holder, dict):
                holder[chance.choice(_words())] = _odd_value(holder[key], chance)
            case _:
                holder[key] = _odd_value(holder[key], chance)
        return name + json.dumps(value).encode() + b"\n"
    return None


def _odd_value(neighbour, chance):
    value = chance.choice([chance.choice(_ODD_VALUES), chance.choice(_words()), neighbour])
    return chance.choice([value, value, [value], {chance.choice(_words()): value}])
