import pytest

from tests.engine.approvals.desk import Desk


@pytest.fixture(params=["json", "id", "inbox"])
def desk(request):
    return Desk(request.param)


@pytest.fixture
def plain():
    return Desk("json")
