"""Every parser that podshaper has written, with the code that uses what it read.

A target takes any bytes, and raises only for a fault. Its seeds are good inputs, from which changes start.
"""

import json
import logging
import zlib
from contextlib import contextmanager, suppress
from unittest.mock import patch

import msgspec
from msgspec.structs import replace

from testbed.agent import BASE
from testbed.pretender import hotspot_image
from tests import builders
from tests.builders import DATA, NAMESPACE, ROOT, container, pod
from tests.controller.bench import Bench
from webhook.agent import UnreadableJvm
from webhook.agent.cgroups import CgroupSample
from webhook.agent.hotspot import HotSpot
from webhook.agent.memory import ProcessMemory
from webhook.agent.spans import UseLog
from webhook.budget import count_values
from webhook.controller.duties import DUTIES
from webhook.controller.duties.tiers import waiting_in_words
from webhook.documents import values
from webhook.documents.errors import ParseError
from webhook.documents.jsonrepair import repaired
from webhook.documents.jsonstream import is_json, parse_json
from webhook.documents.text import decode_text
from webhook.documents.yamldata import to_data
from webhook.documents.yamltree import parse_documents
from webhook.engines import podnames, runs
from webhook.engines.flink import memory as flink_memory
from webhook.evidence import EvidenceError, spark
from webhook.evidence.flink import jobs as flink_jobs
from webhook.evidence.flink.api import RestApi
from webhook.evidence.pods import PodAddress, PodPoll
from webhook.formats import batch, contract
from webhook.formats.agent import ContainerReport
from webhook.formats.codec import FormatError
from webhook.formats.digest import Digest, FreeRoom, Vacancy, read_digest
from webhook.formats.history import HistoryEntry, OomRecord, OwnerSize
from webhook.formats.sizes import MeasuredEntry, read_sizes, write_sizes
from webhook.formats.status import NamespaceKnowledge, StatusConfigMap, TeamStatus, read_status
from webhook.formats.teams import TeamCopy
from webhook.formats.usage import AppUsage, Usage, read_usage, report_of
from webhook.https.http import RequestReader
from webhook.jvm.errors import error_in
from webhook.kube import quantity
from webhook.kube.live import LivePod
from webhook.kube.objects import ConfigMap
from webhook.kube.pod import Metadata, Pod
from webhook.kube.review import NotAReviewError
from webhook.policy import parse_policy
from webhook.policy.excerpt import excerpt_for, policy_in
from webhook.policy.teams import TeamPolicy
from webhook.reports.account import account_of
from webhook.reports.explain import explain
from webhook.server.admission import admit, validate
from webhook.shaping import Reason, decide
from webhook.shaping.observed import settings_hash
from webhook.shaping.original import original_pod
from webhook.sizing.stepping import take_step

POLICY = parse_policy(b"""
apiVersion: podshaper.io/v1
kind: Policy
teamPolicies: {namespaces: [jobs]}
rules:
  - name: all
    memory: {max: 32Gi, oom: {growHeap: true}, measure: {apply: both}}
    cpu: {measure: {apply: both}, processors: true}
    workload: {ignore: [dates, ids]}
    capacity: {}
    placement:
      nodeSelector: {disk: ssd}
      tiers:
        - {name: spot, nodeSelector: {pool: spot}}
        - {name: burst, after: 2m, nodeSelector: {pool: burst}, tolerations: [{key: burst, operator: Exists}]}
  - name: spark
    match: {selector: {matchExpressions: [{key: spark-role, operator: Exists}]}}
    batch: {scheduler: yunikorn, maxExecutors: 2, maxPendingExecutors: 2, gang: {executors: 2}}
  - {name: trial, mode: audit, memory: {headroom: 0.5}}
""")
RECORD = OomRecord(OwnerSize(heap=1024), killed=2432, exhausted=1024)
NODES = builders.nodes(builders.pool(64, pool="spot", disk="ssd"))
FACTS = builders.facts(
    nodes=NODES, oom_history={"named/app": {"main": RECORD}}, labels={contract.ENABLED: "true"}
)
NAMED = {contract.WORKLOAD: "app"}
JVM = pod(container(heap="1g", limit="2Gi", cpu=["2"]), annotations=NAMED)
DRIVER = builders.captured("spark-4.3.0-driver-mem-4g")
DRIVER["metadata"]["namespace"] = NAMESPACE

TARGETS = {}


def target(*seeds):
    def register(function):
        TARGETS[function.__name__] = function, [encoded(each) for each in seeds]
        return function

    return register


