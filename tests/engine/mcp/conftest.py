import pytest

from tests.engine.mcp.servers import Fake, Process


@pytest.fixture(scope="package")
def processes():
    made = {kind: Process(kind) for kind in ("python", "streamableHttp", "sse")}
    yield made
    for process in made.values():
        process.kill()


@pytest.fixture
async def fake(nursery):
    return await nursery.start(Fake().serve)
