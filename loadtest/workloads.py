"""What the benchmarks send: real reviews, varied as a real job's are, and the policies that shape them."""

import copy
import json
from collections.abc import Mapping
from pathlib import Path

import yaml

from testbed.api import Json
from testbed.pods import captured_pod, memory_of

DATA = Path(__file__).with_name("data")
PODS_PER_JOB = 500
TEAMS = 1000

TOLERATION = {"key": "dedicated", "operator": "Equal", "value": "spark", "effect": "NoSchedule"}
SELECTOR = {"example.com/pool": "spark"}
SIZES = {"spark": "4505Mi", "flink": "6Gi", "java": "4505Mi"}  # what each workload must end with

_OPTIONAL_SECTIONS: Json = {
    "memory": {"max": "64Gi", "oom": {}},
    "capacity": {},
    "batch": {"maxExecutors": 999_999_999, "queue": "root.bench"},  # a cap that is checked but never reached
}

# `@N@` counts requests, `@SIX@` does so in six digits, `@JOB@` counts jobs, and `@TEAM@` goes round the
# teams. `post.lua` fills them in.
_VARYING = {
    "bench-jobs": "bench-@JOB@",
    '-exec-1"': '-exec-@N@"',
    '"spark-exec-id":"1"': '"spark-exec-id":"@N@"',
    '"SPARK_EXECUTOR_ID","value":"1"': '"SPARK_EXECUTOR_ID","value":"@N@"',
    '"spark-app-name":"etl"': '"spark-app-name":"etl-@JOB@"',
    "spark-8f0b6de9d96b4966959af8b3dee2e294": "spark-8f0b6de9d96b4966959af8b3@JOB@",
    "demo-taskmanager-1-1": "demo-taskmanager-1-@N@",
    "797659784f": "79765@JOB@",
}


def _template(document: Json) -> str:
    text = json.dumps(document, separators=(",", ":"))
    for fixed, varying in _VARYING.items():
        text = text.replace(fixed, varying)
    return text


def fill(template: str, number: int) -> bytes:
    for slot, value in (
        ("@N@", number),
        ("@SIX@", 100_000 + number % 800_000),
        ("@TEAM@", number % TEAMS),
        ("@JOB@", number // PODS_PER_JOB),
    ):
        template = template.replace(slot, str(value))
    return template.encode()


def review_template(workload: str, *, times: int = 1, unique: bool = False) -> str:
    """`times` grows the review to that multiple of its size.

    With `unique`, each pod has an annotation and a CPU request of its own.
    """
    review = json.loads((DATA / f"{workload}-review.json").read_text())
    review["request"]["uid"] = "7d2f6c0e-5b1a-4c3d-9e8f-@N@"
    pod = review["request"]["object"]
    if unique:
        pod["metadata"]["annotations"] = {"example.com/attempt": "@N@"}
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "@N@m"
    goal = times * len(_template(review))
    while len(_template(review)) < goal:
        _add_variable(pod)
    return _template(review)


def with_every_heap_different(template: str) -> str:
    """Returns a template for which no decision can be reused. Its heaps still round to the same MiB."""
    for fixed, varying in (
        ('"4096m"', '"4294@SIX@"'),
        ("-Xmx4g", "-Xmx4294@SIX@"),
        ("1664299798", "1664@SIX@"),
    ):
        template = template.replace(fixed, varying)
    return template


def _add_variable(pod: Json) -> None:
    """As the API server would show it: in the container, and in managedFields."""
    container = pod["spec"]["containers"][0]
    name = f"APP_SETTING_{len(container['env'])}"
    container["env"].append({"name": name, "value": "a-value-of-a-fairly-usual-length"})
    (managed,) = pod["metadata"]["managedFields"][0]["fieldsV1"]["f:spec"]["f:containers"].values()
    managed["f:env"][f'k:{{"name":"{name}"}}'] = {".": {}, "f:name": {}, "f:value": {}}


def executor_template(labels: Mapping[str, str]) -> str:
    """The Spark 2.3 executor, whose request is under its limit."""
    pod = captured_pod()
    pod["metadata"]["labels"] |= labels
    return _template(pod)


def policy_text(
    rules: int = 1, placement: Json | None = None, revision: int = 0, *, everything: bool = False
) -> str:
    """One rule shapes the benchmark's pods. The others are other teams', told apart in the usual ways."""
    matches: list[Json] = [
        {"namespaces": ["team-{}"], "selector": {"matchLabels": {"spark-role": "executor"}}},
        {"namespaces": ["team-{}-*"]},
        {"selector": {"matchLabels": {"spark-role": "executor", "team": "team-{}"}}},
        {"images": ["registry.example/team-{}/*"]},
    ]
    placement = placement or {"nodeSelector": SELECTOR}
    actions = {
        "memory": {"overhead": {"factor": 0.1}},
        "placement": {"tolerations": [TOLERATION], **placement},
    }
    if everything:
        actions |= _OPTIONAL_SECTIONS
    others = [
        {"name": f"team-{n}", "match": json.loads(json.dumps(matches[n % 4]).replace("{}", str(n)))}
        for n in range(rules - 1)
    ]
    ours = {"name": f"bench-{revision}", "match": {"namespaces": ["bench-*"]}}
    listed = [rule | copy.deepcopy(actions) for rule in (*others, ours)]
    return yaml.safe_dump({"apiVersion": "podshaper.io/v1", "kind": "Policy", "rules": listed})


def is_shaped(pod: Json, size: str = "4505Mi") -> bool:
    spec = pod["spec"]
    sizes = {each and each.replace("6144Mi", "6Gi") for each in memory_of(pod)}
    return sizes == {size} and TOLERATION in spec["tolerations"] and spec.get("nodeSelector") == SELECTOR
