"""podshaper's own image and chart, on a real kubelet, with JVMs that really run out of memory.

The first test leaves the chart installed, so that the others need not wait for it to start again.
"""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from datetime import datetime
from functools import partial

import pytest

from testbed import flink
from testbed.node import guest
from testbed.prometheus import PrometheusServer
from testbed.server import ROOT
from testbed.spark import Spark
from tests.builders import EXACT, cpu, policy_text
from tests.node.jobs import JVM, hog, limit_of, slowly, status_of, template
from webhook.formats import contract

pytestmark = [pytest.mark.node, pytest.mark.timeout(2400)]

QUICK = "-XX:TieredStopAtLevel=1 -Xverify:none"

BRIEFLY = {"apply": "both", "window": "7m"}
LEARNING = policy_text({"memory": {"max": "2Gi", "oom": {"growHeap": True}} | EXACT})
REPAIRING = policy_text({"memory": {"max": "2Gi", "oom": {"growHeap": True, "repair": True}} | EXACT})


@pytest.fixture(scope="module")
def installed(chart):
    chart.apply(REPAIRING, repair=True)


def in_container(chart, pod, *command):
    metadata = pod["metadata"]
    return chart.kubectl("exec", "-n", metadata["namespace"], metadata["name"], "--", *command).strip()


def cgroup_limit(chart, pod):
    return int(in_container(chart, pod, "cat", "/sys/fs/cgroup/memory.max")) >> 20


def test_an_upgrade_from_the_last_release_keeps_certificate_and_history_and_shapes_every_pod(chart, team):
    # The old replicas ask for little CPU, and can wait seconds for the emulated one while new replicas start.
    # A call that is refused or lost still fails.
    patient = {"timeoutSeconds": 30}
    chart.apply(LEARNING, is_released=True, values=patient)
    named = {contract.WORKLOAD: "w"}
    next_limit = partial(team.next_limit, named)
    slowly(lambda: next_limit() == 448, "the API server to reach the webhook")
    killed = template("killed", hog("fill=490"), "Never") | {
        "metadata": {"name": "killed", "annotations": named}
    }
    chart.api.create_pod(team.name, killed)
    slowly(lambda: next_limit() == 548, "the old release to learn")
    secret = f"/api/v1/namespaces/{chart.namespace}/secrets/{contract.CERTIFICATE_SECRET}"
    certificate = chart.api.get(secret)["data"]
    chart.kubectl("delete", "pod", "-n", team.name, "killed")  # Only the digest knows of the kill now.

    limits, seconds, is_over = [], [], threading.Event()

    def create_pods():
        while not is_over.wait(0.2):
            started = time.monotonic()
            limits.append(next_limit())
            seconds.append(round(time.monotonic() - started, 1))

    creating = threading.Thread(target=create_pods)
    creating.start()
    try:
        chart.apply(LEARNING, values=patient)
        was_creating = creating.is_alive()
    finally:
        is_over.set()
        creating.join()
    print(len(limits), "pods were created during the upgrade; the slowest took", sorted(seconds)[-5:], "s")
    assert was_creating
    assert {*limits, next_limit()} == {548}
    assert chart.api.get(secret)["data"] == certificate


def test_by_default_a_first_limit_holds_direct_buffers_and_one_that_kills_is_taken_back(chart, team):
    chart.kubectl(
        "delete", "configmap", "-n", chart.namespace, contract.POLICY_CONFIG_MAP, "--ignore-not-found"
    )
    chart.apply(None, enabled=None)
    probe = template("probe", hog()) | {"metadata": {"name": "probe"}}
    slowly(
        lambda: limit_of(chart.api.create_pod(team.name, probe, dry_run=True)) == 512, "the default policy"
    )

    # Under so small a limit HotSpot defaults to the serial collector, and itself allows only 247.5Mi.
    for name, direct, flags in (("g1", 250, ["-XX:+UseG1GC"]), ("serial", 247, [])):
        team.job(name, hog("heap=200", f"direct={direct}", "exit", heap="256m", flags=flags))
        assert team.runs(f"app={name}") == [(896, "Completed", 0)]

    team.job("feed", hog("fill=600", "exit"))
    assert team.runs("app=feed") == [(512, "OOMKilled", 137), (None, "Completed", 0)]
    assert "later pods get no limit" in team.events("LimitTakenBack")[0]


def podshaper(cluster, team, *args):
    command = [sys.executable, "-m", "webhook", *args, "-n", team.name, "--kubeconfig", cluster.kubeconfig]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=120)
    print(done.stdout, done.stderr)
    return done


