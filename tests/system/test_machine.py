"""Limits of a container or a cluster job, in imitated cgroup trees."""

import os
from pathlib import Path

import pytest

from erl.system import machine

NO_MEMORY_LIMIT = "9223372036854771712"
TREES = {
    "v2": ("0::/job/step", {"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000", "job/memory.max": 10**9}),
    "v1, a job": (
        "5:memory:/slurm/job/step\n4:cpu,cpuacct:/slurm/other\n1:name=systemd:/\n0::/",
        {
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
            "cpu/slurm/other/cpu.cfs_quota_us": 100000,
            "cpu/slurm/other/cpu.cfs_period_us": 50000,
            "memory/slurm/job/memory.limit_in_bytes": 10**9,
            "memory/slurm/job/step/memory.limit_in_bytes": NO_MEMORY_LIMIT,
        },
    ),
    "v1, a container that sees its own group as the root": (
        "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc",
        {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": 10**9},
    ),
}


@pytest.fixture(autouse=True)
def _imitated_machine(monkeypatch):
    monkeypatch.setattr(machine, "_CGROUP", Path("cgroup").absolute())
    monkeypatch.setattr(machine, "_MEMBERSHIPS", Path("memberships"), raising=False)
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)  # as on macOS and Windows
    monkeypatch.setattr(os, "cpu_count", lambda: 64)


@pytest.mark.parametrize("tree", TREES)
def test_the_limits_of_a_group_and_those_above_it_count(tree):
    memberships, files = TREES[tree]
    Path("memberships").write_text(f"{memberships}\n")
    for name, content in files.items():
        Path("cgroup", name).parent.mkdir(parents=True, exist_ok=True)
        Path("cgroup", name).write_text(f"{content}\n")
    assert (machine.usable_cores(), machine.usable_memory()) == (2, 10**9)


def test_a_system_without_cgroups_offers_the_whole_machine():
    assert machine.usable_cores() == 64 and machine.usable_memory() > 10**9
