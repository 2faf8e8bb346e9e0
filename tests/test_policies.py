import msgspec
import pytest
import yaml

from tests.builders import ROOT, captured, pool, shape_once
from tests.cli.running import run
from webhook.kube.pod import PodSpec
from webhook.policy import DEFAULT_POLICY, load_policy
from webhook.shaping import Decision

POLICIES = sorted((ROOT / "policies").glob("*.yaml"))
each_policy = pytest.mark.parametrize("path", POLICIES, ids=lambda path: path.stem)


@each_policy
def test_a_ready_made_policy_passes_its_own_cases(path):
    suite = path.parent / "tests" / path.name
    assert yaml.safe_load(suite.read_text())["policy"] == f"../{path.name}"
    result = run("test", suite)
    assert result.exit_code == 0, result.output


@each_policy
def test_a_ready_made_policy_draws_no_warning(path):
    result = run("check", "--strict", path)
    assert (result.exit_code, result.stderr) == (0, "")


def test_the_packaged_policy_is_the_default_one():
    assert DEFAULT_POLICY.read_bytes() == (ROOT / "policies" / "default.yaml").read_bytes()


@each_policy
@pytest.mark.parametrize("role", ["driver", "executor"])
def test_a_ready_made_policy_leaves_a_pod_a_node_that_has_no_label(path, role):
    shaped = shape_once(captured(f"spark-4.3.0-{role}-default"), load_policy(path))
    assert "nodeName" not in shaped.spec
    assert pool(64).selected(msgspec.convert(shaped.spec, PodSpec), lambda _: False, "any")


@each_policy
def test_a_ready_made_policy_honours_the_label_to_skip(path):
    for name in (
        "spark-4.3.0-driver-default",
        "spark-2.3.0-executor-mem-4g",
        "flink-2.3.0-taskmanager-default",
    ):
        obj = captured(name)
        obj["metadata"]["labels"]["podshaper.io/skip"] = "true"
        assert shape_once(obj, load_policy(path)).decision == Decision()
