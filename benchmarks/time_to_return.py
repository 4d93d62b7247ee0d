"""Wall seconds on two cores until the default first tests at a good return, here and in another checkout of erl.

Each run is limited by `minutes` alone. The clock starts with the command, and stands still during the tests, of five
episodes every five seconds. Compiling is left out.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

import harness

ROOT = Path(__file__).parents[1]
GOALS = {"HalfCheetah-v5": 7000, "Hopper-v5": 3000, "Walker2d-v5": 4000, "Ant-v5": 3500}
RUN = """
import json, math, statistics, sys, tempfile, time
start, due = time.monotonic(), 10
import erl
env, goal, limit, seed = json.loads(sys.argv[1])
reached = [math.inf, math.inf]
with tempfile.TemporaryDirectory() as out:
    trainer = erl.Trainer(env, minutes=60, seed=seed, out=out, test={"every": 0})
    while not trainer.done and (seconds := time.monotonic() - start) < limit and reached[0] == math.inf:
        if seconds >= due:
            if statistics.fmean(erl.evaluate(trainer.policy, env, 5, 10**6)) >= goal:
                reached = [trainer.steps, seconds]
            start, due = time.monotonic() - seconds, seconds + 5
        trainer.round()
    trainer.close()
print(json.dumps(reached))
"""


def steps_and_seconds(checkout: Path, env: str, limit: float, seed: int) -> list[float]:
    """Infinite where the goal was not reached."""
    command = [sys.executable, "-P", "-c", RUN, json.dumps([env, GOALS[env], limit, seed])]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"})
    return list(json.loads(output))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=lambda text: Path(text).absolute())
    parser.add_argument("--envs", nargs="+", default=list(GOALS), choices=GOALS)
    parser.add_argument("--seconds", type=float, default=400, help="the most for a run")
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    options = parser.parse_args()
    harness.pin(2)
    checkouts = {"here": ROOT, "there": options.checkout}
    for checkout in checkouts.values():
        steps_and_seconds(checkout, "Hopper-v5", 10, 0)  # compiles
    for env in options.envs:
        for name, checkout in checkouts.items():
            runs = [steps_and_seconds(checkout, env, options.seconds, seed) for seed in options.seeds]
            steps, seconds = map(median, zip(*runs, strict=True))
            each = "; ".join(f"{run[1]:.0f}" for run in runs)
            print(f"{env} to {GOALS[env]:,}, {name}: {steps:,.0f} steps, {seconds:,.0f} seconds ({each})", flush=True)


if __name__ == "__main__":
    main()
