"""What tests do when something that they need is not on this machine."""

import os
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("TERZETTO_TEST_CACHE", "~/.cache/terzetto")).expanduser()


def missing(reason):
    """Skip for users. CI installs everything, so there a missing server is a failure."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)
