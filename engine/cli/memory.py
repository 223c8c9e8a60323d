"""Keeps a run's options in its labels, so that a resume asks the same server under the same limits."""

from collections.abc import Mapping
from typing import Any

from ..stores import labels as spread


def as_labels(choices: dict[str, Any]) -> dict[str, str]:
    kept = {name: value for name, value in choices.items() if value is not None}
    if "base_url" in kept:
        kept["base_url"] = kept["base_url"].partition("?")[0]  # A query can hold a key.
    return spread.as_labels(spread.CLI, kept)


def recalled(labels: Mapping[str, str]) -> dict[str, Any]:
    return spread.recalled(spread.CLI, labels)
