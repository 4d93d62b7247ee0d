"""The papers' presets beside those of an earlier checkout, in whole runs on two cores: `presets.py CHECKOUT`."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import harness

STEPS = 35_000


def steps_per_second(checkout: Path, preset: str, steps: int = STEPS) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "erl.run", "--env", "HalfCheetah-v5", "--config", preset, "--out", out]
        options = ["--steps", str(steps), "--set", "test.every=0"]
        subprocess.run([*command, *options], cwd=checkout, check=True, capture_output=True)
        summary = json.loads(Path(out, "summary.json").read_text())
    return summary["steps"] / summary["seconds"]


if __name__ == "__main__":
    harness.pin(2)
    checkouts = {"earlier": Path(sys.argv[1]), "now": Path(__file__).parents[1]}
    for checkout in checkouts.values():
        steps_per_second(checkout, "pderl", 15_000)  # which compiles
    figures = {}
    for preset in "erl", "cem-rl", "pderl":
        rivals = {name: partial(steps_per_second, checkout, preset) for name, checkout in checkouts.items()}
        rates = harness.race(rivals, repeats=1, warm_up=False)
        figures[preset] = {"steps_per_second": rates, "ratio": rates["now"] / rates["earlier"]}
    harness.record("presets", figures)