def test_the_chart_comes_up_and_doctor_passes(cluster, chart, installed, team):
    assert podshaper(cluster, team, "doctor").returncode == 0
    for pod in chart.pods():
        assert status_of(pod)["restartCount"] == 0
        assert in_container(chart, pod, "id") == "uid=65532 gid=65532 groups=65532"


def test_a_job_that_is_killed_succeeds_on_its_retry(installed, team):
    team.job("import", hog("fill=490", "exit"))
    assert team.runs("app=import") == [(448, "OOMKilled", 137), (548, "Completed", 0)]


def test_an_exhausted_heap_is_cured_by_a_larger_one(installed, team):
    team.job("sort", hog("heap=100", "exit", flags=["-XX:+ExitOnOutOfMemoryError"]))
    assert team.runs("app=sort") == [(448, "Error", 3), (548, "Completed", 0)]
    assert team.pods("app=sort")[1]["spec"]["containers"][0]["command"][1] == "-Xmx164m"


def test_a_deployment_in_crash_back_off_is_mended_and_stays_at_that_size(chart, installed, team):
    chart.apply(LEARNING, repair=True)
    team.deployment("web", hog("fill=490"))
    (looping,) = slowly(lambda: team.pods("app=web"))

    def backs_off():
        status = status_of(team.pods("app=web")[0])
        return status.get("restartCount", 0) >= 2 and "running" not in status["state"]

    slowly(backs_off, "a long back-off")
    chart.apply(REPAIRING, repair=True)

    (mended,) = slowly(lambda: [each for each in team.pods("app=web") if team.has_done_its_steps(each)])
    assert mended["metadata"]["name"] != looping["metadata"]["name"]
    assert (cgroup_limit(chart, mended), status_of(mended)["restartCount"]) == (548, 0)
    assert "from 448Mi to 548Mi" in team.events("PodEvicted")[0]
    assert_one_step_was_taken(chart, team, "web")


def test_a_deployment_that_is_killed_at_each_start_ends_up_running(chart, installed, team):
    team.deployment("api", hog("fill=490"))
    (mended,) = slowly(lambda: [each for each in team.pods("app=api") if team.has_done_its_steps(each)])
    assert cgroup_limit(chart, mended) == 548
    assert_one_step_was_taken(chart, team, "api")


def test_the_running_replicas_of_a_killed_one_are_resized_without_a_restart(chart, installed, team):
    team.deployment("cache", hog("await=/tmp/go", "fill=490"), replicas=2)
    slowly(lambda: [status_of(each).get("ready") for each in team.pods("app=cache")] == [True, True])
    victim, sibling = team.pods("app=cache")
    in_container(chart, victim, "touch", "/tmp/go")

    slowly(lambda: cgroup_limit(chart, sibling) == 548, "the resize")
    in_container(chart, sibling, "touch", "/tmp/go")
    slowly(lambda: team.has_done_its_steps(sibling), "it to use more than it was created with")
    assert status_of(chart.api.get(f"{team.path}/pods/{sibling['metadata']['name']}"))["restartCount"] == 0
    assert_one_step_was_taken(chart, team, "cache")


def assert_one_step_was_taken(chart, team, name):
    """A new controller sees the pods' old kills afresh, and a later kill shows that it has caught up."""
    chart.kubectl("delete", "pod", "-n", chart.namespace, "-l", "app.kubernetes.io/component=controller")
    chart.apply(REPAIRING, repair=True)
    team.job("marker", hog("fill=490", "exit"))
    team.runs("app=marker")
    raises = [each for each in team.events("MemoryRaised") if f"Deployment/{name}" in each]
    assert raises == [f"container main of Deployment/{name} was OOMKilled at 448Mi; later pods get 548Mi"]
    assert {limit_of(each) for each in team.pods(f"app={name}")} == {548}


def may_make_pods(chart, team):
    account = f"--serviceaccount={team.name}:default"
    chart.kubectl("-n", team.name, "create", "rolebinding", "engine", "--clusterrole=edit", account)


