from datetime import UTC, datetime

import pytest

from tests.builders import container, pod
from tests.controller.bench import Bench
from webhook.controller.duties.contested import FORGET_SECONDS, SHORT_LIFE_SECONDS, ContestedDuty
from webhook.formats import contract
from webhook.formats.digest import EMPTY
from webhook.kube.paths import Key

CRASHED = {"containerStatuses": [{"name": "main", "lastState": {"terminated": {"exitCode": 1}}}]}
PREEMPTED = {"conditions": [{"type": "DisruptionTarget", "status": "True"}]}


class Scene:
    """A duty whose digest is kept in memory."""

    def __init__(self):
        self.bench, self.count = Bench(), 0
        self.duty, digest = ContestedDuty(self.bench.context), self.bench.context.digest
        digest.edit = lambda change: setattr(digest, "last_good", change(digest.last_good or EMPTY))

    def show(self, *, api_version="example.com/v1", labels=None, status=None, owner="1", is_shaped=True):
        self.count += 1
        obj = pod(container(), labels=labels, annotations={contract.POLICY: "hash"} if is_shaped else None)
        born = datetime.fromtimestamp(self.bench.clock.now(), UTC).isoformat()
        owners = [{"apiVersion": api_version, "kind": "Thing", "name": "a", "uid": owner}]
        obj["metadata"] |= {"uid": str(self.count), "creationTimestamp": born, "ownerReferences": owners}
        self.bench.show(obj | {"status": status or {}})

    def live(self, seconds=1, **options):
        self.show(**options)
        self.bench.clock.elapsed += seconds
        self.bench.context.records.pods.delete(Key("jobs", "app"))

    def contested(self):
        self.duty.reconcile()
        return [each.name for each in self.bench.context.digest.last_good.contested]


def test_a_pod_is_contested_from_its_third_short_life_for_a_day():
    scene, found = Scene(), []
    for _ in range(3):
        scene.live()
        found.append(scene.contested())
    assert found == [[], [], ["app"]]

    scene.bench.clock.elapsed += FORGET_SECONDS
    assert scene.contested() == []


@pytest.mark.parametrize(
    "other",
    [
        {"seconds": SHORT_LIFE_SECONDS + 1},
        {"status": CRASHED},
        {"status": PREEMPTED},
        {"status": {"phase": "Succeeded"}},
        {"owner": "2"},
    ],
)
def test_a_life_that_ends_for_another_reason_breaks_the_row(other):
    scene = Scene()
    for options in ({}, {}, other, {}, {}):
        scene.live(**options)
    assert scene.contested() == []


@pytest.mark.parametrize(
    "options", [{"api_version": "apps/v1"}, {"labels": {"spark-role": "driver"}}, {"is_shaped": False}]
)
def test_only_an_operators_shaped_pod_can_be_contested(options):
    scene = Scene()
    for _ in range(5):
        scene.live(**options)
    assert scene.contested() == []
