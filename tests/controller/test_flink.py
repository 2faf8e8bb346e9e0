"""What a JobManager's answers lead to, pass by pass. `tests/e2e/test_flink.py` has a real one's."""

import json
from contextlib import ExitStack
from functools import partial

import msgspec
import pytest
from msgspec.structs import replace

from testbed.controller import pod_path, report, running
from testbed.httpd import http_server
from testbed.pods import captured_pod
from tests.builders import DATA, memory, policy, shape_once
from webhook.controller.duties.measure import MeasureDuty
from webhook.controller.duties.oom import OomDuty
from webhook.controller.duties.repair import SETTLE_SECONDS, RepairDuty
from webhook.evidence import EvidenceError
from webhook.evidence.flink.source import FlinkSource
from webhook.evidence.source import Faults, SourceContext
from webhook.formats.sizes import Hold
from webhook.kube import paths
from webhook.kube.facts import facts_of
from webhook.kube.live import LivePod

FIRST = "demo-taskmanager-1-1"
OWN = "-Xmx536870902 -Xms536870902 -XX:MaxDirectMemorySize=268435458 -XX:MaxMetaspaceSize=268435456"
HEALS = {"max": "16Gi", "oom": {"growHeap": True, "repair": True}}


def answer(name):
    return json.loads((DATA / "flink" / f"{name}.json").read_text())


(JOB,) = answer("jobs-overview")["jobs"]


class Cluster:
    """A native cluster's pods, and a JobManager that gives the captured answers."""

    def __init__(self, api, bench, namespace, cleanup):
        self.api, self.bench, self.namespace = api, bench, namespace
        bench.policy = policy({"memory": HEALS})
        oom, repair, self.measure = self.duties = [
            each(bench.context) for each in (OomDuty, RepairDuty, MeasureDuty)
        ]
        faults = Faults(oom.is_followed, oom.report, repair.note_failing)
        clock = bench.clock
        self.source = FlinkSource(
            SourceContext(
                self.measure.ledger, lambda: bench.facts, clock.now, clock.monotonic, None, faults=faults
            )
        )
        self.routes, self.asked = {"/jobs/overview": {"jobs": [JOB]}}, []
        manager = captured_pod("flink-2.3.0-jobmanager-default")
        manager["spec"]["containers"][0]["ports"][0]["containerPort"] = cleanup.enter_context(
            http_server(self._handle)
        )
        self.manager = self.start("demo-manager", manager, "127.0.0.1")
        self.first = self.start(FIRST)

    def _handle(self, request):
        route = request.path.partition("?")[0]
        self.asked.append(route)
        request.answer(self.routes.get(route), 200 if route in self.routes else 404)

    def next_pod(self, obj=None):
        obj = obj or captured_pod("flink-2.3.0-taskmanager-default")
        obj["metadata"]["namespace"] = self.namespace
        return shape_once(obj, self.bench.policy, self.bench.facts).pod

    def start(self, name, obj=None, ip="127.0.0.2"):
        obj = self.next_pod(obj)
        obj["metadata"]["name"] = name
        obj["spec"]["terminationGracePeriodSeconds"] = 0
        stored = self.api.create_pod(self.namespace, obj)
        self.api.patch(f"{pod_path(stored)}/status", {"status": {"podIP": ip}})
        return report(self.api, stored, running())

    def fail(self, name, *, ago=(0, 0), job=JOB, **changes):
        """Gives a job a captured failure for each of these seconds before now."""
        entry = answer(f"exceptions-{name}")["exceptionHistory"]["entries"][0] | changes
        entries = [entry | {"timestamp": (self.bench.clock.now() + 1 - each) * 1000} for each in ago]
        self.routes[f"/jobs/{job['jid']}/exceptions"] = {"exceptionHistory": {"entries": entries}}

    def run(self, passes=3, seconds=SETTLE_SECONDS):
        bench, records = self.bench, self.bench.context.records
        for _ in range(passes):
            bench.clock.elapsed += seconds
            pods = self.api.pods(self.namespace)
            live = [msgspec.convert(each, LivePod) for each in pods]
            for key in records.pods.records.keys() - {each.key for each in live}:
                records.pods.delete(key)
            for each in pods:
                bench.show(each)
            subjects = {each.key: found for each in live if (found := self.source.subject_of(each))}
            for target in self.source.targets(subjects):
                self.source.poll(*target)
            for duty in self.duties[:2]:
                bench.run(duty)
                bench.facts = bench.facts.with_digest(bench.context.digest.last_good)

    def next_size(self):
        (main,) = self.next_pod()["spec"]["containers"]
        return main["env"][1]["value"], memory(main)[1]

    def names(self):
        return [each["metadata"]["name"] for each in self.api.pods(self.namespace, "component=taskmanager")]

    def events(self, reason):
        found = self.api.get(paths.EVENTS.path(self.namespace), fieldSelector=f"reason={reason}")["items"]
        return [each["message"] for each in found]


