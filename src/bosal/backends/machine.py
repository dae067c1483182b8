"""What this process may use of the machine, with the limits of containers and services."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MOUNT, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_NO_LIMIT = (OSError, ValueError)  # no such group, or its limit is "max"

# For each version of cgroups: the folder under the mount, and the files to read.
_CPU_FILES = (("", ("cpu.max",)), ("cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us")))
# The limit, the usage, and the statistic that tells how much of the usage is file cache.
_MEMORY_FILES = (
    ("", "memory.max", "memory.current", "file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
)


def _groups(mount: Path, membership: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's control groups and of their ancestors."""
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = {Path(line.split(":", 2)[2].lstrip("/")) for line in lines}
    return (mount / controller / group for group in groups.union(*(group.parents for group in groups)))


def usable_cores(mount: Path = _MOUNT, membership: Path = _MEMBERSHIP) -> int:
    """The least of the physical cores, the affinity and the quota."""
    counts = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if sys.platform != "darwin":  # which has no affinity
        counts.append(len(psutil.Process().cpu_affinity()))
    for controller, files in _CPU_FILES:
        for folder in _groups(mount, membership, controller):
            with suppress(*_NO_LIMIT):
                quota, period = (int(word) for name in files for word in (folder / name).read_text().split())
                if quota > 0:
                    counts.append(math.floor(quota / period))
    return max(1, min(counts))


def available_memory(mount: Path = _MOUNT, membership: Path = _MEMBERSHIP) -> int:
    """The bytes that the machine has to spare, or fewer if a limit says so."""
    spare = [psutil.virtual_memory().available]
    for controller, limit_file, usage_file, reclaimable in _MEMORY_FILES:
        for folder in _groups(mount, membership, controller):
            with suppress(*_NO_LIMIT):
                limit, usage = (int((folder / name).read_text()) for name in (limit_file, usage_file))
                statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                spare.append(limit - usage + int(statistics.get(reclaimable, 0)))
    return max(0, min(spare))


def return_freed_memory() -> None:
    """glibc keeps what was freed, which after building a large vocabulary is about 100 MB."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
