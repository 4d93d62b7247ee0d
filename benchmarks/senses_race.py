"""CPU seconds to each floor of the senses board, for erl and for Stable-Baselines3: `senses_race.py SEED [TASK...]`.

The rival is PPO with its defaults, or RecurrentPPO where the task needs memory. It gets its CNN where the image is
large enough, and else the flattened image. Both are tested on 30 episodes whenever their time has grown by a fifth,
and the clock stands still meanwhile. erl has the board's steps. The rival is stopped at `PATIENCE` times erl's time.
"""

import csv
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import board
import gymnasium
import harness
import numpy as np
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO

import erl
from erl.plugins import load_function

PATIENCE = 10
EPISODES, FIRST_TEST_SECONDS, SMALLEST_FOR_CNN = 30, 2, 36
TABLE = harness.RESULTS / "senses_race.csv"
Progress = Iterator[Any]
"""After each bit of training, something with Stable-Baselines3's `predict`, as a function that gives it."""


def ours(task: board.Task, seed: int) -> Progress:
    settings = task.settings | {"test.every": 0}
    with (
        tempfile.TemporaryDirectory() as out,
        erl.Trainer(task.envs[0], steps=task.steps, seed=seed, out=out, workers=0, set=settings) as run,
    ):
        while run.steps < task.steps:
            run.round()
            yield lambda: run.policy


def theirs(make_env: Callable[[], gymnasium.Env[Any, Any]], has_memory: bool, seed: int) -> Progress:
    shape = make_env().observation_space.shape or ()
    kind = "Cnn" if len(shape) == 3 and min(shape[:2]) >= SMALLEST_FOR_CNN else "Mlp"
    algorithm, policy = (RecurrentPPO, f"{kind}LstmPolicy") if has_memory else (PPO, f"{kind}Policy")
    model = algorithm(policy, make_env(), seed=seed, device="cpu")
    while True:
        model.learn(model.n_steps, reset_num_timesteps=False)
        yield lambda: model


def mean_return(model: Any, env: gymnasium.Env[Any, Any]) -> float:
    returns = []
    for episode in range(EPISODES):
        (observation, _), state, done, total = env.reset(seed=10**6 + episode), None, False, 0.0
        while not done:
            action, state = model.predict(observation, state, deterministic=True)
            observation, reward, terminated, truncated, _ = env.step(np.asarray(action)[()])
            done, total = terminated or truncated, total + float(reward)
        returns.append(total)
    return statistics.fmean(returns)


def race(progress: Progress, env: gymnasium.Env[Any, Any], floor: float, limit: float) -> tuple[float, float]:
    """The seconds at the first test that reaches the floor, or else at the last; and that test's return."""
    seconds, due, result = 0.0, float(FIRST_TEST_SECONDS), -np.inf
    while result < floor and seconds < limit:
        began = time.process_time()
        latest = next(progress, None)
        seconds += time.process_time() - began
        if latest is None:
            break
        if seconds >= min(due, limit):
            result, due = mean_return(latest(), env), 1.2 * seconds
    return round(seconds, 1), round(result, 3)


def record(name: str, seed: int) -> None:
    task = board.SENSES[name]
    make_env = load_function(task.envs[0])
    list(ours(task._replace(steps=6000), seed))  # which compiles
    row = [name, seed, task.floor, *race(ours(task, seed), make_env(), task.floor, np.inf)]
    if row[-1] >= task.floor:
        row += race(theirs(make_env, bool(task.settings), seed), make_env(), task.floor, PATIENCE * row[-2])
    with TABLE.open("a", newline="") as file:
        header = ["task", "seed", "floor", "seconds", "return", "rival_seconds", "rival_return"]
        csv.writer(file, lineterminator="\n").writerows([row] if file.tell() else [header, row])


if __name__ == "__main__":
    torch.set_num_threads(1)
    for own in sys.argv[2:] or board.SENSES:
        record(own, int(sys.argv[1]))
