"""The ways in for a new user: the demo, a wheel, and pip from git."""

import subprocess
import sys
import venv

import pytest

from testbed.api import https_session
from testbed.process import Process, free_port
from tests.builders import ROOT, container, pod, review


def run(*command, cwd=ROOT):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_demo_shows_before_and_after():
    output = run(sys.executable, "-m", "testbed.demo")
    (row,) = (line for line in output.splitlines() if "memory request" in line)
    assert row.index("4Gi") < row.index("4505Mi")
    assert "podshaper serve" in output


def wheel(directory):
    run(sys.executable, "-m", "build", "--outdir", directory)  # by way of the source archive
    return next(directory.glob("*.whl"))


def git_url(directory):
    """A new repository of this commit's files, as pip's partial clone of a shallow one never ends."""
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    repository = directory / "repository"
    run("git", "init", repository)
    run("git", "archive", f"--output={directory / 'files.tar'}", "HEAD")
    run("tar", "-xf", directory / "files.tar", cwd=repository)
    run("git", "add", "--force", ".", cwd=repository)
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    run("git", *author, "commit", "--no-gpg-sign", "--message=files", cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_serves_outside_the_checkout(source, tmp_path):
    venv.create(tmp_path / "venv")
    programs = tmp_path / "venv" / "bin"
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    run(
        *pip,
        "install",
        "--no-compile",
        "--only-binary=:all:",
        "-c",
        ROOT / "requirements.txt",
        source(tmp_path),
        cwd=tmp_path,
    )

    port = free_port()
    command = [programs / "podshaper", "serve", "--port", str(port), "--cert-dir", "certs"]
    process = Process(command, tmp_path / "log", env={"KUBERNETES_SERVICE_HOST": ""}, cwd=tmp_path)
    try:
        with https_session(tmp_path / "certs" / "ca.crt") as session:
            url = f"https://127.0.0.1:{port}"
            process.wait_until(lambda: session.get(f"{url}/readyz", timeout=30).ok, "podshaper")
            reply = session.post(f"{url}/mutate", json=review(pod(container(heap="1g"))), timeout=30)
        assert reply.json()["response"]["patchType"] == "JSONPatch"
    finally:
        process.stop()
