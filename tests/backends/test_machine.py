import sys

import psutil
import pytest

from bosal.backends.machine import available_memory, usable_cores


def control_groups(folder, files):
    for name, text in {"self": "0::/a/b\n", **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder, folder / "self"


@pytest.mark.parametrize(
    ("files", "affinity", "expected"),
    [
        ({}, 64, 32),
        ({}, 5, 5),
        ({"a/b/cpu.max": "max 100000\n"}, 64, 32),
        ({"a/b/cpu.max": "max 100000\n", "a/cpu.max": "200000 100000\n"}, 64, 2),
        ({"cpu.max": "50000 100000\n"}, 64, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64, 32),
        ({"cpu/cpu.cfs_quota_us": "350000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64, 3),
    ],
)
def test_threads_are_the_least_of_cores_affinity_and_quota(tmp_path, monkeypatch, files, affinity, expected):
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 64 if logical else 32)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: list(range(affinity)), raising=False)
    monkeypatch.setattr(sys, "platform", "linux")
    assert usable_cores(*control_groups(tmp_path, files)) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"a/memory.max": "9000", "a/memory.current": "5000", "a/memory.stat": "anon 4000\nfile 1000\n"}
        | {"a/b/memory.max": "max\n", "a/b/memory.current": "1"},
        {"memory/memory.limit_in_bytes": "9000\n", "memory/memory.usage_in_bytes": "5000\n"}
        | {"memory/memory.stat": "total_cache 1000\n"},
    ],
)
def test_a_container_limit_bounds_the_available_memory(tmp_path, files):
    assert available_memory(*control_groups(tmp_path, files)) == 5000
