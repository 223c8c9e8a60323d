"""Keeps credentials out of what a server sends back, since some quote the request in their errors."""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, urlsplit

from ..protocol.errors import ProviderError

MASK = "[redacted]"
# Anything shorter is a stand-in such as "ollama", which an answer may well contain.
SHORTEST_REAL_KEY = 20
_SHORTEST_MASKED = 4
_NAMES_A_SECRET = re.compile("auth|key|token|secret|cookie|passw|sig", re.IGNORECASE)


def credentials_in(url: str, headers: Mapping[str, str]) -> list[str]:
    """Without a scheme such as `Bearer`, and the longest first, as one may contain another."""
    fields = [*headers.items(), *parse_qsl(urlsplit(url).query)]
    values = {re.sub(r"^[\w-]+ +", "", value) for name, value in fields if _NAMES_A_SECRET.search(name)}
    return sorted(values, key=len, reverse=True)


class Secrets:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        values = credentials_in(url, headers)
        self.credentials = frozenset(values)
        self._all = [value for value in values if len(value) >= _SHORTEST_MASKED]
        self._real = [value.encode() for value in self._all if len(value) >= SHORTEST_REAL_KEY]

    def mask(self, data: bytes) -> bytes:
        for secret in self._real:
            data = data.replace(secret, MASK.encode())
        return data

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """The part of a stream that is safe to read, and an end that may be the start of a key.

        A key has no line break, and an event ends in one, so no event is held up.
        """
        if not self._real:
            return data, b""
        data = self.mask(data)
        cut = max(data.rfind(b"\n") + 1, data.rfind(b"\r") + 1, len(data) - len(self._real[0]))
        return data[:cut], data[cut:]

    def mask_error(self, error: ProviderError) -> ProviderError:
        """A new error, with no cause or context that could hold the original's text."""
        return ProviderError(
            self._mask_text(error.message),
            status=error.status,
            code=error.code and self._mask_text(error.code),
            failure=error.failure,
            retry_after=error.retry_after,
            window=error.window,
            usage=error.usage,
        )

    def _mask_text(self, text: str) -> str:
        for secret in self._all:
            if len(secret) >= SHORTEST_REAL_KEY:
                text = text.replace(secret, MASK)
            elif secret in text:
                text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", MASK, text)
        return text
