"""OpenRouter's `reasoning_details`: joined as they stream in, and sifted when they are sent back."""

import logging

from ...jsontext import Json, JsonObject
from ..checks import json_text
from ..target import Target

_TEXT = "reasoning.text"
_VISIBLE_FIELD = {_TEXT: "text", "reasoning.summary": "summary"}
_MUST_BE_SIGNED = (None, "anthropic-claude-v1", "google-gemini-v1")

logger = logging.getLogger("terzetto.wire")


def entries_in(details: Json) -> list[JsonObject]:
    """A malformed entry spoils nothing but itself. One of an unknown type is kept."""
    return [
        entry
        for entry in (details if type(details) is list else ())
        if type(entry) is dict
        and type(entry.get("type")) is str
        and isinstance(entry.get(_VISIBLE_FIELD.get(entry["type"])), str | None)
    ]


def visible(entry: JsonObject) -> str:
    return (entry["type"] in _VISIBLE_FIELD and entry.get(_VISIBLE_FIELD[entry["type"]])) or ""


class Fragments:
    """Joins the consecutive fragments of one text or one summary."""

    def __init__(self) -> None:
        self._entries: list[tuple[JsonObject, list[str]]] = []
        self._is_open = False

    def add(self, entry: JsonObject, *, is_whole: bool) -> None:
        if self._is_open and _continues(self._entries[-1][0], entry):
            joined, pieces = self._entries[-1]
            for name, value in entry.items():
                if joined.get(name) in (None, ""):
                    joined[name] = value
        else:
            self._entries.append((entry, pieces := []))
        if text := visible(entry):
            pieces.append(text)
        # A signature that follows a text seals it.
        is_sealed = pieces and not text and entry.get("signature")
        self._is_open = entry["type"] in _VISIBLE_FIELD and not (is_sealed or is_whole)

    def joined(self) -> list[JsonObject]:
        return [
            {**entry, _VISIBLE_FIELD[entry["type"]]: "".join(pieces)} if pieces else entry
            for entry, pieces in self._entries
        ]


def _continues(earlier: JsonObject, entry: JsonObject) -> bool:
    return all(
        earlier.get(name) in (None, "") or entry.get(name) in (None, "", earlier[name])
        for name in ("type", "index", "id", "signature")
    )


def replayable(details: Json, target: Target) -> list[JsonObject]:
    """Upstreams refuse unsigned thinking, and a record that the request already has."""
    kept = []
    for entry in entries_in(details):
        if entry["type"] == _TEXT and not entry.get("signature"):
            if not entry.get("text"):
                continue
            if entry.get("format") in _MUST_BE_SIGNED:
                logger.info("unsigned reasoning is not sent back to %s", target.model)
                continue
        if identity := _identity(entry):
            if identity in target.seen:
                continue
            target.seen[identity] = None
        kept.append(entry)
    return kept


def _identity(entry: JsonObject) -> tuple[str, ...] | None:
    """Never the visible text alone, which two turns may well share."""
    match entry["type"]:
        case "reasoning.text":
            marks = [entry.get("signature")]
        case "reasoning.summary":
            marks = [entry.get("id"), entry.get("summary")]
        case "reasoning.encrypted":
            marks = [entry.get("id") or entry.get("data")]
        case "reasoning.server_tool_call":
            marks = [entry.get("tool_call_id"), entry.get("arguments"), entry.get("result")]
        case _:
            return None
    return (entry["type"], *map(json_text, marks)) if marks[0] else None
