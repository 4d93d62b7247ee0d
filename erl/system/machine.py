"""The cores, memory and display that this process may use, inside a container or a cluster job too."""

import ctypes.util
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIPS = Path("/proc/self/cgroup")
WORKER_COUNTS: list[Callable[[], int]] = []
"""Each open pool of processes lists here how to ask it for the number of its busy workers."""


def busy_workers() -> int:
    return sum(count() for count in WORKER_COUNTS)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [_numbers(group / "cpu.max") for group in _groups("")]
    quotas += [_numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us") for group in _groups("cpu")]
    shares = [math.ceil(quota / period) for quota, period in filter(None, quotas)]
    return max(1, min([cores, *shares]))


def usable_memory() -> int:
    """In bytes."""
    files = [group / "memory.max" for group in _groups("")]
    files += [group / "memory.limit_in_bytes" for group in _groups("memory")]
    return min([psutil.virtual_memory().total, *(limit for file in files for limit in _numbers(file))])


def _groups(controller: str) -> list[Path]:
    """This process's cgroup and those above it. Version 1 has a tree for each controller, and version 2 one, ""."""
    root = _CGROUP / controller
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.is_file() else []:
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = root / path.lstrip("/")
            return [group for group in (own, *own.parents) if group.is_relative_to(root)]
    return []


def _numbers(*files: Path) -> list[int]:
    """Those that control files hold, or none if a file is missing, or says `max` or -1 for no limit."""
    try:
        words = [word for file in files for word in file.read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def readable_size(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def prepare_offscreen() -> None:
    """Choose renderers that need no display. It must come before MuJoCo is imported."""
    if has_display():
        return
    for variable in "SDL_VIDEODRIVER", "SDL_AUDIODRIVER":
        os.environ.setdefault(variable, "dummy")
    for library in "OSMesa", "EGL":
        if ctypes.util.find_library(library):
            os.environ.setdefault("MUJOCO_GL", library.lower())
            return
