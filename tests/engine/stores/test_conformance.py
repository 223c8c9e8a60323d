import pytest
from attrs import evolve

from terzetto.protocol.store import Append
from terzetto.stores import MemoryStore, conformance


@pytest.mark.parametrize("check", conformance.CHECKS)
async def test_the_built_in_stores_conform(check, make_store):
    await check(make_store(lease=0.2 if "lapse" in check.__name__ or "renews" in check.__name__ else 30))


async def test_the_suite_catches_a_store_that_ignores_fences():
    class Unfenced(MemoryStore):
        async def commit(self, changes):
            [change] = changes
            if isinstance(change, Append):
                change = evolve(change, fence=(await self.read(change.id)).fence)
            return await super().commit([change])

    with pytest.raises(AssertionError, match="LeaseLost"):
        await conformance.a_lapsed_lease_is_taken_over_and_fenced_off(Unfenced(lease=0.05))