@pytest.fixture
def cluster(api, bench, namespace):
    with ExitStack() as cleanup:
        yield Cluster(api, bench, namespace, cleanup)


@pytest.mark.parametrize(
    ("kind", "old", "new", "limit"),
    [
        ("heap", "Xmx536870902", "Xmx614m", 1830),
        ("exit-3", "Xmx536870902", "Xmx614m", 1830),
        ("direct", "=268435458", "=357m", 1828),
        ("metaspace", "=268435456", "=356m", 1828),
    ],
)
def test_the_next_task_manager_gets_more_of_the_very_kind_and_the_survivor_is_evicted(
    cluster, kind, old, new, limit
):
    cluster.fail(kind, taskManagerId=FIRST)
    cluster.run()
    assert (cluster.next_size(), cluster.names()) == ((OWN.replace(old, new), limit), [])
    own = captured_pod("flink-2.3.0-taskmanager-default")["spec"]["containers"][0]["args"]
    assert cluster.next_pod()["spec"]["containers"][0]["args"] == own


def test_errors_that_outlive_their_pod_count_for_no_other(cluster):
    cluster.fail("heap")
    cluster.run()
    cluster.start("demo-taskmanager-1-2")
    cluster.run(seconds=20)
    assert (cluster.next_size()[1], cluster.names()) == (1830, ["demo-taskmanager-1-2"])
    assert len(cluster.events("HeapExhausted")) == 1


def test_an_error_from_before_a_pod_of_that_name_was_made_is_not_its_own(cluster):
    cluster.fail("heap", ago=(20, 25))
    cluster.run()
    assert (cluster.next_size(), cluster.names()) == ((OWN, 1728), [FIRST])


@pytest.mark.parametrize(
    "trace",
    [
        None,
        "java.lang.IllegalStateException: the database said java.lang.OutOfMemoryError: Java heap space",
        "java.lang.OutOfMemoryError: unable to create native thread",
        "org.apache.flink.RemoteTransportException: Error at remote task manager\n"
        "Caused by: java.lang.OutOfMemoryError: Java heap space",
    ],
    ids=["evicted", "quoted", "threads", "remote"],
)
def test_any_other_failure_changes_nothing(cluster, trace):
    cluster.fail("evicted", **{"stacktrace": trace} if trace else {})
    cluster.run()
    assert (cluster.next_size(), cluster.names()) == ((OWN, 1728), [FIRST])


@pytest.mark.parametrize(("ago", "wait"), [((0,), 0), ((0, 0), 90)], ids=["once", "long-ago"])
def test_a_healthy_job_keeps_its_task_manager_though_the_next_gets_more(cluster, ago, wait):
    cluster.fail("heap", ago=ago)
    cluster.bench.clock.elapsed += wait
    cluster.run()
    assert (cluster.next_size()[1], cluster.names()) == (1830, [FIRST])


@pytest.mark.parametrize(
    ("slots", "left"), [(None, [FIRST]), (["other", JOB["jid"]], [FIRST]), ([JOB["jid"]], [])]
)
def test_a_task_manager_that_may_serve_a_healthy_job_too_is_spared(cluster, slots, left):
    cluster.routes["/jobs/overview"] = {"jobs": [JOB, JOB | {"jid": "other"}]}
    if slots:
        cluster.routes[f"/taskmanagers/{FIRST}"] = {"allocatedSlots": [{"jobId": each} for each in slots]}
    cluster.fail("heap")
    cluster.run()
    assert cluster.names() == left
    assert ["job other, which is healthy" in each for each in cluster.events("EvictionRefused")] == [
        True
    ] * len(left)


@pytest.mark.parametrize(
    ("described", "settings", "left"),
    [
        ("Restart with fixed delay (PT1S). #2 restart attempts.", {}, [FIRST]),
        ("Restart with fixed delay (PT1S). #3 restart attempts.", {}, []),
        ("Failure rate restart with maximum of 2 failures within interval PT1M", {}, [FIRST]),
        ("Cluster level default restart strategy", {"restart-strategy.type": "fixed-delay"}, [FIRST]),
        ("Cluster level default restart strategy", {"restart-strategy.type": "exponential-delay"}, []),
    ],
)
def test_no_eviction_takes_a_jobs_last_restart(cluster, described, settings, left):
    cluster.routes[f"/jobs/{JOB['jid']}/config"] = {"execution-config": {"restart-strategy": described}}
    cluster.routes["/jobmanager/config"] = [{"key": key, "value": value} for key, value in settings.items()]
    cluster.fail("heap")
    cluster.run()
    assert cluster.names() == left


