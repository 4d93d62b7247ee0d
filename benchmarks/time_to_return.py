"""Seconds to a good return, beside the default of commit f05c43d: `python benchmarks/time_to_return.py CHECKOUT`.

CHECKOUT holds that commit. Each time is a median number of steps to the first test that reaches the goal, over that
version's steps a second. Only the rates are measured here, side by side on one core. Today's steps are read from the
study `mujoco`, and the earlier ones are from that commit's study of the same name.
"""

import csv
import math
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import harness

ROOT = Path(__file__).parents[1]
GOALS_AND_EARLIER_STEPS = {
    "HalfCheetah-v5": (7000, 250_000),
    "Hopper-v5": (3000, 200_000),
    "Walker2d-v5": (4000, 350_000),
    "Ant-v5": (3500, 800_000),
}
RATE = """
import sys, tempfile, time, erl
with tempfile.TemporaryDirectory() as out, erl.Trainer(sys.argv[1], out=out, workers=0, test={"every": 0}) as trainer:
    marks = []
    for until in 10_000, 35_000:
        while trainer.steps < until:
            trainer.round()
        marks.append((trainer.steps, time.process_time()))
print((marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1]))
"""


def rate(checkout: Path, env: str) -> float:
    variables = os.environ | {"PYTHONPATH": str(checkout)}
    return float(subprocess.check_output([sys.executable, "-c", RATE, env], cwd=checkout, env=variables, text=True))


def steps_today(env: str, goal: float) -> float:
    """Infinite if most seeds never got there."""
    first: dict[str, float] = {}
    for row in csv.DictReader((ROOT / "results/studies/mujoco/curves.csv").read_text().splitlines()):
        if row["env"] == env:
            steps = float(row["steps"]) if float(row["test_return"]) >= goal else math.inf
            first[row["seed"]] = min(steps, first.get(row["seed"], math.inf))
    return median(first.values())


if __name__ == "__main__":
    harness.pin(1)
    checkouts, figures = {"today": ROOT, "earlier": Path(sys.argv[1]).absolute()}, {}
    for env, (goal, earlier) in GOALS_AND_EARLIER_STEPS.items():
        rates = harness.race({name: partial(rate, path, env) for name, path in checkouts.items()}, 1, warm_up=False)
        steps = {"today": steps_today(env, goal), "earlier": earlier}
        seconds = {name: steps[name] / rates[name] for name in checkouts}
        figures[env] = {"steps": steps, "seconds": seconds, "sooner": seconds["earlier"] / seconds["today"]}
    ratios = [own["sooner"] for own in figures.values()]
    harness.record("time_to_return", figures | {"sooner": geometric_mean(ratios) if all(ratios) else 0})
