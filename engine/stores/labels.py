"""A JSON object kept in a conversation's labels, in as many pieces as it takes."""

import json
from collections.abc import Mapping
from typing import Any

from .names import MAX_LENGTH

# The prefixes of the labels that are Terzetto's own.
CLI = "cli."
FLEET = "fleet."


def as_labels(prefix: str, value: Mapping[str, Any]) -> dict[str, str]:
    text = json.dumps(value)
    return {
        f"{prefix}{at // MAX_LENGTH:03}": text[at : at + MAX_LENGTH] for at in range(0, len(text), MAX_LENGTH)
    }


def recalled(prefix: str, labels: Mapping[str, str]) -> dict[str, Any]:
    """Labels are never removed, so the pieces of a longer, earlier text may follow."""
    text = "".join([labels[name] for name in sorted(labels) if _is_piece(name, prefix)])
    try:
        return dict(json.JSONDecoder().raw_decode(text)[0])
    except (ValueError, TypeError):
        return {}


def without_ours(labels: Mapping[str, str]) -> dict[str, str]:
    return {name: it for name, it in labels.items() if not (_is_piece(name, CLI) or _is_piece(name, FLEET))}


def _is_piece(name: str, prefix: str) -> bool:
    return name.startswith(prefix) and name.removeprefix(prefix).isdigit()
