"""Products that the catalogue describes, and the general reading of those that it does not."""

import msgspec
import pytest
import yaml

from tests.jvm.pods import GIB, MIB, SECRET, env, read, read_pod
from webhook.engines.read import Knowledge, read_jvms
from webhook.jvm.catalogue.matching import CATEGORIES, built_in
from webhook.kube.pod import Pod
from webhook.policy import PolicyError, parse_policy

ENTRIES = [entry for category in CATEGORIES for entry in built_in(category)]
UNFOLLOWABLE = 'case "$HOSTNAME" in *-0) export SEED=yes;; esac; for i in 1 2; do echo $i; done\n'


def policy_with(*jvms):
    document = {"apiVersion": "podshaper.io/v1", "kind": "Policy", "rules": [], "jvms": list(jvms)}
    return parse_policy(yaml.safe_dump(document, sort_keys=False).encode())


def read_as(entry, **container):
    catalogue = policy_with({"name": "acme", "images": ["registry.example/java/*"]} | entry).catalogue
    spec = {"containers": [{"image": "registry.example/java/team/app:1"} | container]}
    return read_jvms(msgspec.convert({"metadata": {}, "spec": spec}, Pod), Knowledge(catalogue))[0]


def test_each_entry_has_a_name_of_its_own_and_each_jvm_a_source():
    assert len({entry.name for entry in ENTRIES}) == len(ENTRIES)
    assert [entry.name for entry in ENTRIES if entry.is_jvm and not entry.sources] == []
    assert len({entry.title for entry in ENTRIES if entry.is_jvm}) >= 60


@pytest.mark.parametrize(
    "image",
    [
        "bitnami/zookeeper",
        "mirror.example:5000/hub/bitnamilegacy/zookeeper:3.9",
        f"bitnami/zookeeper:3.9@sha256:{'0' * 64}",
        "mirror.example/mirrored-bitnami-zookeeper:3.9",
    ],
)
def test_an_image_matches_through_any_registry_or_mirror(image):
    jvm = read(image=image, env=env(JVMFLAGS="-Xmx700m"))
    assert (jvm.product, jvm.heap) == ("ZooKeeper", 700 * MIB)


@pytest.mark.parametrize(
    "image",
    [
        "example/kafka-exporter",
        "apache/kafka-native",
        "example/fluentd-elasticsearch",
        "kafka/producer",
        "nginx",
    ],
)
def test_a_look_alike_is_no_jvm(image):
    assert read(image=image) is None


def test_an_image_that_is_no_jvm_stays_none_whatever_its_variables_unless_it_shows_java():
    assert read(image="redis:7", env=env(JAVA_OPTS="-Xmx1g", OTHER="-Xmx1g")) is None
    assert read(image="redis:7", command=["java", "-Xmx1g", "App"]).heap == GIB


def test_a_built_in_default_is_likely_and_holds_only_where_nothing_may_change_it():
    kafka = {"image": "apache/kafka:4.0.0"}
    assert (read(**kafka).heap, read(**kafka).likely_heap) == (None, GIB)
    for doubt in (
        {"envFrom": [{"secretRef": {"name": "a"}}]},
        {"command": ["/own/begin"]},
        {"env": env(KAFKA_HEAP_OPTS=SECRET)},
        {"env": env(JAVA_OPTS="-Xmx2g")},
    ):
        assert read(**kafka, **doubt).certainty_in(GIB) == "unknown"


def test_a_products_image_alone_makes_no_jvm_of_a_set_up_container():
    setup = {"image": "apache/kafka", "command": ["/scripts/prepare"]}
    found = read_pod({"metadata": {}, "spec": {"initContainers": [setup], "containers": [setup]}})
    assert [jvm and jvm.product for jvm in found] == [None, "Kafka"]


@pytest.mark.parametrize(
    ("entry", "container", "mib"),
    [
        ({"flagVariables": ["A", "B"]}, {"env": env(B="-Xmx2g", A="-Xmx3g")}, 2048),
        ({"heapVariables": ["H"]}, {"env": env(H="3g")}, 3072),
        ({"heapVariables": [{"name": "H", "unit": "m"}]}, {"env": env(H="300")}, 300),
        ({"heapVariables": "H", "flagVariables": "A"}, {"env": env(H="3g", A="-Xmx1g")}, 1024),
        (
            {"heapVariables": "H", "flagVariables": "A", "precedence": "H"},
            {"env": env(H="3g", A="-Xmx1g")},
            3072,
        ),
        (
            {"flagVariables": ["A", "B"], "ignoredWith": {"B": "A"}},
            {"env": env(B="-Xmx2g", A="-Xmx3g")},
            3072,
        ),
        ({"heapArguments": "--heap"}, {"args": ["--heap", "2g"]}, 2048),
        ({"heapArguments": "--heap"}, {"command": ["sh", "-c", "start --heap=512M"]}, 512),
        ({"flagArguments": True}, {"args": ["-J-Xmx2g"]}, 2048),
        ({"defaultHeap": "1g"}, {}, 1024),
        ({"defaultHeap": "1g", "heapVariables": "H"}, {"env": env(H="2g")}, 2048),
        ({"defaultHeap": "1g"}, {"env": env(JAVA_TOOL_OPTIONS="-Xmx2g")}, 2048),
        ({"defaultHeap": "1g", "ownHeap": True}, {"env": env(JAVA_TOOL_OPTIONS="-Xmx2g")}, None),
        ({"defaultHeap": "1g", "defaultUnless": "A"}, {"env": env(A="-ea")}, None),
        ({"defaultHeap": "1g", "heapVariables": "H"}, {"env": env(H=SECRET)}, None),
        ({"heapVariables": "H"}, {"env": env(H="lots")}, None),
    ],
)
def test_an_entry_says_where_the_heap_is_set(entry, container, mib):
    jvm = read_as(entry, **container)
    assert (jvm.product, jvm.heap) == ("acme", mib and mib * MIB)


