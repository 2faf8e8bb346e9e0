"""This module builds the guest's disk and the container images from Debian's packages, and caches them.

No registry is asked for anything, so a Dockerfile's base images are stand-ins that have Debian's
Python. Building needs root, as the files in an image have owners.
"""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from testbed import flink
from testbed.api import Json
from testbed.server import ROOT
from testbed.spark import spark_home
from testbed.tools import ToolUnavailable, cache_dir, tool

HERE = Path(__file__).parent

_SUITE = "bookworm"
_PYTHON = ("python3", "python-is-python3", "python3-pip", "ca-certificates", "netbase", "libstdc++6")
_BASES = {
    f"slim-{_SUITE}": _PYTHON,
    _SUITE: (*_PYTHON, "python3-dev", "gcc", "libc6-dev"),
}  # by their tags' ends
_GUEST = (
    *("linux-image-cloud-amd64", "initramfs-tools", "kmod", "mount", "procps", "iproute2", "iptables"),
    *("conntrack", "containerd", "containernetworking-plugins", "runc", "tinyproxy-bin"),
)
_PATH = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_BUILD_CONTEXT = ("Dockerfile", "LICENSE", "README.md", "pyproject.toml", "requirements.txt", "webhook")
_PIP_SETTINGS = ("/etc/ssl/certs", "/etc/pip.conf")  # With these, pip reaches the same index as it does here.
_LONGEST_STEP_SECONDS = 1200


@dataclass(frozen=True)
class Image:
    """An image is a disk that holds its files, and the `config` of its manifest."""

    name: str
    folder: Path
    entrypoint: tuple[str, ...] = ()  # in place of the one that it was built with

    @property
    def disk(self) -> Path:
        return self.folder / "disk.raw"

    @property
    def config(self) -> Json:
        built = dict(json.loads((self.folder / "config.json").read_text()))
        return built | {"Entrypoint": self.entrypoint} if self.entrypoint else built


def guest_folder() -> Path:
    """Returns the folder that has the guest's `disk.raw`, `vmlinuz` and `initrd.img`."""
    programs = [HERE / "guest-init", tool("kubelet"), tool("kube-proxy")]

    def build(folder: Path, tree: Path) -> None:
        _bootstrap(tree, _GUEST)
        for each in programs:
            shutil.copy(each, tree / "usr/local/bin")
        for name in ("vmlinuz", "initrd.img"):
            shutil.copy(max(tree.glob(f"boot/{name}-*")), folder / name)
        make_disk(tree, folder / "disk.raw", spare_mib=8192)

    return _cached("guest", [_GUEST, *programs], build)


def pause_image() -> Image:
    """Returns the image of the container that holds a pod's namespaces."""

    def build(folder: Path, tree: Path) -> None:
        _bootstrap(tree, ["catatonit"], variant="extract")
        _keep(folder, tree, {"Entrypoint": ["/usr/bin/catatonit", "-P"], "User": "65535"})

    return Image("localhost/pause:1", _cached("pause", [], build))


def jvm_image() -> Image:
    """Returns an image with OpenJDK, Spark, Flink, and the programs in `java/` on the class path."""
    spark, sources = spark_home(), sorted((HERE / "java").glob("*.java"))
    entrypoint = HERE / "spark-entrypoint"

    def build(folder: Path, tree: Path) -> None:
        _bootstrap(tree, ["openjdk-17-jre-headless"])
        home = tree / "opt/spark"
        for name in ("bin", "jars"):
            shutil.copytree(spark / name, home / name)
        (home / "RELEASE").touch()  # Without it, Spark's scripts look for the jars of a source tree.
        shutil.copy(entrypoint, home / "bin")
        classes = tree / "opt/classes"
        options = "-proc:none", "-source", "17", "-target", "17"  # `--release` would hide sun.misc.Unsafe.
        run("javac", *options, "-cp", home / "jars/*", "-d", classes, *sources)
        run("jar", "cf", home / "app.jar", "-C", classes, ".")
        _add_flink(tree)
        variables = [_PATH, "CLASSPATH=/opt/classes", "SPARK_HOME=/opt/spark", "FLINK_HOME=/opt/flink"]
        _keep(folder, tree, {"Env": variables, "Entrypoint": [f"/opt/spark/bin/{entrypoint.name}"]})

    jars = sorted(each.name for each in (spark / "jars").iterdir())
    jars += [each.name for each in _flink_jars()]
    inputs = [jars, entrypoint, *sources, flink.ENTRYPOINT, flink.JOB]
    return Image("localhost/jvm:1", _cached("jvm", inputs, build))


def _flink_jars() -> list[Path]:
    """Returns Flink's jars without those for tables and connectors."""
    lib = flink.flink_home() / "lib"
    return sorted((*lib.glob("flink-dist*"), *lib.glob("log4j*")))


def _add_flink(tree: Path) -> None:
    """Adds Flink, and its job as `/opt/flink/job.jar`."""
    home = tree / "opt/flink"
    shutil.copytree(flink.flink_home() / "bin", home / "bin")
    for name in ("lib", "log", "plugins"):
        (home / name).mkdir()
    for jar in _flink_jars():
        shutil.copy(jar, home / "lib")
    shutil.copy(flink.ENTRYPOINT, tree)
    flink.build_job(home)


