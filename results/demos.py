"""What demonstrations do for a sparse task: `python results/demos.py SEED...` adds rows to demos.csv.

The demonstrator rocks the car up the hill, with so much noise that it wastes fuel.
"""

import csv
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np

import erl

ENV, EPISODES, STEPS, SOLVED = "MountainCarContinuous-v0", 10, 30_000, 90
KEYS = "observations", "actions", "rewards", "next_observations", "terminations", "truncations"


def record(file: Path) -> None:
    env, rng, steps = gymnasium.make(ENV), np.random.default_rng(0), []
    for seed in range(EPISODES):
        (observation, _), done = env.reset(seed=seed), False
        while not done:
            action = np.clip([0.6 * np.sign(observation[1]) + rng.normal(0, 0.6)], -1, 1)
            after, reward, terminated, truncated, _ = env.step(action)
            steps.append((observation, action, reward, after, terminated, truncated))
            observation, done = after, terminated or truncated
    np.savez(file, **dict(zip(KEYS, zip(*steps, strict=True), strict=True)))
    print(f"{len(steps)} steps, with a mean return of {sum(step[2] for step in steps) / EPISODES:.1f}")


with tempfile.TemporaryDirectory() as folder, Path(__file__).with_suffix(".csv").open("a", newline="") as table:
    record(demos := Path(folder, "demos.npz"))
    arms = {"none": {}, "replay only": {"demos": demos, "imitate_demos": False}, "demos": {"demos": demos}}
    for seed in sys.argv[1:]:
        for arm, options in arms.items():
            settings = {"steps": STEPS, "seed": seed, "test": {"every": 2000}, **options}
            run = erl.train(ENV, workers=0, out=Path(folder, arm + seed), **settings)
            solved_at = run.metrics["steps"][run.metrics["test_return"] >= SOLVED]
            row = [arm, seed, min(solved_at, default=""), round(run.summary["test_return"], 1)]
            csv.writer(table, lineterminator="\n").writerow(row)
            print(*row, flush=True)
