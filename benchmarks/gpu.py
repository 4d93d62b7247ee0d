"""Updates a second on a GPU: the CUDA graph beside eager PyTorch, and beside the Numba engine on one core.

Then steps a second in MuJoCo Warp: the bare simulator, and whole runs.
"""

import runpy
import sys
from functools import partial
from pathlib import Path
from typing import Any

import harness
import torch
from slots import pace
from workloads import filled_replay, td3_learner

from erl.runs.resources import threads

UPDATES = 200


def compare(width: int, batch: int) -> dict[str, Any]:
    engines = {"graph": ("cuda", "auto"), "eager": ("cuda", "torch"), "numba": ("cpu", "numba")}
    learners = {name: td3_learner(width, batch, device, engine=engine) for name, (device, engine) in engines.items()}
    work = {  # a burst ends by reading its loss, so the GPU has finished when `train` returns
        name: partial(learner.train, filled_replay(learner.blueprint.spec, device=str(learner.device)), UPDATES, 0)
        for name, learner in learners.items()
    }
    rates = harness.race({name: harness.rate(UPDATES, update) for name, update in work.items()}, repeats=3)
    return {
        "updates_per_second": rates,
        "ratio": rates["graph"] / rates["eager"],
        "engine": learners["graph"].engine.name,
    }


def warp(slots: int = 4096, ticks: int = 200) -> dict[str, float]:
    make = runpy.run_path(str(Path(__file__).parents[1] / "examples/warp_cheetah.py"))["WarpCheetah"]
    env, actions = make(slots), torch.rand(ticks, slots, 6, device="cuda") * 2 - 1

    def bare() -> None:
        env.reset()
        for action in actions:
            env.step(action)
        torch.cuda.synchronize()

    runs = {name: partial(pace, make, slots * ticks, config=name, num_envs=slots) for name in ("es", "default")}
    return harness.race({"bare": harness.rate(slots * ticks, bare), **runs}, repeats=3)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU.")
    with threads(1):
        figures = {f"{n}x{n}, batch {n}": compare(n, n) for n in (128, 256, 1024)}
    harness.record("gpu", figures | {"gpu": torch.cuda.get_device_name()})
    harness.record("gpu_warp", warp() | {"gpu": torch.cuda.get_device_name()})
