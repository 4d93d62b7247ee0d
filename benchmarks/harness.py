"""Time rivals side by side, and record the result with the machine that it came from."""

import functools
import importlib.metadata
import json
import os
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import threadpoolctl

RESULTS = Path(__file__).parents[1] / "results" / "benchmarks"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def race(rivals: Mapping[str, Callable[[], float]], repeats: int = 5, warm_up: bool = True) -> dict[str, float]:
    """The median of each rival's figure over interleaved repeats, perhaps after one more that is not counted."""
    figures = [{name: measure() for name, measure in rivals.items()} for _ in range(warm_up + repeats)][warm_up:]
    return {name: statistics.median(repeat[name] for repeat in figures) for name in rivals}


def timers(work: Mapping[str, Callable[[], object]]) -> dict[str, Callable[[], float]]:
    return {name: functools.partial(seconds, own) for name, own in work.items()}


def rate(count: float, work: Callable[[], object]) -> Callable[[], float]:
    return lambda: count / seconds(work)


def pin(cores: int, first: int = 0) -> None:
    """Keep this process, and those that it starts, on some of its cores. Some libraries obey nothing else."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, _CORES[first : first + cores])


_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    names = (
        [line.partition(":")[2].strip() for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    installed = {
        package.name.lower().replace("_", "-"): package.version for package in importlib.metadata.distributions()
    }
    packages = "torch", "numba", "numpy", "mujoco", "stable-baselines3", "sbx-rl", "jax"
    return {
        "cpu": names[0] if names else platform.processor(),
        "cores": os.cpu_count(),
        "blas": sorted({pool["architecture"] for pool in threadpoolctl.threadpool_info() if "architecture" in pool}),
        "versions": {name: installed[name] for name in packages if name in installed},
    }


def record(name: str, figures: Mapping[str, Any]) -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    rounded = json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))
    (RESULTS / f"{name}.json").write_text(json.dumps(rounded | {"machine": machine()}, indent=2) + "\n")
    print(name, json.dumps(rounded, indent=2), flush=True)
