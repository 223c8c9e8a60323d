"""The pytest plugin. Installing terzetto turns it on."""

from __future__ import annotations

import inspect
import re
import textwrap
from typing import TYPE_CHECKING

import pytest

from .reports import session

if TYPE_CHECKING:
    from .cassette import Cassette


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("terzetto")
    group.addoption("--terzetto-examples", type=int, help="examples for each check that names no number")
    group.addoption("--terzetto-seed", type=int, help="the seed of each check that names none")
    group.addoption("--terzetto-record", action="store_true", help="record cassettes from real traffic")


def pytest_configure(config: pytest.Config) -> None:
    before = session.examples, session.seed, session.reports
    session.examples, session.seed = config.getoption("terzetto_examples"), config.getoption("terzetto_seed")
    session.reports = []

    def restore() -> None:
        session.examples, session.seed, session.reports = before

    config.add_cleanup(restore)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Terzetto runs only on trio, so the async tests of a module that imports it need no marker."""
    if not config.pluginmanager.has_plugin("trio"):
        return
    for item in items:
        if (
            isinstance(item, pytest.Function)
            and inspect.iscoroutinefunction(item.obj)
            and not any(item.get_closest_marker(name) for name in ("trio", "asyncio", "anyio"))
            and "anyio_backend" not in item.fixturenames
            and any(map(_is_ours, vars(item.module).values()))
        ):
            item.add_marker(pytest.mark.trio)


def _is_ours(value: object) -> bool:
    if inspect.isclass(value) or inspect.isfunction(value):
        value = inspect.getmodule(value)
    return inspect.ismodule(value) and value.__name__.partition(".")[0] == "terzetto"


def pytest_runtest_setup(item: pytest.Item) -> None:
    session.test = item.nodeid


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if session.reports:
        terminalreporter.section("what terzetto's checks exercised")
        for test, report in session.reports:
            terminalreporter.line(f"{test}\n{textwrap.indent(str(report), '  ')}")


@pytest.fixture
def cassette(request: pytest.FixtureRequest) -> Cassette:
    """A transport that replays `cassettes/<module>/<test>.jsonl`, or with `--terzetto-record` writes it."""
    from .cassette import Cassette

    name = re.sub(r"[^\w.-]+", "_", request.node.nodeid.partition("::")[2])
    path = request.path.parent / "cassettes" / request.path.stem / f"{name}.jsonl"
    record = request.config.getoption("terzetto_record")
    if not (record or path.exists()):
        pytest.fail(f"{path} has not been recorded: run this test once with --terzetto-record", pytrace=False)
    return Cassette(path, record=record)
