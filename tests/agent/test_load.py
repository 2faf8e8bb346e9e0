"""The agent's percentiles of CPU. The replay in `loadtest/` holds them against Prometheus's."""

import pytest

from webhook.agent.cgroups import CgroupSample
from webhook.agent.load import Load, LoadLog
from webhook.formats.sizes import CpuSampling

DAY, HOUR = 86400, 3600


def highest(cores, seconds, *, is_job=False, throttled=0, waiting=0):
    """Returns the highest figures that the controller is told, which asks each minute and at the end."""
    log, used, told = LoadLog(), 0, [Load()]
    log.sampling = CpuSampling(DAY, is_job)
    for now in range(0, seconds + 1, 20):
        log.add(
            now, CgroupSample(0, 0, 0, 0, 0, 0, 0, used, 10 * now, int(10 * now * throttled), now * waiting)
        )
        used += 20 * cores(now)
        told += [log.percentiles(now, is_over=False)] * (now % 60 == 0)
    return Load(*map(max, zip(*told, log.percentiles(seconds, is_over=True), strict=True)))


@pytest.mark.parametrize(
    ("busy", "expected"),
    [(range(0), 0.1), (range(HOUR), 0.1), (range(2 * HOUR, 3 * HOUR), 0.1), (range(9 * HOUR, 11 * HOUR), 4)],
    ids=["steady", "start-up", "an hour", "two hours"],
)
def test_a_services_figure_is_what_it_passes_for_a_twentieth_of_the_day(busy, expected):
    assert highest(lambda now: 4 if now in busy else 0.1, DAY - 20).cpu == pytest.approx(expected)


def test_a_job_counts_from_its_start_but_its_first_minute_is_not_its_percentile():
    assert highest(lambda _: 2, 40, is_job=True).cpu == 2
    assert highest(lambda now: 4 if now < 60 else 1, 2 * HOUR, is_job=True).cpu == 1


def test_throttling_and_waiting_are_shares_and_no_use_is_still_a_figure():
    assert highest(lambda _: 0, 4 * HOUR, throttled=0.3, waiting=0.2) == pytest.approx((0.001, 0.3, 0.2))
