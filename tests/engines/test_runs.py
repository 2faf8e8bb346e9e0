import random
import string

import pytest

from webhook.engines.runs import without_run

DATED = [
    "etl-20261225",
    "etl20261225",
    "etl_2026_12_25",
    "etl-2026.12.25",
    "etl-202612",
    "etl-25-12-2026",
    "etl-12252026",
    "etl-202612250300",
    "etl-20261225-030000",
    "etl-20261225T030000Z",
    "etl-2026-12-25t03-00-00-00-00",
    "2026-12-25-etl",
]
WITH_IDS = [
    "etl-3f2b8c1e-2012-4a7b-9c0d-202612250300",
    "etl-9fceb02",
    "etl-622219a2ade3a21e",
    "etl-4815162",
    "etl-x7k2p",
    "etl-7m2kq4xw",
    "9fceb02-etl",
]
LASTING = [
    "etl-2",
    "etl-v12",
    "etl-eu-west-1",
    "etl-2026",
    "etl-20261399x",
    "etl-s3export",
    "etl-report01",
    "etl-defaced",
    "etl-monthly",
    *(f"etl-{word}" for word in ("https", "pgsql", "mssql", "htmlsync", "jdbcsink", "jmxproxy")),
    "my--etl",
    "20261225",
]


@pytest.mark.parametrize("name", DATED)
def test_dates_are_ignored_with_their_times(name):
    assert without_run(name, ["dates"]) == "etl"


@pytest.mark.parametrize("name", WITH_IDS)
def test_ids_are_ignored_only_if_asked(name):
    assert (without_run(name, ["ids"]), without_run(name, ["dates"])) == ("etl", name)


def test_a_date_is_no_id_but_a_time_since_the_epoch_is_both():
    assert without_run("etl-20261225", ["ids"]) == "etl-20261225"
    assert {without_run("etl-1798231234567890123", [each]) for each in ("dates", "ids")} == {"etl"}


def test_the_rest_of_a_name_stays():
    assert without_run("etl-2026-12-25-eu-x7k2p", ["dates", "ids"]) == "etl-eu"


@pytest.mark.parametrize("name", LASTING)
def test_what_tells_two_jobs_apart_is_kept(name):
    assert without_run(name, ["dates", "ids"]) == name


def test_most_of_airflows_random_suffixes_are_recognised():
    draw, alphabet = random.Random(1).choices, string.ascii_lowercase + string.digits
    names = [f"etl-{''.join(draw(alphabet, k=8))}" for _ in range(20_000)]
    assert sum(without_run(name, ["ids"]) == "etl" for name in names) >= 0.9 * len(names)
