"""Programs that tests need, fetched from conda-forge or Debian on first use and kept in the user's cache."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

CHANNEL = "conda-forge"
PACKAGES = {
    "etcd": "etcd==3.4.16",
    "kube-apiserver": "kubernetes-server==1.34.3",
    "kube-controller-manager": "kubernetes-server==1.34.3",
    "kube-scheduler": "kubernetes-server==1.34.3",
    "kubelet": "kubernetes-server==1.34.3",
    "kube-proxy": "kubernetes-server==1.34.3",
    "kubectl": "kubernetes-client==1.34.3",
    "helm": "kubernetes-helm==4.2.0",
    "actionlint": "actionlint==1.7.12",
    "wrk": "wrk==4.2.0",
}
JDKS = {8: "openjdk==8.0.472", 17: "openjdk==17.0.18", 21: "openjdk==21.0.10", 25: "openjdk==25.0.2"}
# conda-forge has no promtool and no VictoriaMetrics, so these come from the system's apt sources.
_APT_GROUPS = ("prometheus", "promtool"), ("victoria-metrics",)
FROM_APT = {name: group for group in _APT_GROUPS for name in group}
CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")

_FETCH_SECONDS = 240
# With lists of its own and none of the system's hooks, apt needs no root and changes nothing else.
_APT_CONFIG = """\
Dir::State::Lists "{scratch}/lists";
Dir::Cache "{scratch}/cache";
Acquire::Languages "none";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


class ToolUnavailable(Exception):
    """A program is not here and could not be fetched."""


def tool(name: str) -> Path:
    """Returns the path of a program in `PACKAGES` or `FROM_APT`.

    `KUBEBUILDER_ASSETS`, if set, supplies the control plane. For those in `FROM_APT`, one on PATH wins.
    """
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        path = Path(assets, name)
        if path.is_file():
            return path
        if name in CONTROL_PLANE:
            raise ToolUnavailable(f"KUBEBUILDER_ASSETS is set, but {path} does not exist")
    if name in FROM_APT:
        if found := shutil.which(name):
            return Path(found)
        group = FROM_APT[name]
        return _program(f"usr/bin/{name}", f"{group[0]}-apt", partial(_fetch_from_apt, group))
    if name not in PACKAGES:
        known = ", ".join([*PACKAGES, *FROM_APT])
        raise ToolUnavailable(f"no package is known for {name}; known programs: {known}")
    return _program(f"bin/{name}", PACKAGES[name], partial(_fetch_from_conda, PACKAGES[name]))


def jdk_tool(version: int, name: str = "java") -> Path:
    """Returns the path of a program of one of the `JDKS`."""
    return _program(f"bin/{name}", JDKS[version], partial(_fetch_from_conda, JDKS[version]))


def _program(name: str, spec: str, fetch: Callable[[Path], None]) -> Path:
    try:
        prefix = _installed(spec, fetch)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolUnavailable(f"cannot install {spec}: {error}") from error
    path = prefix / name
    if not path.is_file():
        raise ToolUnavailable(f"{spec} has no {name}; delete {prefix} to fetch it again")
    return path


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "podshaper", "tools")


def _installed(spec: str, fetch: Callable[[Path], None]) -> Path:
    # Conda writes the prefix into some files, so a finished install cannot be renamed into place.
    # A marker, written last, tells it from an interrupted one.
    prefix = cache_dir() / spec.replace("==", "-")
    marker = prefix / ".complete"
    if marker.exists():
        return prefix
    cache_dir().mkdir(parents=True, exist_ok=True)
    with (cache_dir() / f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            fetch(prefix)
            marker.touch()
    return prefix


def _fetch_from_conda(spec: str, prefix: Path) -> None:
    # In a process of its own, so that it can be timed out and its threads stay out of the tests.
    command = [sys.executable, str(Path(__file__).with_name("_fetch.py")), CHANNEL, spec, str(prefix)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=_FETCH_SECONDS, check=False)
    if done.returncode:
        cause = done.stderr.strip() or f"exit status {done.returncode}"
        raise ToolUnavailable(f"cannot fetch {spec} from {CHANNEL}: {cause}")


def _fetch_from_apt(names: tuple[str, ...], prefix: Path) -> None:
    """Unpacks these packages. Installing them would need root, and would start a service."""
    if not shutil.which("apt-get"):
        raise ToolUnavailable(f"there is no apt-get to fetch with; put {' and '.join(names)} on PATH")
    with tempfile.TemporaryDirectory(prefix="podshaper-apt-") as folder:
        scratch = Path(folder)
        for needed in ("lists/partial", "cache/archives/partial"):
            (scratch / needed).mkdir(parents=True)
        (scratch / "apt.conf").write_text(_APT_CONFIG.format(scratch=scratch))
        run = partial(subprocess.run, cwd=scratch, capture_output=True, text=True, timeout=_FETCH_SECONDS)
        apt = ["apt-get", "-qq", "--config-file=apt.conf"]
        # This fails if any source is broken, even one that is not needed, so the download is the judge.
        updated = run([*apt, "update"])
        for name in names:
            if (prefix / "usr/bin" / name).exists():
                continue  # up to Debian 12, promtool is in the server's package
            done = run([*apt, "download", name])
            if not done.returncode:
                done = run(["dpkg-deb", "--extract", *scratch.glob(f"{name}_*.deb"), prefix])
            if done.returncode:
                raise ToolUnavailable(f"cannot fetch {name} with apt: {updated.stderr}{done.stderr}".strip())


if __name__ == "__main__":
    try:
        for program in sys.argv[1:] or CONTROL_PLANE:
            print(tool(program))
    except ToolUnavailable as unavailable:
        sys.exit(str(unavailable))