def encoded(value):
    return value if isinstance(value, bytes) else value.encode() if isinstance(value, str) else compact(value)


def compact(value):
    return msgspec.json.encode(value)


def text_of(data):
    """As the API server would store it."""
    return data.decode(errors="replace")


def decided(obj, policy=POLICY, facts=FACTS):
    decision = decide(msgspec.convert(obj, Pod), policy, facts)
    assert isinstance(decision.encoded_patch, bytes)
    return decision


@contextmanager
def no_error_logged():
    class Raising(logging.Handler):
        def emit(self, record):
            logged.append(record)

    logged, handler, log = [], Raising(logging.ERROR), logging.getLogger("webhook")
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
    assert not logged, getattr(logged[0], "fields", logged[0])


@target(
    'export A=$((2 * 512)); if [ -n "$B" ]; then C="-Xms${B:-1g}"; fi; exec java $C -Xmx${A}m -jar a.jar',
    'cd /app && for x in a b; do echo `ls` $(id -u) > /dev/null 2>&1; done; env -u A tini -- ./run.sh "$@" &',
    'set -e; JAVA_OPTS="$JAVA_OPTS -Xmx1g" /opt/kafka/bin/kafka-server-start.sh | tee log # done\nwait',
)
def shell(data):
    command = ["sh", "-c", text_of(data)]
    env, probe = [{"name": "B", "value": "$(B) 1g"}], {"exec": {"command": command}}
    decided(pod(container(command=command, env=env, image="apache/kafka"), annotations=NAMED))
    decided(pod(container(heap="1g", livenessProbe=probe)))


