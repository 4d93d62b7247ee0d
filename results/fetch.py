"""The CPU time until FetchReach is solved: `python results/fetch.py ARM SEED` adds a row to fetch-reach.csv.

Solved is 95 successes in 100 fresh episodes, checked every 1,000 steps. The clock is the process's CPU time on one
thread. It starts after the imports, and leaves the checks out.
"""

import csv
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import gymnasium_robotics
import torch
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from erl import Trainer
from erl.envs.mujoco import mend_joint_types

ENV, MOST_STEPS = "FetchReach-v4", 30_000
Progress = Iterator[tuple[int, Any]]
"""The steps so far, and a function from an observation to an action."""


def ours(seed: int, **options: Any) -> Progress:
    options |= {"her": True, "seed": seed, "steps": MOST_STEPS, "workers": 0}
    with tempfile.TemporaryDirectory() as folder, Trainer(ENV, out=folder, **options) as trainer:
        while not trainer.done:
            trainer.round()
            yield trainer.steps, trainer.policy.act


def theirs(seed: int, normalise: bool = False, **options: Any) -> Progress:
    env = VecNormalize(make_vec_env(ENV), norm_obs=normalise, norm_reward=normalise)
    model = SAC("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, seed=seed, device="cpu", **options)
    while model.num_timesteps < MOST_STEPS:
        model.learn(1000, reset_num_timesteps=False)
        yield model.num_timesteps, lambda seen: model.predict(env.normalize_obs(seen), deterministic=True)[0]


ARMS = {
    "erl": ours,
    "erl-tuned": lambda seed: ours(seed, pop_size=0, set={"exploration.warmup_steps": 1000, "learner.gamma": 0.95}),
    "sb3": theirs,
    "sb3-tuned": lambda seed: theirs(
        seed, normalise=True, learning_starts=1000, gamma=0.95, learning_rate=1e-3, policy_kwargs={"net_arch": [64, 64]}
    ),
}


def is_solved(act: Any, env: gymnasium.Env) -> bool:
    failures = 0
    for episode in range(100):
        observation, info = env.reset(seed=1_000_000 + episode)
        for _ in range(env.spec.max_episode_steps):
            observation, _, _, _, info = env.step(act(observation))
        failures += not info["is_success"]
        if failures > 5:
            return False
    return True


def race(arm: str, seed: int) -> list[Any]:
    env = gymnasium.make(ENV)
    seconds, start = 0.0, time.process_time()
    for steps, act in ARMS[arm](seed):
        seconds += time.process_time() - start
        if is_solved(act, env):
            return [arm, seed, True, steps, round(seconds, 1)]
        start = time.process_time()
    return [arm, seed, False, MOST_STEPS, round(seconds, 1)]


if __name__ == "__main__":
    gymnasium.register_envs(gymnasium_robotics)
    mend_joint_types()
    torch.set_num_threads(1)
    row = race(sys.argv[1], int(sys.argv[2]))
    print(*row)
    with Path(__file__).with_name("fetch-reach.csv").open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerow(row)
