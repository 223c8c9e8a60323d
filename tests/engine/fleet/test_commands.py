"""What the fleet's commands say to wrong input."""

import pytest
from click.testing import CliRunner

from terzetto.cli import main
from tests.engine.fleet import depot
from tests.temporal import free_port

MODULE = depot.__name__


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["worker", MODULE, "--temporal", ""], "Name the Temporal server"),
        (["worker", MODULE], "no Temporal server answers at 127.0.0.1:"),
        (["worker", MODULE, "--store", ":memory:"], "a store that its workers can share"),
        (["worker", MODULE, "--context", f"{MODULE}:ENDLESS"], "--context takes a function"),
        (["worker", "json"], "json has no Agent"),
        (["wake", "trip"], "no Temporal server answers"),
    ],
)
def test_wrong_input_gets_one_clear_line(arguments, said, tmp_path):
    environment = {
        "TERZETTO_TEMPORAL": f"127.0.0.1:{free_port()}",
        "TERZETTO_STORE": str(tmp_path / "store.db"),
    }
    result = CliRunner().invoke(main, arguments, env=environment)

    assert result.exit_code in (1, 2)
    assert said in result.stderr.splitlines()[-1]


def test_a_worker_does_not_start_without_its_database(temporal_address):
    store = f"postgresql://ada:hunter2@127.0.0.1:{free_port()}/agents"
    result = CliRunner().invoke(main, ["worker", MODULE, "--temporal", temporal_address, "--store", store])

    assert result.exit_code == 1
    assert "<PostgresStore of database agents> failed" in result.stderr
    assert "hunter2" not in result.output
