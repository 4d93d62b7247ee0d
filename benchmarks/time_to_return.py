"""Wall seconds on two cores until the default tests at the return that another checkout of erl has after some minutes.

Each run is limited by `minutes` alone. Its clock starts with the command, and stands still during the tests, of five
episodes every ten seconds. The goal is the other checkout's last test, and each side's time is that of its first test
at the goal. A run that misses it counts as twice its limit. Compiling is left out.
"""

import argparse
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import harness

ROOT = Path(__file__).parents[1]
ENVS = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5"]
RUN = """
import json, statistics, sys, tempfile, time
start, due = time.monotonic(), 20
import erl
env, goal, limit, seed = json.loads(sys.argv[1])
tests = []
with tempfile.TemporaryDirectory() as out:
    trainer = erl.Trainer(env, minutes=600, seed=seed, out=out, test={"every": 0})
    while not tests or (tests[-1][0] < limit and tests[-1][2] < goal):
        trainer.round()
        if (seconds := time.monotonic() - start) >= due:
            tests.append([seconds, trainer.steps, statistics.fmean(erl.evaluate(trainer.policy, env, 5, 10**6))])
            start, due = time.monotonic() - seconds, due + 10
    trainer.close()
print(json.dumps(tests))
"""


class Test(NamedTuple):
    seconds: float
    steps: int
    mean_return: float


def tests_of(checkout: Path, env: str, goal: float, seconds: float, seed: int) -> list[Test]:
    """Until the goal or the time is reached."""
    command = [sys.executable, "-P", "-c", RUN, json.dumps([env, goal, seconds, seed])]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"})
    return [Test(*test) for test in json.loads(output)]


def compare(checkout: Path, env: str, seconds: float, seed: int) -> dict[str, object]:
    theirs = tests_of(checkout, env, math.inf, seconds, seed)
    goal = theirs[-1].mean_return
    ours = tests_of(ROOT, env, goal, seconds, seed)
    there, here = (
        next((test.seconds for test in tests if test.mean_return >= goal), 2 * seconds) for tests in (theirs, ours)
    )
    print(f"{env}, seed {seed}, to {goal:,.0f}: {there:.0f} seconds there and {here:.0f} here", flush=True)
    curves = {"tests_there": " ".join(f"{t.mean_return:.0f}" for t in theirs)}
    curves |= {"tests_here": " ".join(f"{t.mean_return:.0f}" for t in ours)}
    return {"goal": goal, "there": there, "here": here, "steps_here": ours[-1].steps, "ratio": there / here} | curves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=lambda text: Path(text).absolute())
    parser.add_argument("--envs", nargs="+", default=ENVS)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    options = parser.parse_args()
    harness.pin(2)
    for checkout in ROOT, options.checkout:
        tests_of(checkout, "Pendulum-v1", -math.inf, 0, seed=0)  # compiles
    figures = {
        f"{env}, seed {seed}": compare(options.checkout, env, 60 * options.minutes, seed)
        for seed in options.seeds
        for env in options.envs
    }
    harness.record("time_to_return", figures | {"ratio": geometric_mean(own["ratio"] for own in figures.values())})


if __name__ == "__main__":
    main()
