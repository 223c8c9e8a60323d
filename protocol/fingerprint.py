"""Identity for JSON values: equal values have equal fingerprints, however they were spelled.

The encoding is RFC 8785, extended to the two things that JSON text can hold and the RFC cannot. A
lone surrogate is escaped. An integer beyond 2**53 is written in hexadecimal, so that it is confused
neither with its neighbours nor with a float that rounds to the same digits.
"""

import hashlib
from json.encoder import encode_basestring as _quoted

import rfc8785

from .jsontext import MAX_DEPTH, Json

_SAFE_INTEGER = 2**53 - 1
# Room for the deepest value that we parse, inside whatever is signed along with it.
_MAX_DEPTH = 2 * MAX_DEPTH


def canonical(value: Json, *, max_depth: int = _MAX_DEPTH) -> bytes:
    """Different values have different bytes.

    Raises `ValueError` for what is not JSON: another type, a non-finite number or a cycle.
    """
    return _written(value, max_depth).encode("utf-8", "backslashreplace")


def fingerprint(value: Json, tool: str | None = None) -> str:
    """The SHA-256 of a value or, with a `tool`, of a call to it."""
    return digest(canonical(value), tool)


def digest(encoded: bytes, tool: str | None = None) -> str:
    """The fingerprint of a value that is already `canonical`."""
    prefix = b"" if tool is None else f"{tool}\n".encode("utf-8", "surrogatepass")
    return hashlib.sha256(prefix + encoded).hexdigest()


def _written(value: Json, room: int) -> str:
    if isinstance(value, str):
        return _quoted(value)
    if type(value) is int:
        return str(value) if -_SAFE_INTEGER <= value <= _SAFE_INTEGER else hex(value)
    if not isinstance(value, (dict, list, tuple)):
        return rfc8785.dumps(value).decode()
    if not room:
        raise ValueError("the value nests too deeply, or contains itself")
    if not isinstance(value, dict):
        return f"[{','.join([_written(each, room - 1) for each in value])}]"
    try:
        keys = sorted(value, key=None if "".join(value).isascii() else _code_units)
    except TypeError:
        raise ValueError("the keys of an object must be strings") from None
    return "{" + ",".join([f"{_quoted(key)}:{_written(value[key], room - 1)}" for key in keys]) + "}"


def _code_units(key: str) -> bytes:
    return key.encode("utf-16be", "surrogatepass")
