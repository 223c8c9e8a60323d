"""A moment of each fuzzer, with a fixed seed."""

import random

import pytest

from tests.fuzzing.mutations import mutated
from tests.fuzzing.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_gives_only_typed_errors(name):
    check, seeds = TARGETS[name]
    chance = random.Random(0)
    for _ in range(100 if name == "transport" else 1000):
        data = chance.choice(seeds)
        for _ in range(chance.randint(1, 3)):
            data = mutated(data, chance)
        check(data)
