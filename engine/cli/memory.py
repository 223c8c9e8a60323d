"""Keeps a run's options in its labels, so that a resume asks the same server under the same limits."""

import json
from collections.abc import Mapping
from typing import Any

from ..stores.names import MAX_LENGTH

LABEL_PREFIX = "cli."


def as_labels(choices: dict[str, Any]) -> dict[str, str]:
    kept = {name: value for name, value in choices.items() if value is not None}
    if "base_url" in kept:
        kept["base_url"] = kept["base_url"].partition("?")[0]  # A query can hold a key.
    text = json.dumps(kept)
    return {
        f"{LABEL_PREFIX}{at // MAX_LENGTH:03}": text[at : at + MAX_LENGTH]
        for at in range(0, len(text), MAX_LENGTH)
    }


def recalled(labels: Mapping[str, str]) -> dict[str, Any]:
    """Labels are never removed, so the pieces of a longer, earlier text may follow."""
    text = "".join([labels[name] for name in sorted(labels) if name.startswith(LABEL_PREFIX)])
    try:
        return dict(json.JSONDecoder().raw_decode(text)[0])
    except (ValueError, TypeError):
        return {}
