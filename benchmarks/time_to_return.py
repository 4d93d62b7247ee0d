"""Steps and CPU seconds until the default first tests at a good return, here and in another checkout of erl."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[1]
GOALS = {"HalfCheetah-v5": 7000, "Hopper-v5": 3000, "Walker2d-v5": 4000, "Ant-v5": 3500}
RUN = """
import json, math, sys, tempfile, time, erl
env, goal, steps, seed = json.loads(sys.argv[1])
reached = [math.inf, math.inf]
with tempfile.TemporaryDirectory() as out:
    with erl.Trainer(env, steps=steps, seed=seed, out=out, workers=0, test={"every": steps // 20}) as trainer:
        while not trainer.done:
            if trainer.round().get("test_return", -math.inf) >= goal:
                reached = [trainer.steps, time.process_time()]
                trainer.stop()
print(json.dumps(reached))
"""


def steps_and_seconds(checkout: Path, env: str, steps: int, seed: int) -> list[float]:
    """Infinite where the goal was not reached. The seconds include the tests."""
    command = [sys.executable, "-P", "-c", RUN, json.dumps([env, GOALS[env], steps, seed])]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"})
    return list(json.loads(output))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=lambda text: Path(text).absolute())
    parser.add_argument("--envs", nargs="+", default=list(GOALS), choices=GOALS)
    parser.add_argument("--steps", type=int, default=400_000, help="the most for a run")
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    options = parser.parse_args()
    for env in options.envs:
        for name, checkout in ("here", ROOT), ("there", options.checkout):
            runs = [steps_and_seconds(checkout, env, options.steps, seed) for seed in options.seeds]
            steps, seconds = map(median, zip(*runs, strict=True))
            print(f"{env} to {GOALS[env]:,}, {name}: {steps:,.0f} steps, {seconds:,.0f} seconds", flush=True)


if __name__ == "__main__":
    main()