def test_a_policys_entry_goes_ahead_of_the_built_in_ones():
    entry = {"images": ["kafka"], "heapVariables": "H", "directVariables": "D"}
    jvm = read_as(entry, image="apache/kafka", env=env(H="3g", D="1g", KAFKA_HEAP_OPTS="-Xmx1g"))
    assert (jvm.product, jvm.heap, jvm.direct) == ("acme", 3 * GIB, GIB)
    assert read_as({"isJvm": False}, env=env(JAVA_OPTS="-Xmx1g")) is None


@pytest.mark.parametrize(
    ("entry", "container", "limit", "mib"),
    [
        ({}, {"command": ["java", "-XX:MaxRAMPercentage=75", "App"]}, 2048, 1536),
        ({}, {"command": ["java", "-XX:MaxRAMPercentage=10", "-Xms1g", "App"]}, 2048, 1024),
        ({}, {"command": ["java", "App"]}, 2048, 512),
        ({}, {"command": ["java", "App"]}, 200, 100),
        ({"percentVariables": "P", "largestHeap": "1g"}, {"env": env(P="80")}, 4096, 1024),
        ({"heapVariables": "H"}, {"env": env(H="50%")}, 4096, 2048),
        ({"defaultHeap": "50%"}, {}, 4096, 2048),
    ],
)
def test_a_percentage_gives_a_heap_under_a_limit(entry, container, limit, mib):
    jvm = read_as(entry, **container)
    assert (jvm.heap, jvm.heap_in(limit * MIB), jvm.heap_in(0)) == (None, mib * MIB, 0)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"images": []}, "matches no container"),
        ({"defaultHeap": "120%"}, "is not a percentage"),
        ({"defaultHeap": "512"}, "has no unit"),
        ({"flagVariable": ["A"]}, "did you mean 'flagVariables'"),
        ({"flagVariables": ["A B"]}, "is not a name"),
        ({"precedence": ["A"]}, "nor one of this entry's variables"),
        ({"heapSettings": ["heap"]}, "needs `files`"),
        ({"heapSettings": ["max_size"], "files": ["a.conf"]}, "is never kept"),
        ({"images": ["app@sha256:0"]}, "a digest is ignored"),
    ],
)
def test_a_bad_entry_gets_its_line_and_cause(entry, cause):
    with pytest.raises(PolicyError) as raised:
        policy_with({"name": "good", "images": ["a"]}, {"name": "bad", "images": ["b"]} | entry)
    (problem,) = raised.value.problems
    assert cause in problem.cause
    assert problem.path[:2] == ("jvms", 1)
    assert problem.line >= 8


@pytest.mark.parametrize(
    ("container", "mib"),
    [
        ({"env": env(ACME_TUNING="-server -Xmx3g")}, 3072),
        ({"env": env(SIZE="3g", ACME_TUNING="-Xmx$(SIZE)")}, 3072),
        ({"args": ["--jvm-options=-Xmx3g"]}, 3072),
        ({"command": ["sh", "-c", UNFOLLOWABLE + "java -Xmx3g App"]}, 3072),
        ({"env": env(ACME_TUNING="-XX:+UseG1GC")}, 0),
        ({"env": env(SERVER="-Xmx3g", WORKER="-Xmx1g")}, 0),
        ({"command": ["sh", "-c", UNFOLLOWABLE + "java -Xmx$SIZE App"]}, 0),
    ],
)
def test_a_flag_anywhere_marks_a_jvm_whose_heap_is_only_likely(container, mib):
    jvm = read(**container)
    assert (jvm.heap, jvm.likely_heap) == (None, mib * MIB)


@pytest.mark.parametrize("text", ["-XPOST", "-X main.version=1", "-Xlint"])
def test_other_programs_flags_mark_nothing(text):
    assert read(args=[text], env=env(FLAGS=text)) is None


@pytest.mark.parametrize(
    ("rest", "mib"),
    [
        ("exec /opt/run.sh", 2048),
        ("export OTHER_MAX_HEAP_SIZE=1g; exec /opt/run.sh", 2048),
        ("export MAX_HEAP_SIZE=$(calculate); exec /opt/run.sh", None),
        ("export JVM_EXTRA_OPTS=-Xmx1g; exec /opt/run.sh", None),
        ("echo ready", None),
    ],
)
def test_a_script_that_cannot_be_followed_hides_only_a_heap_that_it_names(rest, mib):
    jvm = read(command=["bash", "-c", UNFOLLOWABLE + rest], env=env(MAX_HEAP_SIZE="2g"))
    assert jvm.heap == (mib and mib * MIB)


@pytest.mark.parametrize(
    ("args", "is_server"),
    [
        ([], True),
        (["zkServer.sh", "start-foreground"], True),
        (["zkCli.sh"], False),
        (["bash", "/backup"], False),
    ],
)
def test_a_default_heap_is_only_the_servers(args, is_server):
    assert bool(read(image="zookeeper:3.9", args=args).likely_heap) == is_server


def test_a_percentage_is_not_of_the_limit_without_container_support():
    jvm = read(command=["java", "-XX:-UseContainerSupport", "-XX:MaxRAMPercentage=50", "App"])
    assert jvm.certainty_in(GIB) == "unknown"
