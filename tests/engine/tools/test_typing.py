import pathlib
import subprocess
import sys


def test_what_users_write_passes_a_strict_type_check():
    usage = pathlib.Path(__file__).with_name("typed_usage.py")
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", usage], capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stdout