def test_a_task_manager_whose_job_has_recovered_meanwhile_is_no_longer_evicted(cluster):
    cluster.fail("heap")
    cluster.run(1)
    cluster.routes["/jobs/overview"] = {"jobs": [JOB | {"jid": "next"}]}
    cluster.run()
    assert (cluster.next_size()[1], cluster.names()) == (1830, [FIRST])


def test_a_job_that_fails_at_once_teaches_its_next_run_even_if_its_pod_has_gone(api, cluster):
    cluster.run(1)
    cluster.routes["/jobs/overview"] = {"jobs": [JOB | {"state": "FAILED"}]}
    cluster.fail("direct", ago=(0,))
    leaving = api.get(pod_path(cluster.first))
    leaving["metadata"]["deletionTimestamp"] = leaving["metadata"]["creationTimestamp"]
    cluster.bench.show(leaving)
    api.delete(pod_path(leaving))
    cluster.run()
    assert cluster.next_size()[1] == 1828


@pytest.mark.parametrize("oom", [{"growHeap": True}, {"repair": True}])
def test_nothing_is_evicted_without_repair_or_with_nothing_to_gain(cluster, oom):
    cluster.bench.policy = policy({"memory": HEALS | {"oom": oom}})
    cluster.fail("metaspace")
    cluster.run()
    assert (cluster.names(), len(cluster.events("MetaspaceExhausted"))) == ([FIRST], 1)


def test_a_raise_stops_at_the_rules_max_and_says_so(cluster):
    cluster.bench.policy = policy({"memory": HEALS | {"max": "1800Mi"}})
    cluster.fail("heap")
    cluster.run()
    text = "stops at 1800Mi for memory.max, though its OOM history asks for 1830Mi"
    assert cluster.events("MemoryCeilingReached") == [
        f"flink/demo/taskmanager: container 'flink-main-container' {text}"
    ]
    assert cluster.next_size() == (OWN.replace("x536870902", "x584m"), 1800)


def test_a_job_manager_cannot_blame_a_pod_of_another_cluster(cluster):
    other = captured_pod("flink-2.3.0-taskmanager-default")
    other["metadata"]["labels"]["app"] = "other"
    cluster.start("other-taskmanager-1-1", other, "127.0.0.3")
    cluster.fail("heap", taskManagerId="other-taskmanager-1-1", endpoint="127.0.0.3:1")
    cluster.run()
    assert cluster.bench.context.digest.last_good.history == ()


@pytest.mark.parametrize(("left", "limit"), [(50, 1778), (10, 1738)])
def test_under_a_tight_quota_the_next_pod_gets_what_is_left(cluster, left, limit):
    def set_used(used):
        hard = {"limits.memory": f"{1728 + left}Mi"}
        quota = {"kind": "ResourceQuota", "metadata": {"name": "team", "namespace": cluster.namespace}}
        quota |= {"spec": {"hard": hard}, "status": {"hard": hard, "used": {"limits.memory": used}}}
        found, facts = facts_of([quota]), cluster.bench.facts
        known = replace(facts.namespace(cluster.namespace), quotas=found.namespace(cluster.namespace).quotas)
        cluster.bench.facts = replace(facts, objects=found.objects, namespaces={cluster.namespace: known})

    set_used("1728Mi")
    cluster.fail("heap")
    cluster.run()
    set_used("0")
    assert (cluster.next_size(), cluster.names()) == (
        (OWN.replace("x536870902", f"x{limit - 1216}m"), limit),
        [],
    )