@target(
    "\0-Xmx1g -Xms1g -XX:MaxDirectMemorySize=1g -XX:MaxMetaspaceSize=0x100 -Dio.netty.maxDirectMemory=9",
    "\1-XX:MaxRAMPercentage=75.0 -XX:MaxRAM=4g '-Da=b c' -XX:VMOptionsFile=/a @file -XX:+UseZGC $(A)",
    "\5taskmanager.memory.process.size: 2g\ntaskmanager.memory.managed.fraction: 0.4",
    "\6-Xmx9 -D taskmanager.memory.network.min=1b -D taskmanager.memory.network.max=1b",
    "\7 4096m",
)
def flags(data):
    names = (
        *("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "JAVA_OPTS", "KAFKA_HEAP_OPTS", "BPL_JVM_HEAD_ROOM"),
        *("FLINK_PROPERTIES", "FLINK_TM_JVM_MEM_OPTS", "SPARK_EXECUTOR_MEMORY", "MAX_HEAP_SIZE", "OTHER"),
    )
    name, text = names[sum(data[:1]) % len(names)], text_of(data[1:])
    env = [{"name": name, "value": text}]
    for each in (
        container(heap="1g", env=env),
        container(env=env, args=[text]),
        container(command=["java", *text.split(" ", 2000)]),
        container(env=env, image="flink", args=["taskmanager", text]),
        container(env=env, args=["executor"]),
    ):
        decided(pod(each, annotations=NAMED))


@target(
    "4Gi", "1.5e9", "512m", "14d", "1h30m", "0.25", "2 gb", "etl-2026-12-25t03-00-8f0b6de9d96b4966-exec-1"
)
def quantities(data):
    text = text_of(data)
    for parse in (quantity.parse_bytes, values.parse_size, values.parse_duration, values.parse_cpu):
        with suppress(ValueError):
            assert parse(text) >= 0
    flink_memory.parse_size(text[:2000])
    podnames.run_in(text[:253])
    podnames.form_of(Metadata(name=text[:253]), ("dates", "ids"))
    runs.without_run(text[:200], ("dates", "ids"))
    decided(pod(container(heap=text, request=text), container("b", heap="1g", limit=text or "0")))


@target(
    "a: &a {b: [1, 0x1f, 'y', ~], c: !!str 010}\n<<: *a\nd: |\n  text\n---\n- ? e\n  : f\n",
    '{"items": [{"a": "\\u00e9\\ud83d\\ude00", "b": [1e3, null]}]}\n{"c": {}}',
)
def trees(data):
    with suppress(ParseError):
        text = decode_text(data[: 1 << 17])
        for each in (parse_json if is_json(text) else parse_documents)(text, []):
            to_data(each)
    assert count_values(data, 100) >= 0
    repaired(data[: 1 << 17])


@target(
    *(path.read_bytes() for path in sorted((ROOT / "policies").glob("*.yaml"))),
    msgspec.to_builtins(replace(POLICY.document, team_policies=None, rules=())),
    "kind: ConfigMap\ndata:\n  policy.yaml: &t |\n"
    "    {apiVersion: podshaper.io/v1, kind: Policy, rules: []}\n"
    "  a.policy.yaml: *t\n",
)
def team_policies(data):
    team = TeamPolicy(NAMESPACE).edited({contract.POLICY_KEY: data}, POLICY)
    assert "podshaper failed" not in team.error, team.error
    policy = POLICY.with_teams({NAMESPACE: team})
    compact(excerpt_for(policy, NAMESPACE, {}))
    decided(JVM, policy), decided(DRIVER, policy)


KEYS = sorted(contract.RECORDS | contract.INPUTS | batch.ANNOTATIONS)
SHAPED = [builders.shape_once(each, POLICY, FACTS).pod for each in (JVM, DRIVER)]
ENDED = {"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": "2026-01-01T00:00:00Z"}}
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def stored(obj):
    metadata = {"uid": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    statuses = [{"name": each["name"], "lastState": ENDED} for each in obj["spec"]["containers"]]
    status = {"phase": "Pending", "conditions": [UNSCHEDULABLE], "containerStatuses": statuses}
    return obj | {"metadata": obj["metadata"] | metadata, "status": status}


def watched(obj):
    """Shows a stored pod to every duty of the controller, and explains it."""
    bench = Bench(policy=POLICY, facts=FACTS)
    for duty in DUTIES:
        duty(bench.context)
    with no_error_logged():
        bench.show(obj)
    live, new = msgspec.convert(obj, LivePod), original_pod(msgspec.convert(obj, Pod), POLICY, FACTS)
    explain("", new, POLICY, FACTS, decide(new, POLICY, FACTS))
    account_of(live, new, POLICY, FACTS), list(waiting_in_words(live, POLICY, None))


@target(
    *(
        b"%c%c%b" % (at, KEYS.index(key), text.encode())
        for at, each in enumerate(SHAPED)
        for key, text in each["metadata"]["annotations"].items()
        if key in KEYS
    ),
    b"\0%c2Gi" % KEYS.index(contract.HEAP),
    b"\1%c3" % KEYS.index(contract.GANG_EXECUTORS),
    b'\1%c{"version":1,"minResources":{"cpu":"1"}}' % KEYS.index(contract.RESERVATION),
    b"\0%cLimitRanger plugin set: cpu, memory limit for container main" % KEYS.index(contract.LIMIT_RANGER),
)
def annotations(data):
    obj, key = SHAPED[sum(data[:1]) % 2], KEYS[sum(data[1:2]) % len(KEYS)]
    given = obj["metadata"]["annotations"] | {key: text_of(data[2 : 1 << 18])}
    if key == batch.YUNIKORN_GROUPS:
        given[batch.YUNIKORN_GROUP] = given.get(batch.YUNIKORN_GROUP, "").removeprefix(batch.OUR_GROUPS)
        given[key] = given[key].replace(batch.OUR_GROUPS, "")
    obj = obj | {"metadata": obj["metadata"] | {"annotations": given}}
    decided(obj)
    watched(stored(obj))


@target(
    *(builders.review(each) for each in SHAPED),
    *(path.read_bytes() for path in sorted((DATA / "reviews").glob("*.json"))[:6]),
    builders.review(
        {"metadata": {"name": contract.POLICY_CONFIG_MAP}, "data": {"policy.yaml": "rules: []"}},
        kind={"kind": "ConfigMap"},
    ),
)
def reviews(data):
    with suppress(NotAReviewError), no_error_logged():
        reasons = [each.reason for each in admit(data, POLICY, FACTS).decision.warnings]
        assert Reason.INTERNAL_ERROR not in reasons
    with suppress(NotAReviewError):
        validate(data, contract.NAMESPACE, None, POLICY)


@target(
    b"POST /mutate HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n{}GET /a?b HTTP/1.0\r\n\r\n",
    b"POST https://a/b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\n{}\r\n0\r\nA: b\r\n\r\n",
)
def requests(data):
    reader, size = RequestReader(), 7 if len(data) < 500 else 16 * 1024
    for at in range(0, len(data), size):
        reader.feed(data[at : at + size])
        if any(hasattr(each, "status") for each in reader.waiting):
            return
        reader.waiting.clear()


@target(
    "-Xmx1g -Dlog=a -XX:MaxDirectMemorySize=1g",
    '# options\n8-13:-Xms1g\nexport HEAP_SIZE="2G"\nJAVA_OPTS="$JAVA_OPTS -Xmx1g" # more\n',
    "taskmanager:\n  memory:\n    process.size: 2g\nspark.driver.memory=1g\n",
)
def config_maps(data):
    text = text_of(data[: 1 << 20])
    for key in ("JAVA_OPTS", "config.yaml", "jvm.options"):
        found = {"kind": "ConfigMap", "metadata": {"name": "m"}, "data": {key: text}}
        mounts, sources = [{"name": "m", "mountPath": "/opt/flink/conf"}], [{"configMapRef": {"name": "m"}}]
        image = {"config.yaml": "flink", "jvm.options": "elasticsearch"}.get(key, "app")
        main = container(image=image, args=["taskmanager"], envFrom=sources, volumeMounts=mounts)
        volumes = [{"name": "m", "configMap": {"name": "m"}}]
        decided(pod(main, volumes=volumes), facts=builders.with_objects(FACTS, found))


SIZE = {"heap": 768, "limit": 1500}
ENTRY = {"workload": "named/app", "container": "main", "basis": {"heap": 1024}, "size": SIZE, "floor": SIZE}
EVIDENCE = {"since": 86400, "until": 864000, "runs": 3, "rss": 900, "live": 100}
PEAKS = [[86400 * day, 1024, 900, 950, 100, 1024, 0, [day], "", 800, 0, 100] for day in range(1, 4)]
CPU_PEAKS = [[86400 * day, *[0] * 6, [day], "", *[0] * 6, 2000 // day, 100, 60 * day] for day in range(1, 4)]
CPU_ENTRY = ENTRY | {"basis": {"cpu": 2000}, "size": {"cpu": 500}, "floor": {"cpu": 400}, "peaks": CPU_PEAKS}


@target(
    {"version": 1, "sizes": [ENTRY | {"evidence": EVIDENCE, "previous": SIZE, "peaks": PEAKS}, CPU_ENTRY]}
)
def sizes(data):
    entries = {"sizes.json": text_of(data[: 1 << 20])}
    found = {"kind": "ConfigMap", "metadata": {"name": contract.SIZES}, "data": entries}
    decided(JVM, facts=replace(builders.with_objects(FACTS, found), oom_history={}))
    (need,), cpu = decided(JVM).demands, decided(JVM).cpu_needs["main"]
    with suppress(FormatError):
        read, _ = read_sizes(entries, MeasuredEntry)
        steps = [
            take_step(each, cpu if each.is_of_cpu else need.terms, 86400 * 4, record=RECORD)
            for each in read[:9]
        ]
        write_sizes(each.entry for each in steps)


HISTORY = (HistoryEntry(NAMESPACE, "named/app", "main", RECORD, 1, 1, 600),)
USAGE = report_of([AppUsage("root.a", NAMESPACE, "app", Usage(1, 1, 1, 0, 0), "")])
EXCERPT = json.loads(compact(excerpt_for(POLICY, NAMESPACE, {})))


@target(
    TeamStatus(1, {}, HISTORY, USAGE, 1, "a", "b", "", EXCERPT, NamespaceKnowledge.of(FACTS, NAMESPACE)),
    Digest(1, "us", HISTORY, NODES, free_room=FreeRoom((Vacancy(((9000, 8000),), 9000),))),
    USAGE,
    TeamCopy(1, "1", 1, {"policy.yaml": b"rules: []"}),
    {"version": 1, "workloads": ["a"]},
)
def stored_formats(data):
    text = text_of(data[: 1 << 20])
    StatusConfigMap(data={"status.json": text, "forget.1": text}).fact()
    with suppress(ValueError):
        read_usage(ConfigMap(data={"usage.json": text}))
    with suppress(FormatError):
        FACTS.with_digest(read_digest(ConfigMap(data={"digest.json": text})))
    try:
        status = read_status({"status.json": text})
    except ValueError:
        return
    if policy := policy_in(status):
        decided(JVM, policy)


@target(
    b'[{"id":"1","maxTasks":2,"completedTasks":4,"maxMemory":1000,"totalDuration":60000,"totalGCTime":5,'
    b'"peakMemoryMetrics":{"OnHeapUnifiedMemory":100}}]\n'
    b'[{"stageId":3,"numCompleteTasks":4,"peakExecutionMemory":400}]\n{"peakExecutionMemory":[300.0]}'
)
def spark_answers(data):
    answers = iter([*data.split(b"\n", 2), b"", b""])
    with suppress(EvidenceError), patch.object(PodPoll, "_fetch", lambda *_: next(answers)):
        spark.executor_figures("team", spark.Driver(PodAddress("127.0.0.1", 1), "app"))


@target(
    b'{"jobs":[{"jid":"a1","state":"RUNNING","last-modification":5,"tasks":{"total":2}}]}\n'
    b'{"exceptionHistory":{"entries":[{"stacktrace":"java.lang.OutOfMemoryError: Metaspace","timestamp":1,'
    b'"taskManagerId":"a:1-b","concurrentExceptions":[{"stacktrace":"Caused by: java.lang.OutOfMemoryError: '
    b'Cannot reserve 1 bytes of direct buffer memory (allocated: 1, limit: 2)"}]}]}}\n'
    b'{"slotsNumber":1,"memoryConfiguration":{"taskHeap":7},"allocatedSlots":[{"jobId":"a1"}]}\n'
    b'[{"id":"numRestarts","value":"3"}]\n{"execution-config":{"restart-strategy":"#3 restart attempts"}}'
)
def flink_answers(data):
    answers = iter([*data.split(b"\n", 5), *[b"{}"] * 99])
    poll = PodPoll("team", PodAddress("127.0.0.1", 1))
    api = RestApi(poll)
    error_in(text_of(data[:4096]))
    with poll, suppress(EvidenceError), patch.object(PodPoll, "_fetch", lambda *_: next(answers, b"")):
        found = flink_jobs.histories(api, jobs := api.jobs())
        flink_jobs.obstacle(api, api.details("a"), jobs, [each for each in found if each.failing_on(1)], 1)


class _Memory(ProcessMemory):
    """A process that has these bytes at `BASE`, and nothing else."""

    def __init__(self, data):
        self._data = data

    def read(self, address, size):
        if not (size > 0 and 0 <= address - BASE < len(self._data)):
            raise UnreadableJvm
        return self._data[address - BASE : address - BASE + size]


def _sampled(data):
    """Whatever a JVM's memory holds, the controller must be able to decode the node's answer."""
    with suppress(UnreadableJvm):
        jvm, log = HotSpot(_Memory(data), BASE), UseLog()
        for now in (1, 2):
            log.add(now, CgroupSample(1, 1, 1, 1, 1, 1, 1, 1), jvm.sample(), is_zgc=False)
        report = ContainerReport("a", "b", 1, jvm.settings, use=log.since(0, 2, is_over=True))
        assert msgspec.json.decode(msgspec.json.encode(report), type=ContainerReport) == report


JVM_MEMORY = hotspot_image(BASE, options=["-Xmx1g", "-Xmn9m"], counters={"collector.1.time": 5})


@target(JVM_MEMORY, hotspot_image(BASE, collector="UseZGC", options=(), is_relocated=False))
def jvm_memory(data):
    _sampled(data)


@target(bytes(range(40)), bytes(range(255, 0, -3)))
def jvm_memory_overwritten(data):
    """A change of length spoils every address, so these inputs only say what to overwrite, and with what."""
    memory = bytearray(JVM_MEMORY)
    for at in range(0, min(len(data), 12) - 3, 4):
        place = zlib.crc32(data, at) % len(memory)
        memory[place : place + 4] = data[at : at + 4][: len(memory) - place]
    _sampled(bytes(memory))


SEEN = {"workload": "named/app", "container": "main", "settings": "0", "jvms": 1, "heap": 900, "limit": 1000}


@target(
    {
        "version": 1,
        "jvms": [SEEN | {"takesOverride": True, "initial": 8, "least": 1, "beside": 64, "direct": 1}],
    },
    {"version": 1, "jvms": [SEEN | {"percent": 25.0, "initial": 8}, SEEN | {"isScripted": True}]},
    {"version": 1, "jvms": [SEEN | {"isScripted": True, "obstacle": "openj9", "collector": "G1"}]},
)
def observed_jvms(data):
    plain = pod(container(limit="2Gi"), annotations=NAMED)
    settings = settings_hash(msgspec.convert(plain, Pod).containers[0], (), None)
    for text in (text_of(data[: 1 << 20]), text_of(data[: 1 << 20]).replace('"0"', f'"{settings}"')):
        found = {"kind": "ConfigMap", "metadata": {"name": contract.JVMS}, "data": {"jvms.json": text}}
        decided(plain, facts=builders.with_objects(FACTS, found))
