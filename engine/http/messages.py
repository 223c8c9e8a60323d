"""HTTP/1.1 without I/O."""

from __future__ import annotations

import httptools
import httpx

# Bytes in a row that may be headers, chunk extensions or trailers.
MAX_OVERHEAD = 128 * 1024


def encode_head(request: httpx.Request) -> bytes:
    lines = [b"%b %b HTTP/1.1" % (request.method.encode(), request.url.raw_path)]
    lines += map(b": ".join, request.headers.raw)
    head = b"\r\n".join(lines) + b"\r\n\r\n"
    if not head.count(b"\r") == head.count(b"\n") == len(lines) + 1 or 0 in head:
        raise httpx.LocalProtocolError("a header holds a line break or a null byte")
    return head


class Reply:
    """One response, as far as it has arrived.

    A fault is kept and not raised, so that what came before it can be read however the bytes were split.

    Attributes:
        status: 0 until the headers are in.
        pieces: The part of the body that nobody has taken yet.
    """

    __slots__ = (
        "_ends_at_close",
        "_has_body",
        "_overhead",
        "_parser",
        "fault",
        "headers",
        "is_complete",
        "keeps_alive",
        "on_body",
        "pieces",
        "status",
    )

    def __init__(self, *, has_body: bool = True) -> None:
        self.status = 0
        self.headers: list[tuple[bytes, bytes]] = []
        self.pieces: list[bytes] = []
        self.is_complete = self.keeps_alive = False
        self.fault: str | None = None
        self._has_body = has_body
        self._ends_at_close = True
        self._overhead = 0
        # Called for every chunk, so it had better not be Python.
        self.on_body = self.pieces.append
        self._parser = httptools.HttpResponseParser(self)
        # Leniency is dangerous in a server, which a proxy may disagree with. h11 accepts these too.
        self._parser.set_dangerous_leniencies(
            lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )

    def feed(self, data: bytes) -> None:
        """Take the next bytes, or `b""` for the end of the connection."""
        if not data:
            self.keeps_alive = False
            self.is_complete |= bool(self.status) and self._ends_at_close
            self.fault = (
                f"the server closed the connection {'in mid-response' if self.status else 'unanswered'}"
            )
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keeps_alive = False
            self.fault = f"the response is not valid HTTP/1.1: {error}"
        if self.pieces:
            self._overhead = 0
        else:
            self._overhead += len(data)
            if self._overhead > MAX_OVERHEAD:
                self.fault = f"the response has more than {MAX_OVERHEAD} bytes of headers"

    def discard(self) -> None:
        """The parser refers back to us, and the garbage collector is dear when many tasks are alive."""
        del self._parser

    # What the parser calls.

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise httptools.HttpParserError("a second response to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            value = value.rstrip(b" \t")
            self.headers.append((name, value))
            name = name.lower()
            if name == b"content-length" or (name == b"transfer-encoding" and b"chunked" in value.lower()):
                self._ends_at_close = False

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            self.headers.clear()
            self._ends_at_close = True
        else:
            self.status = status
            self.is_complete = not self._has_body

    def on_message_complete(self) -> None:
        if self.status:
            self.is_complete = True
            self.keeps_alive = self._parser.should_keep_alive()
