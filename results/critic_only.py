"""A task whose critic needs what the actor can't see: `python results/critic_only.py SEED...`.

In one step, an agent is paid for matching a signal. It is also paid, far more, by weather that it can't influence.
The arms hide the weather from the actor alone, or from the critic too.
"""

import sys
import tempfile
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

import erl


class Weather(gymnasium.Env[Any, Any]):
    observation_space = Dict({"signal": Box(-1, 1, (4,), np.float64), "critic": Box(-1, 1, (1,), np.float64)})
    action_space = Box(-1, 1, (4,))

    def __init__(self, strength: float = 100.0) -> None:
        self.strength = strength

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = self.strength * self.seen["critic"][0] - np.abs(action - self.seen["signal"]).sum()
        return self._observe(), reward, True, False, {}

    def _observe(self) -> dict[str, np.ndarray]:
        self.seen = {"signal": self.np_random.uniform(-1, 1, 4), "critic": self.np_random.uniform(-1, 1, 1)}
        return self.seen


ARMS: dict[str, dict[str, Any]] = {
    "critic_only": {},
    "dropped": {"wrappers": [{"name": "DropObservation", "keys": ["critic"]}]},
}

if __name__ == "__main__":
    for seed in map(int, sys.argv[1:]):
        for name, arm in ARMS.items():
            with tempfile.TemporaryDirectory() as out:
                run = erl.train(Weather, config="ppo", steps=50_000, seed=seed, out=out, workers=0, **arm)
                calm = fmean(erl.evaluate(run.policy, Weather, 500, env_kwargs={"strength": 0}))
            print(f"seed {seed}, {name}: {calm:.2f} without the weather's part")
