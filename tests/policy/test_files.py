"""Several files, or several entries of a ConfigMap, make one policy."""

import pytest
import yaml

from tests.builders import container, pod, policy, policy_text, shape_once
from tests.cli.running import EXECUTOR, json_of, run
from webhook.formats.teams import policy_keys
from webhook.policy import PolicyError, load_policy

CEILING = {"name": "ceiling", "memory": {"max": "8Gi"}}
LEARNS = {"name": "learns", "memory": {"oom": {}, "max": None, "headroom": 0.5}}


def write(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.yaml").write_text(text)
    return [folder / f"{name}.yaml" for name in texts]


def config_map(**entries):
    data = {key.replace("_", "."): text for key, text in entries.items()}
    return yaml.safe_dump({"kind": "ConfigMap", "data": data}, default_style="|", sort_keys=False)


def test_files_make_the_policy_that_one_file_with_their_rules_would(tmp_path):
    files = write(tmp_path, b=policy_text(CEILING), a=policy_text(LEARNS))
    assert load_policy(*files).hash == policy(CEILING, LEARNS).hash != load_policy(*files[::-1]).hash


def test_a_fault_between_files_is_reported_at_its_own_file_and_line(tmp_path):
    files = write(tmp_path, a=policy_text(CEILING, LEARNS), b=policy_text({"memory": {}}, CEILING))
    with pytest.raises(PolicyError) as error:
        load_policy(*files)
    assert str(error.value) == f"{files[1]}:6: rules[1].name: duplicate rule name 'ceiling'"


def test_the_errors_of_all_files_are_listed_together(tmp_path):
    files = write(
        tmp_path, a=policy_text({"name": "a", "memry": {}}), b=policy_text({"memory": {"max": "x"}})
    )
    with pytest.raises(PolicyError) as error:
        load_policy(*files)
    assert [line.partition(":")[0] for line in error.value.lines] == [*map(str, files)]


@pytest.mark.parametrize(
    ("keys", "read"),
    [
        (
            ["z.policy.yaml", "policy.yaml", "a.policy.yaml", "notes"],
            ["policy.yaml", "a.policy.yaml", "z.policy.yaml"],
        ),
        (["mine.yml"], ["mine.yml"]),
        (["b.policy.yaml", "a.policy.yaml"], ["a.policy.yaml", "b.policy.yaml"]),
        (["mine.yml", "a.policy.yaml"], []),
        ([], []),
    ],
)
def test_which_entries_of_a_config_map_are_read(keys, read):
    assert policy_keys(keys) == read


def test_check_reads_every_entry_of_a_manifest_and_names_those_that_are_not_read():
    text = config_map(x_policy_yaml=policy_text(LEARNS), policy_yaml=policy_text(CEILING), extra_yaml="a\n")
    result = run("check", "-", input=text)
    assert f"2 rules, hash {policy(CEILING, LEARNS).hash}" in result.stdout
    assert "the entry 'extra.yaml' is not read" in result.stderr
    assert (result.exit_code, run("check", "--strict", "-", input=text).exit_code) == (0, 1)


def test_the_flag_may_be_repeated_and_its_variable_names_one_file(tmp_path):
    first, second = write(tmp_path, **{"a:1 b": policy_text(CEILING), "c": policy_text(LEARNS)})
    (both,) = json_of("explain", "--policy", first, "--policy", second, EXECUTOR)
    (one,) = json_of("explain", EXECUTOR, env={"PODSHAPER_POLICY": str(first)})
    assert [[each["rule"] for each in found["rules"]] for found in (both, one)] == [
        ["ceiling", "learns"],
        ["ceiling"],
    ]
    assert "2 rules" in run("check", "--policy", first, "--policy", second).stdout


@pytest.mark.parametrize(("switched", "enforcing"), [(0, ()), (1, ("ceiling",))])
def test_the_first_files_mode_is_the_whole_policys_and_a_later_ones_is_its_own(tmp_path, switched, enforcing):
    texts = [policy_text(CEILING), policy_text(LEARNS)]
    texts[switched] += "mode: audit\n"
    shaped = shape_once(pod(container(heap="1g")), load_policy(*write(tmp_path, a=texts[0], b=texts[1])))
    assert shaped.decision.rules == enforcing
    assert shaped.memory() == ((2432, 2432) if enforcing else (None, None))
    assert "gets 3648Mi" in shaped.annotations["podshaper.io/audit"]