def podshaper_image(source: Path = ROOT, tag: str = "current") -> Image:
    """Returns the image that the Dockerfile in `source` builds."""
    context = [path for name in _BUILD_CONTEXT for path in (source / name, *(source / name).rglob("*"))]
    files = sorted(path for path in context if path.is_file() and "__pycache__" not in path.parts)

    def build(folder: Path, _tree: Path) -> None:
        with built_image(source) as (tree, config):
            _keep(folder, tree, config)

    return Image(f"localhost/podshaper:{tag}", _cached(f"podshaper-{tag}", [_BASES, *files], build))


def released_source() -> Path:
    """Returns a folder with the files of the commit or tag that the variable UPGRADE_FROM names."""
    name = os.environ.get("UPGRADE_FROM", "")
    archive = subprocess.run(["git", "-C", ROOT, "archive", name], capture_output=True)
    if archive.returncode:
        raise ToolUnavailable(f"UPGRADE_FROM must name a commit or tag of this clone, and is {name!r}")

    def extract(folder: Path, _: Path) -> None:
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)

    return _cached("released-source", [hashlib.sha256(archive.stdout).hexdigest()], extract)


@contextmanager
def built_image(source: Path = ROOT) -> Iterator[tuple[Path, Json]]:
    """Builds the Dockerfile in `source`, and yields the folder with the image's files, and its `config`.

    buildah needs no engine and makes no cgroup. Its storage is a temporary one, made of plain folders.
    """
    dockerfile = (source / "Dockerfile").read_text()
    bases = {tag: _base(tag) for tag in _BASES if f"python:${{PYTHON}}-{tag}" in dockerfile}
    with tempfile.TemporaryDirectory(prefix="buildah-", dir=cache_dir().parent / "node") as storage:
        options = f"--root={storage}/root", f"--runroot={storage}/run", "--storage-driver=vfs"
        buildah = partial(run, "buildah", *options)
        for tag, files in bases.items():
            base = buildah("from", "scratch")
            buildah("add", base, files, "/")
            buildah("config", f"--env={_PATH}", "--env=LANG=C.UTF-8", base)
            buildah("commit", "--rm", base, f"python:3.11-{tag}")
        volumes = [f"--volume={path}:{path}:ro" for path in _PIP_SETTINGS if Path(path).exists()]
        buildah("build", "--pull-never", "--isolation=chroot", *volumes, "--tag=built", source)
        container = buildah("from", "--pull-never", "built")
        yield Path(buildah("mount", container)), json.loads(buildah("inspect", container))["OCIv1"]["config"]


def make_disk(tree: Path, disk: Path, spare_mib: int = 64) -> None:
    """Writes a folder's files into a sparse ext4 disk, without mounting anything."""
    used_mib = int(run("du", "--summarize", "--block-size=1M", tree).split()[0])
    run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", tree, disk, f"{2 * used_mib + spare_mib}M")


def run(program: str, *args: str | Path) -> str:
    """Runs a program to its end, and returns its output."""
    if not shutil.which(program):
        raise ToolUnavailable(f"{program} is not installed; `make test-node` installs it")
    done = subprocess.run([program, *args], capture_output=True, text=True, timeout=_LONGEST_STEP_SECONDS)
    if done.returncode:
        raise RuntimeError(f"{program} failed: {done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout.strip()


def _base(tag: str) -> Path:
    """Returns a tar file that stands in for one of Python's official images."""
    packages = _BASES[tag]
    return _cached(tag, packages, lambda folder, _: _bootstrap(folder / "files.tar", packages)) / "files.tar"


def _bootstrap(target: Path, packages: Sequence[str], variant: str = "essential") -> None:
    """Installs Debian's packages into a folder or a tar file. Nothing in it is started."""
    unwanted = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "locale")]
    options = [f"--variant={variant}", f"--include={','.join(packages)}", "--dpkgopt=force-unsafe-io"]
    run("mmdebstrap", *options, *unwanted, _SUITE, target)


def _keep(folder: Path, tree: Path, config: Json) -> None:
    make_disk(tree, folder / "disk.raw")
    (folder / "config.json").write_text(json.dumps(config))


def _cached(name: str, inputs: Sequence[object], build: Callable[[Path, Path], object]) -> Path:
    """Returns the folder that `build` has filled for these inputs. Only the last one of a name is kept.

    A path among the inputs counts by its content. `build` is given that folder and a scratch folder.
    """
    digest = hashlib.sha256()
    for each in inputs:
        digest.update(each.read_bytes() if isinstance(each, Path) else repr(each).encode())
    versions = cache_dir().parent / "node" / name
    folder = versions / digest.hexdigest()[:16]
    if not folder.exists():
        if os.geteuid():
            raise ToolUnavailable("building images needs root")
        shutil.rmtree(versions, ignore_errors=True)
        draft, scratch = versions / "draft", versions / "scratch"
        for each in (draft, scratch):
            each.mkdir(parents=True)
        build(draft, scratch)
        shutil.rmtree(scratch)
        draft.rename(folder)
    return folder