def test_a_flink_job_that_is_short_of_heap_finishes_on_a_raised_task_manager(
    cluster, chart, installed, team, tmp_path
):
    may_make_pods(chart, team)
    patience = (
        *("heartbeat.timeout", "pekko.ask.timeout", "slot.request.timeout", "taskmanager.slot.timeout"),
        *("taskmanager.registration.timeout", "resourcemanager.taskmanager-registration.timeout"),
    )
    election = "high-availability.kubernetes.leader-election"
    settings = (
        flink.RESTARTS
        | dict.fromkeys(patience, "20min")
        | {
            "kubernetes.container.image.ref": JVM,
            # These reach its scripts' JVMs too, which have crashed under QEMU with both compilers on.
            "containerized.master.env.JDK_JAVA_OPTIONS": QUICK,
            "containerized.taskmanager.env.JDK_JAVA_OPTIONS": QUICK,
            "execution.shutdown-on-application-finish": "false",
            "jobmanager.memory.process.size": "768m",
            "taskmanager.memory.process.size": "1024m",
            "taskmanager.memory.managed.size": "0",
            # The guest has no cluster DNS, and with high availability Flink's pods go by their addresses.
            "high-availability.type": "kubernetes",
            "high-availability.storageDir": "file:///tmp/ha",
            f"{election}.lease-duration": "600s",
            f"{election}.renew-deadline": "500s",
            "jobmanager.retrieve-taskmanager-hostname": "false",
        }
    )
    for role in ("jobmanager", "taskmanager"):
        settings |= {f"kubernetes.{role}.cpu.amount": "0.2", f"kubernetes.{role}.cpu.limit-factor": "10"}
    flink.submit(cluster, team.name, tmp_path, "/opt/flink/job.jar", settings, "heap", "384", "/tmp/done")

    (first,) = slowly(lambda: team.pods("component=taskmanager"), "a TaskManager")
    assert limit_of(first) == 1024
    assert "later pods get a heap of 484Mi in 1124Mi" in team.events("HeapExhausted")[0]
    assert "demo-taskmanager-1-1 is evicted" in team.events("PodEvicted")[0]
    (second,) = slowly(
        lambda: [each for each in team.pods("component=taskmanager") if status_of(each).get("ready")]
    )
    assert cgroup_limit(chart, second) == 1124
    in_container(chart, second, "touch", "/tmp/done")
    (manager,) = team.pods("component=jobmanager")
    log = f"{team.path}/pods/{manager['metadata']['name']}/log"
    slowly(lambda: "from state RUNNING to FINISHED" in team.api.request("GET", log).text, "the job to finish")
    assert len(team.events("HeapExhausted")) == 1


def test_a_spark_job_finishes_on_a_raised_executor(cluster, chart, installed, team, tmp_path):
    may_make_pods(chart, team)
    conf = {
        "app.fill": "980",
        "kubernetes.container.image": JVM,
        "executor.instances": "1",
        "kubernetes.executor.deleteOnTermination": "false",
        "ui.enabled": "false",
        "network.timeout": "600s",
        "executor.heartbeatInterval": "60s",
        "kubernetes.driver.connectionTimeout": "120000",
        "kubernetes.driver.requestTimeout": "120000",
    }
    for role in ("driver", "executor"):
        conf |= {
            f"{role}.memory": "512m",
            f"{role}.extraJavaOptions": QUICK,
            f"kubernetes.{role}.request.cores": "300m",
        }
    Spark(cluster, team.name, tmp_path).submit({f"spark.{key}": value for key, value in conf.items()})

    assert team.runs("spark-role=driver") == [(896, "Completed", 0)]
    first, *_, last = runs = team.runs("spark-role=executor")
    print(runs)
    assert (first, last) == ((896, "OOMKilled", 137), (1075, "Completed", 0))


@contextmanager
def measuring_by_prometheus(cluster, chart, folder, policy):
    kubelet = {
        "job_name": "kubelet",
        "scrape_interval": "10s",
        "scheme": "https",
        "metrics_path": f"/api/v1/nodes/{guest.NAME}/proxy/metrics/cadvisor",
        "authorization": {"credentials": cluster.token},
        "tls_config": {"ca_file": str(cluster.ca)},
        "static_configs": [{"targets": [f"127.0.0.1:{cluster.port}"]}],
    }
    with PrometheusServer(folder, scrapes=[kubelet], port=cluster.prometheus_port):
        try:
            chart.apply(policy, repair=True, measure=True, prometheus={"url": f"http://{guest.PROMETHEUS}"})
            yield
        finally:
            chart.apply(REPAIRING, repair=True)


def seconds_until_ready(pod):
    times = {each["type"]: each["lastTransitionTime"] for each in pod["status"]["conditions"]}
    return (
        datetime.fromisoformat(times["Ready"]) - datetime.fromisoformat(times["PodScheduled"])
    ).total_seconds()


