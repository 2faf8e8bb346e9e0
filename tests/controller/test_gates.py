import pytest

from webhook.controller.duties.gates import PATIENCE_SECONDS, Gates
from webhook.controller.pods import HeldPod, PodRecord
from webhook.kube.paths import Key


class Job:
    """Executors of one app, as the watch would report them."""

    def __init__(self):
        self.now = 0
        self.gates = Gates(lambda: self.now)
        self.records = {}

    def put(self, number, record):
        self.gates.changed(Key("jobs", str(number)), self.records.get(number), record)
        self.records[number] = record

    def start(self, *numbers, born=0, **fields):
        held = HeldPod("uid", born, b"") if born else None
        for number in numbers:
            self.put(number, PodRecord(app="a", executor=number, held=held, **fields))

    def release(self, cap):
        self.gates.forget_caps()
        due = [each for app in self.gates.due(lambda *_: cap) for each in app]
        for key, record in due:
            self.gates.mark_released(key, record)
        return [record.executor for _, record in due]


@pytest.fixture
def job():
    job = Job()
    job.start(1, 2, 3)
    job.start(10, 6, 5, born=1)
    job.start(4, born=2)
    return job


def test_the_oldest_is_released_when_another_ends(job):
    assert job.release(3) == []
    job.put(2, None)
    assert job.release(3) == [5]


def test_a_release_counts_before_the_watch_shows_it(job):
    job.put(2, None)
    assert (job.release(3), job.release(3)) == ([5], [])
    job.start(5)
    assert job.release(3) == []
    job.put(5, None)
    assert job.release(3) == [6]


def test_raising_or_removing_the_cap_releases_more(job):
    assert job.release(6) == [5, 6, 10]
    assert job.release(None) == [4]


def test_places_are_kept_a_moment_for_early_executors_that_come_late():
    job = Job()
    job.start(4, 5, born=1)
    job.start(1)
    assert job.release(3) == []
    job.now += PATIENCE_SECONDS
    assert job.release(3) == [4, 5]


def test_places_are_kept_for_as_long_as_executors_come_out_of_order():
    job = Job()
    for number in (9, 8, 7, 6):
        job.start(number, born=1)
        job.now += PATIENCE_SECONDS * 0.75
        assert job.release(3) == []


def test_executors_that_come_in_order_do_not_put_off_a_release():
    job = Job()
    job.start(7, born=1)
    job.now += PATIENCE_SECONDS
    job.start(8, born=2)
    assert job.release(3) == [7, 8]


def test_an_executor_that_has_lost_its_rule_does_not_take_the_others_along(job):
    job.gates.forget_caps()
    due = job.gates.due(lambda _, record: None if record.executor == 5 else 3)
    assert [record.executor for app in due for _, record in app] == [5]


def test_a_profile_with_no_executor_gets_one_although_the_app_is_at_its_cap(job):
    job.start(11, 12, born=3, profile="1")
    assert (job.release(3), job.release(3)) == ([11], [])
    job.start(11, profile="1")
    job.put(1, None)
    assert job.release(3) == []
    job.put(11, None)
    assert job.release(3) == [12]


def test_a_free_place_goes_to_a_profile_with_no_executor_before_an_older_executor(job):
    job.start(11, born=3, profile="1")
    job.put(1, None)
    assert job.release(3) == [11]


def test_no_profile_looks_starved_while_its_early_executors_may_yet_come():
    job = Job()
    job.start(1, 2)
    job.start(4, born=1, profile="1")
    assert job.release(3) == []


def test_nothing_is_kept_of_an_app_that_has_ended(job):
    job.release(4)
    for number in list(job.records):
        job.put(number, None)
    assert (job.gates._apps, job.gates._stirring) == ({}, set())