def test_a_standalone_task_manager_is_found_by_its_address_and_sized_by_what_flink_tells(cluster):
    def standalone():
        main = {"name": "tm", "image": "flink:2.3", "args": ["taskmanager"]}
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "tm", "uid": "1", "controller": True}
        volumes = [{"name": "conf", "configMap": {"name": "unread"}}]
        main["volumeMounts"] = [{"name": "conf", "mountPath": "/opt/flink/conf"}]
        return {"metadata": {"ownerReferences": [owner]}, "spec": {"containers": [main], "volumes": volumes}}

    cluster.api.patch(pod_path(cluster.manager), {"metadata": {"labels": {"type": None}}})
    cluster.start("tm", standalone(), "127.0.0.7")
    sizes = {
        "frameworkHeap": 128 << 20,
        "taskHeap": 1872 << 20,
        "networkMemory": 1 << 28,
        "jvmMetaspace": 1 << 28,
    }
    cluster.routes["/taskmanagers/127.0.0.7:6122-ab12cd"] = {"memoryConfiguration": sizes}
    cluster.fail("heap", taskManagerId="127.0.0.7:6122-ab12cd")
    cluster.run()
    (main,) = cluster.next_pod(standalone())["spec"]["containers"]
    assert main["env"] == [
        {"name": "_JAVA_OPTIONS", "value": "-Dpodshaper.replaces=-Xmx2000m -Xmx2400m -Xms2400m"}
    ]
    assert (memory(main)[1], "is evicted" in cluster.events("PodEvicted")[0]) == (None, True)


def test_an_error_that_names_no_task_raises_the_job_manager_and_evicts_nothing(cluster):
    sizes = {"heap.size": "900m", "jvm-metaspace.size": "268435456b"}
    cluster.routes["/jobmanager/config"] = [
        {"key": f"jobmanager.memory.{key}", "value": each} for key, each in sizes.items()
    ]
    cluster.fail("heap", taskName=None, taskManagerId=None, endpoint=None)
    cluster.run()
    (entry,) = cluster.bench.context.digest.last_good.history
    assert (entry.workload, entry.record.exhausted) == ("flink/demo/jobmanager", 900)
    assert (entry.record.own.heap, len(cluster.api.pods(cluster.namespace))) == (900, 2)


def measured(cluster):
    """Has the cluster measured, and returns a function that gives its peaks."""
    cluster.bench.policy = policy({"memory": {"measure": {"apply": "both", "window": "14m"}}})
    cluster.routes[f"/taskmanagers/{FIRST}/metrics"] = answer("metrics")
    findings = partial(cluster.measure.ledger.copy_findings, cluster.namespace)
    return lambda: [each for found in findings().values() for each in found.peaks]


def run_jobs(cluster, *jobs):
    """Each job is the parallelisms of its vertices."""
    cluster.routes["/jobs/overview"] = {"jobs": [JOB | {"jid": f"j{at}"} for at in range(len(jobs))]}
    for at, job in enumerate(jobs):
        cluster.routes[f"/jobs/j{at}"] = {"vertices": [{"parallelism": each} for each in job]}


@pytest.mark.parametrize(
    ("before", "after", "is_more"),
    [
        ([[2], [32]], [[2], [8]], True),
        ([[8, 8]], [[4, 16]], True),
        ([[8]], [[8], [16]], True),
        ([[8], [16]], [[8]], False),
        ([[8, -1]], [[16, -1]], False),
    ],
)
def test_work_is_told_from_every_vertex_of_every_job(cluster, before, after, is_more):
    peaks, seen = measured(cluster), []
    for jobs in (before, after):
        run_jobs(cluster, *jobs)
        cluster.run(3, seconds=60)
        seen.append(peaks()[-1])
    assert (seen[0].has_less_work(seen[1]), seen[1].has_less_work(seen[0])) == (is_more, not is_more)


def test_use_counts_only_once_a_whole_trough_has_been_seen(cluster):
    peaks = measured(cluster)
    cluster.routes[f"/jobs/{JOB['jid']}"] = {"vertices": [{"parallelism": 4}]}
    cluster.run(4, seconds=30)
    assert {each.live for each in peaks()} == {0}
    cluster.run(1, seconds=30)
    assert {(each.live, each.slots, each.work) for each in peaks() if each.live} == {(28, 1, 250_000)}
    cluster.fail("heap")
    cluster.run(1)
    assert Hold.EXHAUSTED in {each.hold for each in peaks()}


@pytest.mark.parametrize(
    "jobs", [[JOB | {"jid": "../../jars"}], [JOB] * 20_001, {}], ids=["path", "many", "no-list"]
)
def test_an_answer_that_flink_would_not_give_is_refused_whole(cluster, jobs):
    cluster.routes["/jobs/overview"] = {"jobs": jobs}
    with pytest.raises(EvidenceError):
        cluster.run(1)
    assert cluster.asked == ["/jobs/overview"]


def test_a_cluster_that_no_rule_learns_about_or_measures_is_never_asked(cluster):
    cluster.bench.policy = policy({"memory": {}})
    cluster.run()
    assert cluster.asked == []
