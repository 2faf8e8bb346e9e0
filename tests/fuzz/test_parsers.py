"""A quick, seeded part of `make fuzz`."""

import random

import pytest

from tests.fuzz.mutation import expanded, mutated
from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_no_changed_input_makes_a_parser_raise(name):
    (run, seeds), chance = TARGETS[name], random.Random(name)
    for number in range(400):
        data = seeds[number % len(seeds)]
        for _ in range(number and chance.randint(1, 3)):
            data = mutated(data, chance)
        try:
            run(expanded(data))
        except Exception as error:
            error.add_note(f"the input: {data!r}")
            raise
