from loadtest.replay import MAXIMUM, OURS, replay_collections, replay_jobs
from loadtest.replay_cpu import BY_AGENT, BY_PROMETHEUS, meets_target, replay_cpu


def test_only_use_of_cpu_that_lasts_over_an_hour_is_a_miss_by_either_source():
    def use(minute):
        return "20" if 4 * 1440 <= minute < 4 * 1440 + 90 or minute % 1440 // 30 == 20 else "10"

    scores = replay_cpu([{"minute": str(minute), "job": use(minute)} for minute in range(0, 5 * 1440, 5)])
    assert scores[BY_PROMETHEUS][:2] == scores[BY_AGENT][:2] == (2, 1)
    assert (scores["highest sample"].misses, meets_target(scores[BY_AGENT])) == (0, False)


def test_a_spike_beyond_the_margin_is_a_miss_and_steady_use_leaves_the_margin_as_slack():
    rows = [
        {"minute": str(minute), "job": "20" if minute == 6000 else "10"} for minute in range(0, 5 * 1440, 60)
    ]
    scores = replay_jobs(rows)
    assert scores[OURS][:2] == scores[MAXIMUM][:2] == (2, 1)
    assert round(scores[OURS].slack, 3) == round(1 - 1 / 1.15, 3)


def test_a_heap_that_is_sized_under_a_later_live_size_fails_the_replay():
    def collections(name, later):
        lives = [100] * 6 + [later] * 4
        same = {"jvm": name, "kind": "full", "committed_kib": str(1000 << 10)}
        return [
            same | {"uptime_s": str(7200 * n), "after_kib": str(live << 10)}
            for n, live in enumerate(lives, 1)
        ]

    scores = replay_collections([*collections("steady", 150), *collections("grows", 500)])
    assert [(each.sized, each.verdict) for each in scores.values()] == [(200, "holds"), (200, "TOO SMALL")]
