"""On a GPU: `python benchmarks/gpu.py [NAME...]`.

`updates`: updates a second of the CUDA graph, beside eager PyTorch on the GPU and the Numba engine on one core.
`warp`: steps a second in MuJoCo Warp, of the bare simulator and of whole runs.
"""

import runpy
import sys
from functools import partial
from pathlib import Path
from typing import Any

import harness
import torch
from slots import pace
from workloads import cheetah_learner, filled_replay

from erl.config.layers import build_config
from erl.runs.resources import threads

ENGINES = {"graph": ("cuda", "auto"), "eager": ("cuda", "torch"), "numba": ("cpu", "numba")}
SIZES = [(128, 128), (256, 128), (256, 256), (1024, 1024)]  # the critics' width, and the batch's size


def compare(method: str, width: int, batch: int) -> dict[str, Any]:
    rivals, learners = {}, {}
    for name, (device, engine) in ENGINES.items():
        settings = {"critic_hidden": [width, width], "batch_size": batch, "engine": engine}
        learner = learners[name] = cheetah_learner(build_config(method, learner=settings), device)
        replay = filled_replay(learner.blueprint.spec, device=device)
        count = 10 if name == "numba" and width > 256 else 100
        # A burst ends by reading its loss, so the GPU has finished when `train` returns.
        rivals[name] = harness.rate(count, partial(learner.train, replay, count, 0))
    return harness.race(rivals, repeats=3) | {"engine": learners["graph"].engine.name}


def updates() -> dict[str, Any]:
    with threads(1):
        return {
            f"{method}, {width}x{width}, batch {batch}": compare(method, width, batch)
            for method in ("sac", "td3")
            for width, batch in SIZES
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
    for name in sys.argv[1:] or ["updates", "warp"]:
        harness.record(f"gpu_{name}", globals()[name]() | {"gpu": torch.cuda.get_device_name()})
