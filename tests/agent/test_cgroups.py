"""A process's container, from its cgroup under each version, driver and runtime."""

import pytest

from webhook.agent.cgroups import Cgroup, CgroupSample, CgroupTree, container_of

POD, ID = "0a1b2c3d-0000-4000-8000-00000000000a", "ab" * 32
SLICE = f"kubepods-burstable-pod{POD.replace('-', '_')}.slice"
SYSTEMD = f"kubepods.slice/kubepods-burstable.slice/{SLICE}"
LAYOUTS = {
    "cgroupfs-containerd": f"kubepods/burstable/pod{POD}/{ID}",
    "cgroupfs-guaranteed": f"kubepods/pod{POD}/{ID}",
    "cgroupfs-crio": f"kubepods/besteffort/pod{POD}/crio-{ID}",
    "systemd-containerd": f"{SYSTEMD}/cri-containerd-{ID}.scope",
    "systemd-crio": f"{SYSTEMD}/crio-{ID}.scope",
    "mixed-drivers": f"system.slice/containerd.service/{SLICE}:cri-containerd:{ID}",
    "kind": f"kubelet.slice/{SYSTEMD.replace('kubepods', 'kubelet-kubepods')}/cri-containerd-{ID}.scope",
}
FILES = {
    1: {
        "memory/{}/memory.stat": "cache 1\nrss 1\ntotal_cache 50\ntotal_rss 100\ntotal_rss_huge 1\n"
        "total_shmem 20\ntotal_inactive_file 10\n",
        "memory/{}/memory.usage_in_bytes": "160\n",
        "memory/{}/memory.max_usage_in_bytes": "200\n",
        "memory/{}/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 2\n",
        "cpuacct/{}/cpuacct.usage": "1500000000\n",
        "cpuacct/{}/cpu.stat": "nr_periods 40\nnr_throttled 4\nthrottled_time 9\n",
        "memory/memory.stat": "",
    },
    2: {
        "{}/memory.stat": "anon 100\nfile 50\nshmem 20\nfile_mapped 1\ninactive_anon 1\ninactive_file 10\n",
        "{}/memory.current": "160\n",
        "{}/memory.peak": "200\n",
        "{}/memory.events": "low 0\noom 3\noom_kill 2\noom_group_kill 1\n",
        "{}/cpu.stat": "usage_usec 1500000\nuser_usec 1\nnr_periods 40\nnr_throttled 4\n",
        "{}/cpu.pressure": "some avg10=0.00 avg60=0.00 total=250000\nfull avg10=0.00 total=7\n",
    },
}


def place_of(folder, text):
    (folder / "cgroup").write_text(text)
    return container_of(folder)


@pytest.mark.parametrize("version", FILES)
@pytest.mark.parametrize("path", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("is_relative", [False, True])
def test_a_container_is_found_and_read(tmp_path, version, path, is_relative):
    for name, text in FILES[version].items():
        (file := tmp_path / name.format(path)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    seen = "../../" + "/".join(path.split("/")[-2:]) if is_relative else path  # from a cgroup namespace
    lines = {1: f"5:pids:/\n4:cpu,cpuacct:/{seen}\n3:memory:/{seen}\n0::/\n", 2: f"0::/{seen}\n"}
    place, tree = place_of(tmp_path, lines[version]), CgroupTree(tmp_path)
    assert place[:2] == (POD, ID)
    for _ in range(2):  # The second time it knows where to look.
        assert tree.find(place).sample() == CgroupSample(
            100, 20, 30, 10, 160, 200, 2, 1.5, 40, 4, 0.25 * (version == 2)
        )


def test_a_tenants_own_cgroups_cannot_pass_for_another_pods(tmp_path):
    other = f"pod{'1' * 32}/{'cd' * 32}"
    assert place_of(tmp_path, f"0::/{SYSTEMD}/crio-{ID}.scope/container/{other}\n")[:2] == (POD, ID)


@pytest.mark.parametrize("path", ["/", "/system.slice/sshd.service", f"/{SYSTEMD}/crio-conmon-{ID}.scope"])
def test_other_processes_are_in_no_container(tmp_path, path):
    assert place_of(tmp_path, f"0::{path}\n") is None


def test_a_cgroup_that_has_gone_gives_no_sample(tmp_path):
    assert Cgroup(tmp_path / "gone").sample() is None
