"""Server-sent events. Only their data is passed on, as all three APIs repeat the event's name in it."""

import re

from .. import jsontext
from ..errors import ProviderError

MAX_EVENT_BYTES = 32 * 2**20

_USUAL_EVENT = re.compile(rb"^(?:event: (?!error\n).*+\n)?+data: (\S.*+)\n\n", re.MULTILINE)


class EventSplitter:
    __slots__ = ("_after_cr", "_partial")

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        """The data of each event that these bytes complete."""
        if self._after_cr or b"\r" in data:
            data = self._with_line_feeds(data)
        if partial := self._partial:
            if b"\n\n" not in data and not (data.startswith(b"\n") and partial.endswith(b"\n")):
                partial += data
                refuse_oversized(len(partial))
                return []
            data = b"".join((partial, data))
            partial.clear()
        if not data.endswith(b"\n\n"):
            data, blank_line, remainder = data.rpartition(b"\n\n")
            data += blank_line
            partial += remainder
        pieces = _USUAL_EVENT.split(data)
        payloads = _line_by_line(data) if any(pieces[::2]) else pieces[1::2]
        if len(data) + len(partial) > MAX_EVENT_BYTES:
            refuse_oversized(max([len(partial), *map(len, payloads)]))
        return payloads

    def _with_line_feeds(self, data: bytes) -> bytes:
        if not data:
            return data
        completes_crlf = self._after_cr and data.startswith(b"\n")
        self._after_cr = data.endswith(b"\r")
        return data[completes_crlf:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def refuse_oversized(size: int) -> None:
    if size > MAX_EVENT_BYTES:
        raise ProviderError(f"the server sent an event of more than {MAX_EVENT_BYTES >> 20} MiB")


def _line_by_line(data: bytes) -> list[bytes]:
    payloads = []
    lines: list[bytes] = []
    is_error = False
    for line in data.split(b"\n"):
        name, _, value = line.partition(b":")
        if name == b"data":
            lines.append(value.removeprefix(b" "))
        elif name == b"error":  # Older llama.cpp.
            payloads.append(_as_error(value))
        elif name == b"event":
            is_error = value.removeprefix(b" ") == b"error"
        elif not line:
            if (payload := b"\n".join(lines)).strip():
                # Some gateways say that an event is an error in its name alone.
                payloads.append(_as_error(payload) if is_error and b'"error"' not in payload else payload)
            lines, is_error = [], False
    return payloads


def _as_error(text: bytes) -> bytes:
    return jsontext.encode({"error": text.decode(errors="replace")})
