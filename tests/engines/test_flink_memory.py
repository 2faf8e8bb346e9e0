"""Flink's sums, against the flags that Flink itself gave."""

import re

import pytest

from tests.jvm.pods import MIB, load
from webhook.engines.flink.memory import job_manager, task_manager
from webhook.jvm.model import Unknown


def settings(**given):
    return {f"taskmanager.memory.{key}.size".replace("_", "."): value for key, value in given.items()}


@pytest.mark.parametrize("row", load("flink-memory.json"), ids=lambda row: row["role"] + row["process_size"])
def test_the_sizes_are_flinks_to_the_byte(row):
    read = task_manager if row["role"] == "taskmanager" else job_manager
    memory = read({f"{row['role']}.memory.process.size": row["process_size"]})
    flags = dict(re.findall(r"(-Xmx|Direct)\D*(\d+)", row["jvm_args"]))
    assert memory[:3] == (int(flags["-Xmx"]), int(flags.get("Direct", 0)), row["process_bytes"])


@pytest.mark.parametrize(
    "given", [settings(flink="1280m"), settings(task_heap="384m", managed="512 mebibytes")]
)
def test_the_process_size_follows_from_its_parts(given):
    assert [round(size / MIB) for size in task_manager(given)[:3]] == [512, 256, 1728]


@pytest.mark.parametrize(
    "given",
    [
        {},
        settings(process="600m"),
        settings(process="2Gi"),
        settings(process="1728m", flink="4g"),
        settings(process="2g") | {"taskmanager.memory.managed.fraction": "nan"},
        settings(process="2g") | {"taskmanager.heap.size": "1g"},
    ],
)
def test_what_flink_would_refuse_is_unknown(given):
    with pytest.raises(Unknown):
        task_manager(given)
