"""Real Flink, from the apache-flink packages, against the local control plane."""

import importlib.util
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

import yaml

from testbed.controlplane import ControlPlane
from testbed.kubelet import LocalImage
from testbed.process import Process
from testbed.tools import ToolUnavailable, jdk_tool

ENTRYPOINT = Path(__file__).with_name("docker-entrypoint.sh")
JOB = Path(__file__).with_name("Hungry.java")
RESTARTS = {"restart-strategy.type": "fixed-delay", "restart-strategy.fixed-delay.attempts": "1000"}
# A JobManager would wait ten seconds if it is ready before its resource manager, and as long for metrics.
PROMPT = {"cluster.registration.error-delay": "500ms", "metrics.fetcher.update-interval": "1s"}

_JAVA = 17
# A JVM that lives for seconds gains nothing from the optimising compiler.
_QUICK = "-XX:TieredStopAtLevel=1"


def flink_home() -> Path:
    spec = importlib.util.find_spec("pyflink")
    if not spec or not spec.origin:
        raise ToolUnavailable("apache-flink is not installed")
    return Path(spec.origin).parent


def build_job(folder: Path) -> Path:
    """Compiles `JOB` into a jar in a folder."""
    classes, jar = folder / "classes", folder / "job.jar"
    options = "-proc:none", "-cp", f"{flink_home()}/lib/*", "-d", classes
    subprocess.run([jdk_tool(_JAVA, "javac"), *options, JOB], check=True)
    subprocess.run([jdk_tool(_JAVA, "jar"), "cfe", jar, JOB.stem, "-C", classes, "."], check=True)
    return jar


def local_image(plane: ControlPlane, hosts: Path) -> LocalImage:
    """Returns what stands for Flink's image. Its JVMs look names up in the file `hosts`."""
    variables = _variables(plane) | dict.fromkeys(("FLINK_LOG_DIR", "FLINK_PID_DIR"), "$(POD_DIR)")
    options = f"{_QUICK} -Djdk.net.hosts.file={hosts} -Dsun.net.inetaddr.ttl=1 -Djava.io.tmpdir=$(POD_DIR)"
    return LocalImage(
        ENTRYPOINT,
        variables
        | {"FLINK_CONF_DIR": "/opt/flink/conf", "LOCAL_ADDRESS": "$(POD_IP)", "JDK_JAVA_OPTIONS": options},
    )


def configuration(settings: Mapping[str, str]) -> dict[str, str]:
    """Returns the files of a `conf` folder with these settings beside those that Flink needs."""
    shipped = flink_home() / "conf"
    options = yaml.safe_load((shipped / "config.yaml").read_text())["env"]["java"]["opts"]["all"]
    sizes = {"jobmanager.memory.process.size": "1600m", "taskmanager.memory.process.size": "1728m"}
    logging = (shipped / "log4j-console.properties").read_text()
    return {
        "config.yaml": yaml.safe_dump({"env.java.opts.all": options, **sizes, **settings}, width=1 << 16),
        "log4j-console.properties": logging,
    }


def submit(
    plane: ControlPlane, namespace: str, directory: Path, jar: str, settings: Mapping[str, str], *args: str
) -> None:
    """Runs `flink run` in native application mode. The cluster is called `demo`."""
    native = {
        "kubernetes.cluster-id": "demo",
        "kubernetes.namespace": namespace,
        "kubernetes.container.image.ref": "flink:2.3.0",
    }
    conf = directory / "conf"
    conf.mkdir(parents=True, exist_ok=True)
    for name, text in configuration(native | dict(settings)).items():
        (conf / name).write_text(text)
    env = _variables(plane) | {"FLINK_CONF_DIR": str(conf), "FLINK_LOG_DIR": str(directory)}
    command = [
        str(flink_home() / "bin/flink"),
        "run",
        "-t",
        "kubernetes-application",
        f"local://{jar}",
        *args,
    ]
    process = Process(command, directory / "flink-run.log", env=env | {"JDK_JAVA_OPTIONS": _QUICK})
    process.wait_until(lambda: process.popen.poll() == 0, "flink run to end", timeout=300)
    process.stop()


def calculate(role: str, settings: Mapping[str, str], folder: Path) -> dict[str, int]:
    """Returns the bytes of each flag that Flink's own calculator makes of some settings, such as `Xmx`."""
    (folder / "config.yaml").write_text(yaml.safe_dump(dict(settings)))
    classes = f"{flink_home()}/bin/bash-java-utils.jar:{flink_home()}/lib/*"
    command = "org.apache.flink.runtime.util.bash.BashJavaUtils", f"GET_{role[0].upper()}M_RESOURCE_PARAMS"
    line: list[str | Path] = [jdk_tool(_JAVA), "-cp", classes, *command, "--configDir", folder]
    done = subprocess.run(line, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout[-2000:] + done.stderr[-2000:])
    return {name: int(size) for name, size in re.findall(r"(Xmx|Max[A-Za-z]+Size)=?([0-9]+)", done.stdout)}


def _variables(plane: ControlPlane) -> dict[str, str]:
    java = jdk_tool(_JAVA).resolve().parent
    return {
        "FLINK_HOME": str(flink_home()),
        "JAVA_HOME": str(java.parent),
        "PATH": f"{java}:{os.environ['PATH']}",
        "KUBECONFIG": str(plane.kubeconfig),
        "KUBERNETES_AUTH_TRYSERVICEACCOUNT": "false",
        "NO_PROXY": "127.0.0.1",
    }
