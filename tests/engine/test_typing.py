import os
import pathlib
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "checker", [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]], ids=["mypy", "pyright"]
)
def test_what_users_write_passes_a_strict_type_check(checker):
    usage = pathlib.Path(__file__).with_name("typed_usage.py")
    checked = subprocess.run(
        [sys.executable, "-m", *checker, usage],
        capture_output=True,
        text=True,
        env=os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"},  # Or it asks PyPI for a newer release.
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr
