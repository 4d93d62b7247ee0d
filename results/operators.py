"""What a study's populations did, whoever held the champion: `python results/operators.py runs/operators`.

Writes operators.csv. A run's fitness is the mean of its last three generations' best. A child wins if it beats its
parent on the same seeds.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np

import erl
from erl.experiments.statistics import bootstrap, iqm


def total(generations: list[dict[str, str]], prefix: str) -> int:
    return sum(int(value or 0) for row in generations for name, value in row.items() if name.startswith(prefix))


def main(study: Path) -> None:
    rows, by_arm = [], defaultdict(list)
    for run in erl.report(study).rows:
        generations = list(csv.DictReader((study / run["folder"] / "generations.csv").read_text().splitlines()))
        fitness = fmean(float(row["best_fitness"]) for row in generations[-3:])
        children, wins = total(generations, "compared/"), total(generations, "successes/")
        rows.append([run["arm"], run["seed"], round(fitness, 2), children, wins])
        by_arm[run["arm"]].append((fitness, children, wins))
    with Path(__file__).with_suffix(".csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([["arm", "seed", "fitness", "children", "wins"], *rows])
    for arm, runs in by_arm.items():
        fitness, children, wins = np.array(runs).T
        middle, low, high = bootstrap(iqm, [fitness])
        print(f"{arm}: {middle:.1f} ({low:.1f} to {high:.1f}); {wins.sum() / children.sum():.0%} of children win")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
