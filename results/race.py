"""Return against CPU time on HalfCheetah, for erl and for the SAC of two other libraries.

    taskset -c 0 python results/race.py LIBRARY SEED   # adds rows to race.csv
    python results/race.py                             # draws race.png

A library runs with its defaults.
The clock is the process's CPU time. It starts after the imports, and leaves the tests out.
"""

import csv
import importlib
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from matplotlib.figure import Figure

from erl import Trainer

ENV, TEST_EPISODES = "HalfCheetah-v5", 5
MARKS = range(10, 61, 10)  # seconds
TABLE = Path(__file__).with_suffix(".csv")
LINES = {
    "erl": ("erl", "#0072B2"),
    "sbx": ("SBX's SAC", "#E69F00"),
    "stable_baselines3": ("Stable-Baselines3's SAC", "#009E73"),
}
Act = Callable[[np.ndarray], Any]
Progress = Iterator[tuple[int, Callable[[], Act]]]
"""The steps so far, and what gives the policy as it stands."""


def ours(seed: int) -> Progress:
    with tempfile.TemporaryDirectory() as out, Trainer(ENV, seed=seed, out=out, workers=0, test={"every": 0}) as run:
        while True:
            run.round()
            yield run.steps, lambda: run.policy.act


def theirs(algorithm: Any, seed: int) -> Progress:
    model = algorithm("MlpPolicy", ENV, seed=seed, device="cpu")
    while True:
        model.learn(100, reset_num_timesteps=False)
        yield model.num_timesteps, lambda: lambda observation: model.predict(observation, deterministic=True)[0]


def mean_return(act: Act) -> float:
    env, total = gymnasium.make(ENV), 0.0
    for episode in range(TEST_EPISODES):
        (observation, _), done = env.reset(seed=1_000_000 + episode), False
        while not done:
            observation, reward, _, done, _ = env.step(act(observation))
            total += float(reward)
    return total / TEST_EPISODES


def race(library: str, seed: int) -> Iterator[list[Any]]:
    progress = ours(seed) if library == "erl" else theirs(importlib.import_module(library).SAC, seed)
    seconds = 0.0
    for mark in MARKS:
        while seconds < mark:
            start = time.process_time()
            steps, policy = next(progress)
            seconds += time.process_time() - start
        yield [library, seed, round(seconds, 1), steps, round(mean_return(policy()))]


def draw() -> None:
    """A line is the median of the seeds, and its band is their range."""
    rows = list(csv.DictReader(TABLE.read_text().splitlines()))
    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for library, (name, colour) in LINES.items():
        returns = np.reshape([int(row["test_return"]) for row in rows if row["library"] == library], (-1, len(MARKS)))
        axes.plot(MARKS, np.median(returns, axis=0), color=colour, linewidth=2, label=name)
        axes.fill_between(MARKS, returns.min(axis=0), returns.max(axis=0), color=colour, alpha=0.2, linewidth=0)
    axes.set(xlabel="seconds on one core", ylabel=f"return on {ENV}", xlim=(0, MARKS[-1]))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    figure.savefig(TABLE.with_suffix(".png"), dpi=150)


def record(library: str, seed: int) -> None:
    torch.set_num_threads(1)
    rows = list(race(library, seed))
    with TABLE.open("a", newline="") as file:
        header = [] if file.tell() else [["library", "seed", "seconds", "steps", "test_return"]]
        csv.writer(file, lineterminator="\n").writerows(header + rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        record(sys.argv[1], int(sys.argv[2]))
    else:
        draw()
