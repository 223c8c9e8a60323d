"""Joins a character that a server, cutting its text in UTF-16, has split between two deltas."""

import re

_FIRST_HALF = re.compile(rb'(?<!\\)((?:\\\\)*+)(\\u[dD][89abAB][0-9a-fA-F]{2})"')
_SECOND_HALF = re.compile(rb'(?<=[:\s]")(?=\\u[dD][c-fC-F])')


def rejoin(payloads: list[bytes]) -> tuple[list[bytes], bytes]:
    """The events with each half moved to its other, and a last event that must wait for the next."""
    joined = list(payloads)
    for index, payload in enumerate(joined):
        if b"delta" not in payload or not (first := _FIRST_HALF.search(payload)):
            continue
        if index == len(joined) - 1:
            return joined[:-1], payload
        following = joined[index + 1]
        if second := _SECOND_HALF.search(following):
            joined[index] = payload[: first.start(2)] + payload[first.end(2) :]
            joined[index + 1] = following[: second.start()] + first[2] + following[second.start() :]
    return joined, b""
