"""Defaults follow a container's limits, not the host's size."""

import os

import pytest

import shardkit
from shardkit import cgroups
from shardkit.memory import usable_memory
from shardkit.sources.options import PackOptions
from shardkit.threads import usable_cores
from tests.support.small_datasets import numbered_samples, write_dataset

HOST_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
V1 = "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n"
V1_CPU = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.fixture
def container(tmp_path, monkeypatch):
    """A function that lays out the kernel's files, on a host with 64 cores."""
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)

    def lay_out(membership, limits):
        files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
        for name, text in {"proc/self/cgroup": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return lay_out


@pytest.mark.parametrize(
    ("membership", "limits", "cores", "memory"),
    [
        ("0::/\n", {"cpu.max": "250000 100000\n", "memory.max": "5000000\n"}, 3, 5_000_000),
        ("0::/\n", {"cpu.max": "max 100000\n", "memory.max": "max\n"}, 64, HOST_MEMORY),
        ("0::/\n", {"cpu.max": "10000 100000\n"}, 1, HOST_MEMORY),
        ("0::/job/step\n", {"job/memory.max": "700", "job/step/memory.max": "900"}, 64, 700),
        (V1, {**V1_CPU, "cpu/cpu.cfs_quota_us": "400000\n"}, 4, HOST_MEMORY),
        (V1, {"memory/docker/abc/memory.limit_in_bytes": "800\n"}, 64, 800),
        (
            V1,
            {**V1_CPU, "cpu/cpu.cfs_quota_us": "-1\n", "memory/memory.limit_in_bytes": "9" * 18},
            64,
            HOST_MEMORY,
        ),
        ("", {}, 64, HOST_MEMORY),
    ],
)
def test_the_lowest_limit_holds(container, membership, limits, cores, memory):
    container(membership, limits)
    assert (usable_cores(), usable_memory()) == (cores, memory)


def test_preload_refuses_what_the_container_cannot_hold(container, tmp_path):
    write_dataset(tmp_path / "data", numbered_samples())
    container("0::/\n", {"memory.max": "100000\n"})
    with pytest.raises(shardkit.InputError, match=r"100\.0 kB of memory"):
        shardkit.Dataset(tmp_path / "data", preload=True)


def test_pack_starts_a_worker_for_each_allowed_core(container):
    container("0::/\n", {"cpu.max": "300000 100000\n"})
    assert PackOptions.parse().threads == 3
