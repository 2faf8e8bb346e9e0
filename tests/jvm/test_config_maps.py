"""Heaps that stand in ConfigMaps, and what is kept of those ConfigMaps."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.jvm.pods import GIB, MIB, env
from webhook.engines.read import Knowledge, read_jvms
from webhook.formats.configmap import MOST_KEPT, UNREAD, ConfigMapSettings, unpack
from webhook.jvm.catalogue.matching import Catalogue
from webhook.jvm.catalogue.schema import DefaultHeap, JvmProduct, SizeVariable
from webhook.kube.pod import Pod

FROM_ALL = {"envFrom": [{"configMapRef": {"name": "settings"}}]}
TASK_MANAGER = {"image": "flink:2.0", "args": ["taskmanager"]}


def kept(data):
    return ConfigMapSettings(data).fact()


def read(data, volume=None, **container):
    volumes = [{"name": "v"} | (volume or {"configMap": {"name": "settings"}})]
    pod = msgspec.convert({"metadata": {}, "spec": {"containers": [container], "volumes": volumes}}, Pod)
    return read_jvms(pod, Knowledge(config_maps={} if data is None else {"settings": kept(data)}))[0]


def mount(path, **more):
    return {"volumeMounts": [{"name": "v", "mountPath": path, **more}]}


def key(name):
    return {"configMapKeyRef": {"name": "settings", "key": name}}


@pytest.mark.parametrize(
    ("data", "container", "mib"),
    [
        ({"JAVA_OPTS": "-Da=b\n-Xmx2g\n"}, FROM_ALL, 2048),
        ({"JAVA_OPTS": "-Xmx2g"}, FROM_ALL | {"env": env(JAVA_OPTS="-Xmx1g")}, 1024),
        ({"OPTS": "-Xmx2g"}, {"envFrom": [{"prefix": "JAVA_", "configMapRef": {"name": "settings"}}]}, 2048),
        ({"tuning": "-Xmx2g"}, {"env": env(JAVA_OPTS=key("tuning"))}, 2048),
        ({"size": "3g"}, {"env": env(S=key("size")), "command": ["java", "-Xmx$(S)", "App"]}, 3072),
        (
            {"JAVA_OPTS": "-Xmx2g"},
            FROM_ALL | {"command": ["sh", "-c", "java $JAVA_OPTS $JVM_ARGS App"]},
            2048,
        ),
        ({"JAVA_OPTS": "-Xmx${SIZE}"}, FROM_ALL, None),
        ({"other": "-Xmx2g"}, {"env": env(JAVA_OPTS=key("tuning"))}, None),
        (None, {"env": env(JAVA_OPTS=key("tuning"))}, None),
    ],
)
def test_variables_come_from_config_maps(data, container, mib):
    assert read(data, **container).heap == (mib and mib * MIB)


@pytest.mark.parametrize(
    ("data", "volume", "container"),
    [
        ({"jvm.config": "# -Xmx9g\r\n-Xmx1g\r\n-Xmx2g\r\n"}, None, mount("/etc/trino")),
        ({"a": "-Xmx2g", "b": "-Xmx9g"}, None, mount("/etc/trino/jvm.config", subPath="a")),
        (
            {"a": "-Xmx2g", "jvm.config": "-Xmx9g"},
            {"configMap": {"name": "settings", "items": [{"key": "a", "path": "trino/jvm.config"}]}},
            mount("/etc/"),
        ),
        (
            {"jvm.config": "-Xmx2g"},
            {"projected": {"sources": [{"configMap": {"name": "settings"}}]}},
            mount("/etc/trino"),
        ),
        ({"neo4j.conf": "server.memory.heap.max_size=2G"}, None, mount("/conf") | {"image": "neo4j"}),
        (
            {"bootstrap.conf": "java.arg.2=-Xms1g\njava.arg.3=-Xmx2g"},
            None,
            mount("/conf") | {"image": "apache/nifi"},
        ),
        ({"options": "-Xmx2g"}, None, mount("/conf") | {"command": ["java", "@/conf/options", "App"]}),
        (
            {"options": "-Xmx2g"},
            None,
            mount("/conf")
            | {"command": ["java", "App"], "env": env(JAVA_TOOL_OPTIONS="-XX:VMOptionsFile=/conf/options")},
        ),
    ],
)
def test_mounted_files_are_read(data, volume, container):
    assert read(data, volume, **{"image": "trinodb/trino"} | container).heap == 2 * GIB


def test_a_file_that_was_not_read_puts_the_default_in_doubt():
    trino = {"image": "trinodb/trino"}
    assert read(None, **trino).share
    assert read(None, **trino, **mount("/etc/trino")).certainty_in(GIB) == "unknown"
    secret = mount("/etc/trino/jvm.config", subPath="a")
    assert read({}, {"secret": {"secretName": "settings"}}, **trino, **secret).certainty_in(GIB) == "unknown"


def test_a_scripts_differing_heaps_are_unknown():
    script = 'if big; then\nJAVA_OPTS="-Xmx8g"\nelse\nJAVA_OPTS="-Xmx1g"\nfi'
    jvm = read({"setenv.sh": script}, image="tomcat", **mount("/usr/local/tomcat/bin"))
    assert jvm.certainty_in(GIB) == "unknown"


def test_an_unknown_products_options_file_gives_a_likely_heap():
    assert read({"vm.args": "-Xmx2g"}, **mount("/conf")).likely_heap == 2 * GIB


@pytest.mark.parametrize(
    ("data", "container", "heap", "process"),
    [
        (
            {"config.yaml": "taskmanager:\n  slots: 2\n  memory:\n    process:\n      size: 4 gb"},
            {},
            1587,
            4096,
        ),
        ({"flink-conf.yaml": "taskmanager.memory.process.size: 2g # small"}, {}, 666, 2048),
        (
            {"config.yaml": "taskmanager.memory.process.size: 2g"},
            {"args": ["taskmanager", "-Dtaskmanager.memory.process.size=4g"]},
            1587,
            4096,
        ),
        ({"config.yaml": "jobmanager.memory.process.size: 1600m"}, {"args": ["jobmanager"]}, 1024, 1600),
        (
            None,
            {"volumeMounts": [], "env": env(FLINK_PROPERTIES="taskmanager.memory.process.size: 2g")},
            666,
            2048,
        ),
        ({"config.yaml": "taskmanager.memory.process.size: 2g\nenv.java.opts.all: -Xmx1g"}, {}, 0, 0),
        (None, {}, 0, 0),
    ],
)
def test_flinks_configuration_gives_its_sizes(data, container, heap, process):
    jvm = read(data, **TASK_MANAGER | mount("/opt/flink/conf") | container)
    assert (round((jvm.heap or 0) / MIB), jvm.process) == (heap, process * MIB)


def test_only_memory_settings_are_kept():
    data = {
        "PASSWORD": "hunter2",
        "PIN": "1234",
        "JAVA_OPTS": "-Dpassword=hunter2 -Xmx1g -Xmshunter2",
        "JVM_ARGS": "-Dpassword=hunter2",
        "app.properties": "memory.password=hunter2\nheap.size=2g\npin=1234",
    }
    assert unpack(kept(data)) == {
        "JAVA_OPTS": f"-Xmx1g -Xms{UNREAD}",
        "JVM_ARGS": "-Dother",
        "app.properties": "heap.size: 2g",
    }


def test_an_entry_that_is_too_long_is_unread_and_hides_no_other():
    data = {"dashboard.json": "memory\n" * 100_000, "jvm.config": "-Xmx2g"}
    assert unpack(kept(data)) == {"dashboard.json": UNREAD, "jvm.config": "-Xmx2g"}


def test_a_config_map_with_too_many_settings_counts_as_unread():
    data = {f"HEAP_{number}": "1g" for number in range(500)}
    assert len(kept(data)) <= MOST_KEPT
    assert read(data, command=["java", "App"], **FROM_ALL).source == "envFrom may set the heap"


PIECES = st.sampled_from(
    ["-Xmx", "2g", "\n", " ", ":", "=", "memory", "taskmanager.memory.process.size", "$", "#", "\0", "%"]
)


@given(st.lists(PIECES).map("".join))
def test_no_text_breaks_the_readers(text):
    data = dict.fromkeys(["JAVA_OPTS", "jvm.config", "config.yaml", "FLINK_PROPERTIES"], text)
    for container in ({"image": "trinodb/trino"}, TASK_MANAGER, {}):
        assert read(data, **container, **FROM_ALL, **mount("/conf/")).heap != 0


@pytest.mark.parametrize("script", ["java $JAVA_OPTS App", "java -Xmx3g $JAVA_OPTS", "/start.sh"])
@pytest.mark.parametrize(
    "value",
    [
        "-Xmx4g -Dchild.opts=-Xmx256m App",
        "-Xmx512m @/app/jvm.args",
        "-Xmx4g --add-opens java.base/java.io=ALL-UNNAMED -jar app.jar",
        "-cp /app:/lib com.example.Main",
        "com.example.Main",
    ],
)
def test_a_variable_reads_from_a_config_map_as_it_does_in_the_pod(script, value):
    command = {"command": ["sh", "-c", script]}
    kept, written = (
        read({"JAVA_OPTS": value}, **FROM_ALL, **command),
        read({}, env=env(JAVA_OPTS=value), **command),
    )
    assert (kept and kept.heap) == (written and written.heap)
    assert bool(kept) == bool(written)


@pytest.mark.parametrize(
    ("text", "heap"),
    [
        ("-Xmx4g\n-Dchild.opts=-Xmx256m", 4 * GIB),
        ("-XX:OnOutOfMemoryError=kill -9 %p\n-Xmx4g", 4 * GIB),
        ("-Xmx4g\n8:-Xmx1g", None),
        ("-Xmx4g\n@more.options", None),
        ("-Xmx4g $EXTRA", None),
    ],
)
def test_a_flag_that_may_not_count_is_not_taken_for_the_heap(text, heap):
    assert read({"jvm.config": text}, image="trinodb/trino", **mount("/etc/trino")).heap == heap


@pytest.mark.parametrize(
    ("variables", "heap"),
    [({}, 512 * MIB), ({"CATALINA_OPTS": "-Xmx512m"}, 512 * MIB), ({"CATALINA_OPTS": "-Xmx4g"}, None)],
)
def test_a_scripts_heap_counts_unless_a_variable_gives_another(variables, heap):
    script = {"setenv.sh": 'CATALINA_OPTS="${CATALINA_OPTS:--Xmx512m -server}"'}
    assert read(script, image="tomcat", env=env(**variables), **mount("/usr/local/tomcat/bin")).heap == heap


@pytest.mark.parametrize(("name", "heap"), [("ACME_HEAP", GIB), ("ACME_MB", None)])
def test_a_users_default_is_in_doubt_if_its_variable_is_not_kept(name, heap):
    entry = JvmProduct(
        "acme", images=("acme",), heap_variables=(SizeVariable(name, "m"),), default_heap=DefaultHeap(GIB)
    )
    pod = msgspec.convert({"metadata": {}, "spec": {"containers": [{"image": "acme"} | FROM_ALL]}}, Pod)
    knowledge = Knowledge(Catalogue([entry]), {"settings": kept({"ACME_MB": "4096"})})
    assert read_jvms(pod, knowledge)[0].heap == heap