def test_an_idle_services_next_pod_requests_less_cpu_and_becomes_ready_as_before(
    cluster, chart, installed, team, tmp_path
):
    policy = policy_text({"cpu": {"measure": BRIEFLY | {"maxCut": 0.5}, "processors": True}})
    probe = {
        "exec": {"command": ["sh", "-c", "test -d /tmp/hsperfdata_*"]},
        "periodSeconds": 2,
        "timeoutSeconds": 20,
    }
    with measuring_by_prometheus(cluster, chart, tmp_path, policy):
        team.deployment(
            "idle",
            hog(),
            resources={"requests": {"cpu": "600m"}},
            startupProbe=probe | {"failureThreshold": 60},
        )
        try:
            print(*team.events("MeasuredSizeLowered"))
        finally:
            print(chart.kubectl("get", "configmap", "-n", team.name, "-oyaml", contract.SIZES))
        (before,) = team.pods("app=idle")
        weight = int(in_container(chart, before, "cat", "/sys/fs/cgroup/cpu.weight"))
        after = team.replace("idle")
        assert [cpu(each["spec"]["containers"][0]) for each in (before, after)] == [(600, 0), (300, 0)]
        assert int(in_container(chart, after, "cat", "/sys/fs/cgroup/cpu.weight")) < weight
        slowly(lambda: team.has_done_its_steps(after), "it to do its work")
        assert "-XX:ActiveProcessorCount=2" in chart.kubectl(
            "logs", "-n", team.name, after["metadata"]["name"]
        )
        (after,) = team.pods("app=idle")
        print("seconds until ready:", *map(seconds_until_ready, (before, after)))
        assert (
            seconds_until_ready(after) <= seconds_until_ready(before) + 10,
            status_of(after)["restartCount"],
        ) == (True, 0)


def test_measured_use_lowers_an_oversized_service_and_raises_a_cramped_one(
    cluster, chart, installed, team, tmp_path
):
    measuring = policy_text({"memory": {"max": "2Gi", "measure": BRIEFLY} | EXACT})
    with measuring_by_prometheus(cluster, chart, tmp_path, measuring):
        team.deployment("roomy", hog("heap=40", heap="1g"))
        # For a few seconds a grant counts once for each replica, which leaves this node no room.
        slowly(
            lambda: any(map(team.has_done_its_steps, team.pods("app=roomy"))) and team.next_limit(),
            "room",
        )
        team.deployment("cramped", hog("fill=420", "await=/tmp/go", "fill=460"))
        print(*team.events("MeasuredSizeRaised"), *team.events("MeasuredSizeLowered"), sep="\n")
        assert [limit_of(each) for each in (*team.pods("app=roomy"), *team.pods("app=cramped"))] == [
            1408,
            448,
        ]

        roomy = team.replace("roomy")
        cramped = slowly(lambda: limit_of(new := team.replace("cramped")) and new, "a pod that is sized")
        in_container(chart, cramped, "touch", "/tmp/go")
        slowly(lambda: all(map(team.has_done_its_steps, (roomy, cramped))), "both to do their work")
        assert roomy["spec"]["containers"][0]["command"][1] == "-Xmx820m"
        assert cgroup_limit(chart, roomy) == 1204
        assert 483 <= cgroup_limit(chart, cramped) <= 500
        assert [status_of(each)["restartCount"] for each in team.pods("app")] == [0, 0]


