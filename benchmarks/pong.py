"""Steps a second on Pong's pixels, on one core: `python benchmarks/pong.py [STEPS]`.

All see four frames of 84x84 through erl's camera, and make an update on 32 steps for every 4. The time includes the
warm-up of 1,000 steps. Both DQNs are plain ones, neither double nor dueling. A stop is timed on the raw frames, with a
worker, from a signal in the middle of the first updates to the end of the process.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import ale_py
import gymnasium
import harness
import torch
from gymnasium import wrappers
from stable_baselines3 import DQN
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

import erl
from erl.nets.blueprint import ActorConfig
from erl.nets.cameras import camera


def pong() -> gymnasium.Env[Any, Any]:
    gymnasium.register_envs(ale_py)
    env = gymnasium.make("ALE/Pong-v5", obs_type="grayscale")
    return wrappers.FrameStackObservation(wrappers.ResizeObservation(env, (84, 84)), 4)


class Camera(BaseFeaturesExtractor):
    def __init__(self, space: Any) -> None:
        super().__init__(space, ActorConfig().image_features)
        self.layers = camera(space.shape, ActorConfig())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images)


def theirs(steps: int) -> None:
    options = {"buffer_size": steps, "learning_starts": 1000, "policy_kwargs": {"features_extractor_class": Camera}}
    options["policy_kwargs"]["net_arch"] = [64, 64]
    DQN("CnnPolicy", pong(), batch_size=32, train_freq=4, device="cpu", **options).learn(steps)


def ours(config: str, steps: int) -> None:
    settings = {"exploration.warmup_steps": 1000, "test.episodes": 0}
    settings |= {"learner.batch_size": 32, "learner.updates_per_step": 0.25}
    if config == "dqn":
        settings |= {"learner.double": False, "learner.dueling": False}
    with tempfile.TemporaryDirectory() as out:
        erl.train(pong, config=config, steps=steps, out=out, workers=0, set=settings)


def stop(config: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        options = (
            f"--env ale_py:ALE/Pong-v5 --steps 20k --config {config} --workers 1 --set exploration.warmup_steps=700"
        )
        process = subprocess.Popen([sys.executable, "-m", "erl.run", *options.split(), "--out", out])
        while process.poll() is None and not any(
            len(table.read_text().splitlines()) > 1 for table in Path(out).glob("metrics.csv")
        ):
            time.sleep(0.5)
        time.sleep(10)
        process.terminate()
        return harness.seconds(process.wait)


if __name__ == "__main__":
    harness.pin(1)
    torch.set_num_threads(1)
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
    work = {"dqn": partial(ours, "dqn"), "default": partial(ours, "default"), "stable-baselines3": theirs}
    rivals = {name: harness.rate(count, partial(own, count)) for name, own in work.items()}
    stops = {config: stop(config) for config in ("default", "dqn")}
    rates = harness.race(rivals, repeats=1, warm_up=False)
    harness.record("pong", {"steps": count, "steps_per_second": rates, "seconds_to_stop": stops})
