import msgspec
import pytest

from webhook.kube.pod import PodSpec
from webhook.kube.quota import Quota, QuotaSpec

PODS = {
    "plain": PodSpec(),
    "job": PodSpec(active_deadline_seconds=9),
    "high": PodSpec(priority_class_name="high"),
}


def priority(operator, *values):
    expression = {"scopeName": "PriorityClass", "operator": operator, "values": values}
    return {"scopeSelector": {"matchExpressions": [expression]}}


@pytest.mark.parametrize(
    ("spec", "covered"),
    [
        ({}, "plain job high"),
        ({"scopes": ["NotBestEffort"]}, "plain job high"),
        ({"scopes": ["BestEffort"]}, ""),
        ({"scopes": ["Terminating"]}, "job"),
        (priority("In", "high"), "high"),
        (priority("Exists"), "high"),
        (priority("DoesNotExist"), "plain job"),
        (priority("NotIn", "high") | {"scopes": ["NotTerminating"]}, "plain"),
    ],
)
def test_a_quota_covers_the_pods_that_are_in_all_of_its_scopes(spec, covered):
    quota = Quota.of("q", msgspec.convert(spec, QuotaSpec))
    assert [name for name, pod in PODS.items() if quota.covers(pod)] == covered.split()


def test_the_lower_of_two_names_for_a_resource_holds():
    given = {"memory": "1Ki", "requests.memory": "2Ki", "cpu": 1.5, "pods": "3", "limits.memory": "99Ei"}
    assert Quota.of("q", QuotaSpec(given)).hard == {"requests.memory": 1024, "requests.cpu": 1500}
