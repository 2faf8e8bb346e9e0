"""Manifests that a careless default would harm, through `mutate` and `explain`."""

import pytest
import yaml

from tests.builders import DATA, ROOT, memory
from tests.cli.running import run

HARM = DATA / "harm"


def mutated(name, *options):
    result = run("mutate", *options, HARM / f"{name}.yaml")
    assert result.exit_code == 0, result.output
    specs = (each.get("spec", {}) for each in yaml.safe_load_all(result.stdout))
    specs = (each.get("template", {}).get("spec", each) for each in specs)
    return [memory(each["containers"][0]) for each in specs if "containers" in each]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("first-limit", [(2432, 2432)]),
        ("metaspace", [(2432, 2432)]),
        ("memory-volume", [(4480, 4480), (1408, None)]),
        ("probe-starts-a-jvm", [(2432, None)]),
        ("not-the-jvm", [(640, None)]),
        ("overridden-variable", [(896, None)]),
        ("limit-range-default", [(None, None)]),  # Nothing is written, so the default of 4Gi applies.
        ("ignored-variable", [(None, None)]),
        ("heap-from-request", [(2048, 3072)]),
        ("direct-no-cap", [(8192, 8192)]),
        ("skip-label", [(None, None)]),
        ("memory-autoscaler", [(512, 4096)]),
    ],
)
def test_the_default_policy_leaves_a_pod_what_it_needs(name, expected):
    assert mutated(name) == expected


def test_a_main_container_is_not_sized_as_the_kafka_in_its_init_container():
    assert mutated("kafka-in-init", "--policy", ROOT / "policies" / "jvm-services.yaml") == [(10240, 10240)]


def test_two_jobs_whose_names_end_in_words_without_a_vowel_are_two_workloads():
    text = run("explain", "--policy", HARM / "words-as-ids.policy.yaml", HARM / "words-as-ids.yaml").stdout
    assert ("'Job/load-pgsql'" in text, "'Job/load-https'" in text) == (True, True)


def test_a_request_that_an_autoscaler_goes_by_is_written_out_before_its_limit_is_raised():
    text = (HARM / "memory-autoscaler.yaml").read_text()
    text = text.replace("{requests: {memory: 512Mi}, limits: {memory: 4Gi}}", "{limits: {memory: 512Mi}}")
    _, deployment = yaml.safe_load_all(run("mutate", "-", input=text).stdout)
    assert memory(deployment["spec"]["template"]["spec"]["containers"][0]) == (512, 896)
