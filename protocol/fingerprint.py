"""Identity for JSON values: equal values have equal fingerprints, however they were spelled."""

import hashlib

import rfc8785

from .jsontext import Json


def canonical(value: Json) -> bytes:
    """The value as RFC 8785 writes it."""
    return rfc8785.dumps(value)


def fingerprint(value: Json, tool: str | None = None) -> str:
    prefix = b"" if tool is None else f"{tool}\n".encode()
    return hashlib.sha256(prefix + canonical(value)).hexdigest()
