"""How many cores and how much memory this process may use, inside a container or a cluster job too."""

import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [math.ceil(limit[0] / limit[1]) for limit in _limits("cpu.max")]
    return max(1, min([cores, *quotas]))


def usable_memory() -> int:
    """In bytes."""
    limits = _limits("memory.max") + _limits("memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(limit[0] for limit in limits)])


def _limits(name: str) -> list[list[int]]:
    """The numbers in the control file `name` of this process's cgroup and of those above it."""
    try:
        own = _CGROUP / Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip()
        files = [folder / name for folder in (own, *own.parents) if folder.is_relative_to(_CGROUP)]
        words = [file.read_text().split() for file in files if file.is_file()]
    except OSError:
        return []
    return [[int(word) for word in line] for line in words if line and line[0].isdigit()]


def readable_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
