import pytest

from terzetto.testing.reports import session


@pytest.fixture(autouse=True)
def _keep_these_checks_out_of_the_summary(monkeypatch):
    monkeypatch.setattr(session, "reports", None)
