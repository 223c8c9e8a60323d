"""The labels that are Terzetto's own: JSON objects, each kept in as many labels as it takes."""

import json
from collections.abc import Mapping
from typing import Any

from attrs import frozen

from .names import MAX_LENGTH


@frozen
class JsonLabels:
    """One object, in labels named by the prefix and a number."""

    prefix: str

    def write(self, value: Mapping[str, Any]) -> dict[str, str]:
        text = json.dumps(value)
        starts = range(0, len(text), MAX_LENGTH)
        return {f"{self.prefix}{n:03}": text[start : start + MAX_LENGTH] for n, start in enumerate(starts)}

    def read(self, labels: Mapping[str, str]) -> dict[str, Any]:
        """Labels are never removed, so the pieces of a longer, earlier text may follow."""
        text = "".join([labels[name] for name in sorted(labels) if self.owns(name)])
        try:
            return dict(json.JSONDecoder().raw_decode(text)[0])
        except (ValueError, TypeError):
            return {}

    def owns(self, name: str) -> bool:
        return name.startswith(self.prefix) and name.removeprefix(self.prefix).isdigit()


CLI_OPTIONS = JsonLabels("cli.")
FLEET_TERMS = JsonLabels("fleet.")


def without_ours(labels: Mapping[str, str]) -> dict[str, str]:
    return {name: it for name, it in labels.items() if not (CLI_OPTIONS.owns(name) or FLEET_TERMS.owns(name))}
