"""Checks on ids and labels, made early so that one bad name cannot fail a commit that many runs share."""

from collections.abc import Mapping

from ..protocol.errors import UsageError

MAX_LENGTH = 256


def check_name(name: object, what: str = "a conversation id") -> None:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_LENGTH and name.isprintable()):
        raise UsageError(f"{what} is a str of 1 to {MAX_LENGTH} printable characters, not {name!r:.80}")


def check_labels(labels: Mapping[str, str]) -> None:
    if not isinstance(labels, Mapping):
        raise UsageError(f'labels are a mapping such as {{"user": "ada"}}, not {labels!r:.80}')
    for name, value in labels.items():
        check_name(name, "a label's name")
        check_name(value, f"the label {name!r}")
