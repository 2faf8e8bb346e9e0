"""A tenant's work is held to a share of the time."""

from itertools import count

from webhook.process import timeshare
from webhook.process.timeshare import TimeShare


def test_past_its_burst_a_namespace_waits_twenty_times_what_it_took_and_no_other_does(monkeypatch):
    monkeypatch.setattr(timeshare.time, "thread_time", count().__next__)  # Each piece of work takes a second.
    now = 100
    share = TimeShare(2.5, lambda: now)
    for _ in range(3):
        assert share.allows("loud")
        with share.charging("loud"):
            pass
    assert (share.allows("loud"), share.allows("quiet")) == (False, True)
    now += 10
    assert share.allows("loud")
