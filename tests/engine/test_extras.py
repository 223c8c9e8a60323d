import subprocess
import sys

import pytest

EXTRAS = ["ag_ui", "hypothesis", "mcp", "opentelemetry", "psycopg", "pydantic", "pytest_trio", "temporalio"]
# A module that is None in `sys.modules` cannot be imported.
WITHOUT_EXTRAS = f"import sys; sys.modules.update(dict.fromkeys({EXTRAS}))\n"


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_importing_terzetto_loads_no_extra():
    modules = "terzetto, terzetto.aio, terzetto.blocking, terzetto.telemetry, terzetto.testing, terzetto.web"
    finished = python(f"import sys, {modules}; print(sorted(set({EXTRAS}) & sys.modules.keys()))")

    assert finished.stdout == "[]\n", finished.stderr


@pytest.mark.parametrize(
    ("extra", "use"),
    [
        ("ag-ui", "import terzetto.web.ag_ui"),
        ("mcp", "import terzetto.mcp"),
        ("otel", "from terzetto.telemetry import OpenTelemetry; OpenTelemetry()"),
        ("testing", "from terzetto.testing import check"),
        ("temporal", "import terzetto.fleet"),
        ("postgres", "from terzetto.stores import PostgresStore; PostgresStore('')"),
    ],
)
def test_a_missing_extra_says_what_to_install(extra, use):
    assert f"terzetto[{extra}]" in python(WITHOUT_EXTRAS + use).stderr.splitlines()[-1]
