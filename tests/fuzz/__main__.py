"""`make fuzz`: runs all the targets under atheris, which steers by coverage.

It ends at the first exception, at an input that takes over `SECONDS`, or past `MEBIBYTES`, and leaves that
input in the working folder. Give that file as the only argument to run it again.
"""

import logging
import random
import sys
import tempfile
import time
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["webhook"]):
    from tests.fuzz.mutation import expanded, mutated
    from tests.fuzz.targets import TARGETS

SECONDS = 10  # Counting coverage makes Python about ten times slower.
MEBIBYTES = 1024

_LISTED = list(TARGETS.items())


def run_one(data):
    """The first byte picks the target."""
    name, (run, _) = _LISTED[sum(data[:1]) % len(_LISTED)]
    started = time.process_time()
    run(expanded(data[1:]))
    assert time.process_time() - started < SECONDS, f"{name} hangs"


def mutate(data, most, seed):
    chance = random.Random(seed)
    if chance.random() < 0.3:
        return data[:1] + atheris.Mutate(data[1:] or b" ", most - 1)
    return (data[:1] + mutated(data[1:], chance))[:most]


logging.getLogger("webhook").addHandler(logging.NullHandler())
with tempfile.TemporaryDirectory() as corpus:
    for number, (_, (_, seeds)) in enumerate(_LISTED):
        for at, seed in enumerate(seeds):
            Path(corpus, f"{number}-{at}").write_bytes(bytes([number]) + seed)
    limits = [f"-timeout={6 * SECONDS}", f"-rss_limit_mb={MEBIBYTES}", "-max_len=16384", "-len_control=0"]
    inputs = [] if any(not each.startswith("-") for each in sys.argv[1:]) else [corpus]
    atheris.Setup([*sys.argv, *limits, "-print_final_stats=1", *inputs], run_one, custom_mutator=mutate)
    atheris.Fuzz()