def test_with_the_agent_alone_a_heap_in_an_image_is_found_and_cut_and_a_crowded_one_is_raised(
    cluster, chart, installed, team
):
    measuring = policy_text(
        {"memory": {"max": "2Gi", "measure": BRIEFLY} | EXACT, "cpu": {"measure": {"window": "7m"}}}
    )
    nameless = {"runAsUser": 54321, "runAsGroup": 54321, "readOnlyRootFilesystem": True}
    ignored = [{"name": "JAVA_OPTS", "value": "-Xmx64m"}]

    def service(name, limit, *steps, **fields):
        resources = {"limits": {"memory": limit}}
        team.deployment(name, None, image=f"localhost/{name}:1", args=steps, resources=resources, **fields)

    def events_of(name, reason):
        return slowly(lambda: [each for each in team.events(reason) if f"Deployment/{name}" in each], reason)

    try:
        chart.apply(measuring, values={"agent": {"enabled": True}})
        service("orders", "1536Mi", "heap=40", "churn=4", securityContext=nameless)
        service("ledger", "600Mi", "heap=102", "churn=4", "await=/tmp/go", "heap=50", env=ignored)
        print(
            *events_of("ledger", "MeasuredSizeRaised"), *events_of("orders", "MeasuredSizeLowered"), sep="\n"
        )

        doctor = podshaper(cluster, team, "doctor")
        assert (
            doctor.returncode,
            "1 of 1 are ready, and the controller collects from 1" in doctor.stdout,
        ) == (0, True)
        (agent,) = chart.api.pods(contract.AGENT)
        assert "CapEff:\t0000000000080004" in in_container(chart, agent, "cat", "/proc/self/status")
        assert in_container(chart, agent, "sh", "-c", "ls /run/secrets 2>/dev/null; true") == ""
        print(in_container(chart, agent, "podshaper", "jvms"))
        for command in (["audit", "--installed"], ["explain", "deployment/orders"]):
            assert "observed" in podshaper(cluster, team, *command).stdout
        audit = json.loads(podshaper(cluster, team, "audit", "--installed", "-ojson").stdout)
        assert audit["coverage"]["jvms"]["observed"] == 2
        assert any("64Mi of -Xmx in JAVA_OPTS is ignored" in each["text"] for each in audit["misleading"])
        advice = podshaper(cluster, team, "recommend", "--installed", "-ojson").stdout
        heaps = {
            each["workload"]: each["recommended"]["heap"] >> 20
            for each in json.loads(advice)["recommendations"]
        }
        assert all(each["cpu_evidence"]["cpu"] for each in json.loads(advice)["recommendations"])
        assert (heaps["Deployment/orders"] < 400, heaps["Deployment/ledger"] > 200) == (True, True)

        orders = team.replace("orders")
        slowly(lambda: team.has_done_its_steps(orders), "orders to do its work")
        log = chart.kubectl("logs", "-n", team.name, orders["metadata"]["name"])
        assert "Picked up _JAVA_OPTIONS: -Dpodshaper.replaces=-Xmx1024m -Xmx820m -Xms820m" in log
        assert cgroup_limit(chart, orders) == 1229
        assert [status_of(each)["restartCount"] for each in team.pods("app=orders")] == [0]

        # A measured raise leaves room for one more pod of its owner's size, for which orders must go.
        chart.kubectl("scale", "-n", team.name, "deployment/orders", "--replicas=0")
        explain = partial(podshaper, cluster, team, "explain", "deployment/ledger")
        slowly(lambda: "by its measured use" in (told := explain().stdout) and "stops at" not in told, "room")
        ledger = team.replace("ledger")
        assert "replaces=-Xmx128m -Xmx2" in ledger["spec"]["containers"][0]["env"][-1]["value"]
        in_container(chart, ledger, "touch", "/tmp/go")  # Its image's heap could not hold what it takes now.
        slowly(lambda: team.has_done_its_steps(ledger), "ledger to do its work")
        assert [status_of(each)["restartCount"] for each in (*team.pods("app=ledger"), agent)] == [0, 0]
    finally:
        print(chart.kubectl("logs", "-n", contract.AGENT, f"daemonset/{contract.AGENT}"))
        print(
            chart.kubectl(
                "get",
                "configmap",
                "-n",
                team.name,
                "-oyaml",
                "--field-selector=metadata.name!=kube-root-ca.crt",
            )
        )
        chart.apply(REPAIRING, repair=True)


def test_under_node_pressure_an_unshaped_jvm_is_evicted_and_the_shaped_ones_are_not(
    cluster, chart, installed, team
):
    chart.api.patch(team.path, {"metadata": {"labels": {contract.ENABLED: None}}})
    slowly(lambda: not team.next_limit(), "the namespace to be left alone")
    unshaped = team.pod("unshaped", hog("await=/tmp/go", "leak=40"))
    chart.api.patch(team.path, {"metadata": {"labels": {contract.ENABLED: "true"}}})
    slowly(team.next_limit, "the namespace to be shaped")
    shaped = []
    for name in ("first", "second"):  # Sent together, the second might find too little room counted as free.
        shaped.append(team.pod(name, hog("fill=1200", heap="1g")))
        slowly(lambda: team.has_done_its_steps(shaped[-1]), "a shaped JVM to fill")
    assert [limit_of(each) for each in (unshaped, *shaped)] == [None, 1408, 1408]
    in_container(chart, unshaped, "touch", "/tmp/go")

    assert "pod unshaped (request none, limit none) was evicted" in team.events("EvictedForMemory")[0]
    slowly(cluster.takes_pods, "the pressure to end")
    survivors = [*team.pods("app in (first, second)"), *chart.pods()]
    assert [(status_of(each)["ready"], status_of(each)["restartCount"]) for each in survivors] == [
        (True, 0)
    ] * 6
