import pytest
import yaml

from tests.builders import container, pod
from tests.cli.running import run, write_policy

RULE = {
    "memory": {"max": "8Gi", "onExceed": "deny"},
    "placement": {"nodeSelector": {"pool": "jvm"}, "tolerations": [{"key": "jvm", "operator": "Exists"}]},
}
SHAPED = pod(container(heap="1g"))
DENIED = pod(container(heap="9g"))
WARNED = pod(container(heap="1g"), nodeSelector={"pool": "web"})
MIRROR = pod(annotations={"kubernetes.io/config.mirror": "1"})

# A pod, an expectation that holds, one that does not, and what is said of that.
EXPECTATIONS = [
    (
        SHAPED,
        {"memory": {"main": "2432Mi"}},
        {"memory": {"main": "2g"}},
        "expected 2048Mi, but got request 2432Mi",
    ),
    (SHAPED, {"memory": {"main": "2432m"}}, {"memory": {"app": "2432m"}}, "no container 'app'"),
    (SHAPED, {"rules": ["rule-0"]}, {"rules": []}, "but got ['rule-0']"),
    (WARNED, {"warnings": ["conflict"]}, {"warnings": []}, "conflict: nodeSelector"),
    (SHAPED, {"warnings": []}, {"warnings": ["conflict"]}, "but got []"),
    (SHAPED, {"unchanged": False}, {"unchanged": True}, "expected no change, but: container"),
    (MIRROR, {"unchanged": True}, {"unchanged": False}, "expected a change"),
    (SHAPED, {"denied": False}, {"denied": True}, "expected a denial"),
    (DENIED, {"denied": True}, {"unchanged": True}, "denied: container"),
    *(
        (SHAPED, {"pod": {"spec": holds}}, {"pod": {"spec": fails}}, cause)
        for holds, fails, cause in [
            ({"nodeSelector": {"pool": "jvm"}}, {"nodeSelector": {"pool": "a"}}, "pool: expected 'a'"),
            ({"nodeSelector": {"zone": None}}, {"nodeSelector": {"pool": None}}, "expected nothing"),
            ({"nodeName": None}, {"nodeName": "a"}, "but got nothing"),
            ({"tolerations": [{"key": "jvm"}]}, {"tolerations": [{"key": "a"}]}, "nothing there is like"),
            ({"volumes": []}, {"tolerations": []}, "expected []"),
        ]
    ),
]


@pytest.fixture
def suite(tmp_path):
    def write(*cases):
        named = [{"name": f"case-{index}"} | case for index, case in enumerate(cases)]
        head = {"apiVersion": "podshaper.io/v1", "kind": "PolicyTest", "policy": "policy.yaml"}
        write_policy(tmp_path, RULE)
        (tmp_path / "cases.yaml").write_text(yaml.safe_dump(head | {"cases": named}))
        return tmp_path / "cases.yaml"

    return write


@pytest.mark.parametrize(("obj", "holds", "fails", "cause"), EXPECTATIONS)
def test_each_kind_of_expectation_can_hold_and_can_fail(suite, obj, holds, fails, cause):
    assert run("test", suite({"pod": obj, "expect": holds})).exit_code == 0
    result = run("test", suite({"pod": obj, "expect": holds}, {"pod": obj, "expect": fails}))
    assert result.exit_code == 1
    assert cause in result.stdout
    assert result.stdout.endswith("1 passed, 1 failed\n")


@pytest.mark.parametrize(
    ("cases", "cause"),
    [
        ([], "at least one case"),
        ([{"pod": SHAPED, "expect": {}}], "could never fail"),
        ([{"pod": SHAPED, "expect": {"pod": {}}}], "part of a pod"),
        ([{"pod": SHAPED, "expect": {"memroy": {}}}], "did you mean 'memory'"),
        ([{"expect": {"denied": False}}], "either `pod` or `file`"),
        ([{"file": "absent.yaml", "expect": {"denied": False}}], "cannot be read"),
        ([{"file": "a\0b", "expect": {"denied": False}}], "not the name of a file"),
        ([{"pod": {"kind": "Service"}, "expect": {"denied": False}}], "has no pod"),
    ],
)
def test_a_suite_that_checks_nothing_does_not_pass(suite, cases, cause):
    result = run("test", suite(*cases))
    assert result.exit_code == 1
    assert cause in result.output


def test_a_folder_is_searched_for_suites(suite, tmp_path):
    write_policy(tmp_path, RULE)
    assert run("test", tmp_path).exit_code == 1
    suite({"pod": SHAPED, "expect": {"denied": False}})
    assert run("test", tmp_path).stdout.endswith("1 passed, 0 failed\n")


def test_the_flag_replaces_the_suites_policy(suite, tmp_path_factory):
    other = write_policy(tmp_path_factory.mktemp("other"), {"memory": {}})
    result = run("test", suite({"pod": DENIED, "expect": {"denied": True}}), "--policy", other)
    assert (result.exit_code, "expected a denial" in result.stdout) == (1, True)
