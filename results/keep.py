"""Keep a finished study's record beside this file: `python results/keep.py runs/STUDY...`.

That is its tables, its figures as PNG, and curves.csv with every test of every run. The runs themselves take gigabytes.
"""

import csv
import shutil
import sys
from pathlib import Path

import erl


def keep(study: Path) -> None:
    rows, target = erl.report(study).rows, Path(__file__).parent / "studies" / study.name
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    for path in study / "results.csv", study / "report.md", *study.glob("figures/*.png"):
        shutil.copyfile(path, target / path.name)
    with (target / "curves.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["env", "arm", "seed", "steps", "seconds", "test_return"])
        for run in filter(lambda run: run["steps"], rows):
            for row in csv.DictReader((study / run["folder"] / "metrics.csv").read_text().splitlines()):
                if row["test_return"]:
                    figures = (round(float(row[column]), 2) for column in ("seconds", "test_return"))
                    writer.writerow([run["env"], run["arm"], run["seed"], row["steps"], *figures])


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        keep(Path(folder))
