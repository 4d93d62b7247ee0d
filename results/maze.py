"""`ga` with and without novelty on the deceptive maze. Writes maze.csv and maze.png beside this file."""

import csv
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

import erl
from erl.envs import maze

STEPS, SEEDS, HERE = 85_000, range(10), Path(__file__).parent


def path_of(policy: erl.Policy) -> tuple[np.ndarray, bool]:
    env = gymnasium.make("erl/Maze-v0")
    path, reached, out_of_time = [env.reset(seed=0)[0]], False, False
    while not (reached or out_of_time):
        position, _, reached, out_of_time, _ = env.step(policy.act(path[-1]))
        path.append(position)
    return np.array(path), reached


def main() -> None:
    figure, rows = Figure(figsize=(8, 4.3), layout="constrained"), []
    for novelty, axes in zip((False, True), figure.subplots(1, 2), strict=True):
        arm, successes = "ga --novelty" if novelty else "ga", 0
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as folder:
                run = erl.train(
                    "erl/Maze-v0", config="ga", novelty=novelty, steps=STEPS, seed=seed, out=folder, workers=0
                )
                path, reached = path_of(run.policy)
            rows.append([arm, seed, run.summary["steps"], round(run.summary["test_return"], 3), reached])
            successes += reached
            axes.plot(*path.T, marker="o", markevery=[-1], markersize=4, linewidth=1.2)
        for left, bottom, right, top in maze.WALLS:
            axes.add_patch(Rectangle((left, bottom), right - left, top - bottom, color="0.25"))
        axes.add_patch(Circle(maze.GOAL, maze.GOAL_RADIUS, color="tab:green", alpha=0.3))
        axes.set(
            xlim=(-1, 1),
            ylim=(-1, 1),
            xticks=[],
            yticks=[],
            aspect=1,
            title=f"{arm}: {successes} of {len(SEEDS)} reach the goal",
        )
    figure.savefig(HERE / "maze.png", dpi=100)
    with (HERE / "maze.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [["arm", "seed", "steps", "test_return", "reached_goal"], *rows]
        )


if __name__ == "__main__":
    main()
