"""Where measured use takes a TaskManager of 8Gi, with 3431Mi of heap and 2847Mi of managed memory."""

import pytest

from tests.builders import NAMESPACE, captured
from tests.measuring import Measured
from webhook.engines.flink import memory
from webhook.engines.flink.heap import native_task_manager
from webhook.formats.sizes import Hold, work_of
from webhook.sizing.stepping import StepKind

BOTH = {"memory": {"measure": {"apply": "both"}}}
OWNERS = 3431, 8192
SMALL = {"used": 900, "trough": 300, "brief_trough": 300, "work": work_of([8])}
HALVED = SMALL | {"work": work_of([4])}


def task_manager(slots=2, limit="8Gi", **settings):
    obj = captured("flink-2.3.0-taskmanager-default")
    obj["metadata"]["namespace"], (main,) = NAMESPACE, obj["spec"]["containers"]
    settings = {
        f"taskmanager.memory.{key}": each for key, each in (settings | {"process.size": "8g"}).items()
    }
    main |= native_task_manager(memory.task_manager(settings))
    main["args"][-1] += f" -D taskmanager.numberOfTaskSlots={slots}"
    main["resources"] = {"requests": {"memory": "8Gi"}, "limits": {"memory": limit}}
    return obj


def test_it_falls_in_steps_by_its_rss_and_its_arguments_stay():
    measured = Measured(task_manager(), BOTH).live(20, rss=1183)
    assert [step.after.limit for step in measured.steps] == [6554, 5244, 4196, 3449, 3404]
    (main,) = measured.next_pod().spec["containers"]
    assert main["env"][0]["value"].startswith("-Xmx1361m -Xms1361m ")
    assert main["args"] == task_manager()["spec"]["containers"][0]["args"]


@pytest.mark.parametrize(
    ("managed", "limit", "size"),
    [(0, "8Gi", (600, 2643)), (2847, "8Gi", (600, 5361)), (0, "12Gi", (600, 6739))],
)
def test_with_flinks_figures_alone_it_loses_only_heap_and_idle_managed_memory(managed, limit, size):
    assert Measured(task_manager(limit=limit), BOTH).live(30, managed=managed, **SMALL).size == size


def test_managed_memory_comes_back_at_once_when_a_job_uses_it():
    assert Measured(task_manager(), BOTH).live(30, **SMALL).live(1, managed=2847, **SMALL).size == (600, 5361)


def test_less_parallelism_undoes_the_cuts_until_it_has_been_measured():
    measured = Measured(task_manager(), BOTH).live(30, **SMALL).live(1, **HALVED)
    assert (measured.size, measured.steps[-1].kind) == (OWNERS, StepKind.UNDONE)
    assert measured.live(7, **HALVED).entry.evidence.hold == Hold.MORE_WORK
    assert measured.live(1, **HALVED).size < OWNERS


def test_more_parallelism_keeps_the_measured_size():
    measured = Measured(task_manager(), BOTH).live(30, **SMALL)
    assert measured.live(2, **SMALL | {"work": work_of([32])}).size == (600, 2643)


@pytest.mark.parametrize("oldest", [{"rss": 900}, HALVED], ids=["unknown", "as-heavy"])
def test_only_the_periods_that_had_as_much_work_count_as_its_measurement(oldest):
    measured = Measured(task_manager(), BOTH).live(1, **oldest).live(11, **SMALL)
    assert measured.size < OWNERS
    assert measured.live(1, **HALVED).size == OWNERS
    assert measured.live(1, rss=900).entry.evidence.hold == Hold.MORE_WORK


def test_the_tasks_keep_a_heap_beside_a_large_one_of_the_frameworks():
    obj = task_manager(**{"framework.heap.size": "1g"})
    assert Measured(obj, BOTH).live(30, **SMALL).size[0] == 1024 + 384


@pytest.mark.parametrize(("slots", "size"), [(4, OWNERS), (1, (600, 2643))])
def test_the_very_first_pod_with_more_slots_gets_its_owners_size(slots, size):
    measured = Measured(task_manager(), BOTH).live(30, **SMALL)
    measured.obj = task_manager(slots)
    assert measured.size == size
    assert measured.live(3, **SMALL).size == size
