"""The board: one config on many unlike tasks, with each task's median beside its floor. `make board` runs it.

A task's score is 1 at its floor, and 0 at the better of random play and the best constant action. Repeat the command
to continue a study, or to add tasks, arms or seeds to it. The table covers all that the folder holds.
"""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

import erl
from erl.config.layers import parse_assignment
from erl.config.study import env_label
from erl.play import Batch, Job, results_of
from erl.policy.evaluation import staged
from erl.reports.statistics import bootstrap, iqm
from erl.runs.files.table import figure

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"
PUCK = "puck.py:Puck"
OF_SENSES = Path(__file__).with_name("senses.py")
CONTROL_SUITE = tuple(
    f"dm_control:{task}" for task in ("cheetah-run", "walker-run", "quadruped-run", "acrobot-swingup")
)
BASELINE_EPISODES = 30


class Task(NamedTuple):
    envs: tuple[str, ...]
    """Its return is their mean."""
    steps: int
    floor: float
    settings: dict[str, Any]


def task(env: str, steps: int, floor: float, **settings: Any) -> Task:
    return Task((env,), steps, floor, settings)


SMALL = {
    "CartPole": task("CartPole-v1", 30_000, 475),
    "Acrobot": task("Acrobot-v1", 40_000, -100),
    "MountainCar": task("MountainCar-v0", 100_000, -140),
    "LunarLander": task("LunarLander-v3", 150_000, 200),
    "FrozenLake": task("FrozenLake-v1", 50_000, 0.6),
    "CliffWalking": task("CliffWalking-v1", 30_000, -17),
    "Taxi": task("Taxi-v4", 60_000, 7),
    "Pendulum": task("Pendulum-v1", 15_000, -200),
    "MountainCarContinuous": task("MountainCarContinuous-v0", 50_000, 90),
    "LunarLanderContinuous": task("LunarLanderContinuous-v3", 100_000, 200),
    "BipedalWalker": task("BipedalWalker-v3", 200_000, 280),
    "InvertedDoublePendulum": task("InvertedDoublePendulum-v5", 30_000, 9100),
    "Reacher": task("Reacher-v5", 30_000, -5),
    "Puck": task(PUCK, 15_000, -8, wrappers=[{"name": "TimeLimit", "max_episode_steps": 50}]),
    "Maze": task("erl/Maze-v0", 300_000, 10),
}
LARGE = {
    "HalfCheetah": task("HalfCheetah-v5", 200_000, 9000),
    "Hopper": task("Hopper-v5", 200_000, 3200),
    "Walker2d": task("Walker2d-v5", 200_000, 5000),
    "Ant": task("Ant-v5", 200_000, 4000),
    "Humanoid": task("Humanoid-v5", 200_000, 5000),
    "Swimmer": task("Swimmer-v5", 200_000, 320),
    "DelayedHalfCheetah": task("erl/DelayedHalfCheetah-v0", 200_000, 4000),
    "dm_control": Task(CONTROL_SUITE, 100_000, 540, {"action_repeat": 2}),
}
HARD = {
    "SparseHalfCheetah": task("erl/SparseHalfCheetah-v0", 100_000, 750),
    "SparseSwimmer": task("erl/SparseSwimmer-v0", 100_000, 650),
    "LuredHalfCheetah": task("erl/LuredHalfCheetah-v0", 100_000, 900),
    "LeapingHalfCheetah": task("erl/LeapingHalfCheetah-v0", 100_000, 70),
    "MountainCarContinuous": SMALL["MountainCarContinuous"],
    "Maze": SMALL["Maze"],
}
MEMORY = {"actor.memory": "gru"}
SENSES = {
    "Chase": task(f"{OF_SENSES}:Chase", 100_000, -3),
    "LargeChase": task(f"{OF_SENSES}:large_chase", 100_000, -3.5),
    "DoorKey": task(f"{OF_SENSES}:door_key", 100_000, 0.9),
    "Breakout": task(f"{OF_SENSES}:breakout", 300_000, 11),
    "SpaceInvaders": task(f"{OF_SENSES}:space_invaders", 300_000, 30),
    "BlindPendulum": task(f"{OF_SENSES}:blind_pendulum", 20_000, -200, **MEMORY),
    "NoisyCartPole": task(f"{OF_SENSES}:noisy_cart_pole", 200_000, 0.8, **MEMORY),
    "RepeatPrevious": task(f"{OF_SENSES}:repeat_previous", 60_000, 0.9, **MEMORY),
    "GlimpsedChase": task(f"{OF_SENSES}:glimpsed_chase", 200_000, -5, **MEMORY),
}
TASKS = SMALL | LARGE | HARD | SENSES | {"DelayedHopper": task("erl/DelayedHopper-v0", 200_000, 1500)}
GROUPS = {"small": list(SMALL), "large": list(LARGE), "hard": list(HARD), "senses": list(SENSES)}
GROUPS["all"] = [*SMALL, *LARGE]
UNGUIDED = [{"name": "action", "size": size} for size in (0.03, 0.1, 0.2, 0.6)]
"""The default's step sizes, in directions that the critic has no say in."""
ARMS: dict[str, dict[str, Any]] = {
    "default": {},
    "learner": {"evolution.pop_size": 0},
    "no-injection": {"evolution.inject_period": 0},
    "no-guidance": {"evolution.mutations": UNGUIDED},
    "no-novelty": {"novelty.enabled": False},
    "no-island": {"evolution.island": False},
}


def parse_arm(text: str) -> tuple[str, dict[str, Any]]:
    """A name in `ARMS`, or `NAME:KEY=VALUE;KEY=VALUE`."""
    name, _, settings = text.partition(":")
    if not settings and name not in ARMS:
        raise argparse.ArgumentTypeError(f"{text} should be {', '.join(ARMS)} or NAME:KEY=VALUE;KEY=VALUE")
    return name, ARMS.get(name, {}) | dict(map(parse_assignment, filter(None, settings.split(";"))))


def run_study(names: list[str], arms: dict[str, dict[str, Any]], seeds: list[int], options: Any) -> erl.Report:
    options.out.mkdir(parents=True, exist_ok=True)
    source = re.search(r'```python title="puck.py"\n(.*?)```', TUTORIAL.read_text(), re.DOTALL)
    assert source is not None
    (options.out / "puck.py").write_text(source[1])
    per_env = {
        str(options.out / env) if env == PUCK else env: {
            "steps": TASKS[name].steps,
            "test.episodes": 30 if name in SMALL or name in SENSES else 10,
            **TASKS[name].settings,
        }
        for name in names
        for env in TASKS[name].envs
    }
    grid = {"configs": [options.config], "arms": arms, "seeds": seeds, "per_env": per_env, "set": {"test.every": 0}}
    command = (
        f"make board TASKS='{' '.join(options.tasks)}' ARMS='{' '.join(arms)}' SEEDS='{' '.join(map(str, seeds))}'"
    )
    return erl.ablate(list(per_env), out=options.out, jobs=options.jobs, command=command, **grid)


def baselines(folder: Path) -> list[float]:
    """In the env of the run in `folder`: the return of random play, and of each constant action."""
    run = erl.load_run(folder)
    with staged(run.policy, run.config.env, run.config.env_kwargs, seed=0) as stage:
        (agent,), trained = stage.network.spec.agents, stage.network.player(0)
        genomes = np.zeros((1 if agent.continuous else agent.action, len(trained.genome)), np.float32)
        if not agent.continuous:
            genomes[:, -agent.action :] = np.eye(agent.action)  # the last layer's biases
        players = [None, *(trained._replace(genome=genome) for genome in genomes)]
        batches = (Batch([Job((player,), seed) for seed in range(BASELINE_EPISODES)]) for player in players)
        return [fmean(own.return_of((0,)) for own in results_of(stage.collector.play(batch))) for batch in batches]


def zero_of(envs: tuple[str, ...], folders: dict[str, Path], cache: Path) -> float:
    known = json.loads(cache.read_text()) if cache.exists() else {}
    known |= {env: max(baselines(folders[env])) for env in envs if env not in known}
    cache.write_text(json.dumps(known, indent=1))
    return fmean(known[env] for env in envs)


def table(report: erl.Report) -> str:
    runs: dict[str, dict[int, dict[str, dict[str, Any]]]] = defaultdict(lambda: defaultdict(dict))
    finished = [row for row in report.rows if row["status"] == "finished"]
    for row in finished:
        arm = row["arm"].removeprefix("default, ").removesuffix(", default")  # of its config and its changes
        runs[arm][row["seed"]][row["env"]] = row
    folders = {row["env"]: report.path / row["folder"] for row in finished}
    lines = [
        "| task | steps | floor | arm | median | score | seeds | generations | population's steps | CPU seconds |",
        "|---|---|---|---|---|---|---|---|---|---|",
    ]
    scores: dict[str, list[np.ndarray]] = defaultdict(list)
    for name, (envs, steps, floor, _) in TASKS.items():
        labels = tuple(map(env_label, envs))
        for arm, by_seed in runs.items():
            seeds = [[own[env] for env in labels] for _, own in sorted(by_seed.items()) if own.keys() >= set(labels)]
            if not seeds:
                continue
            returns, generations, share, seconds = (
                np.array([fmean(row[column] for row in rows) for rows in seeds])
                for column in ("test_return", "generations", "population_share", "cpu_seconds")
            )
            zero = zero_of(labels, folders, report.path / "baselines.json")
            scores[arm].append((returns - zero) / (floor - zero))
            cells = [name, f"{steps:,}", figure(floor), arm, figure(median(returns)), f"{median(scores[arm][-1]):.2f}"]
            cells += ["; ".join(map(figure, returns)), "; ".join(f"{count:.0f}" for count in generations)]
            lines.append(f"| {' | '.join(cells)} | {share.mean():.0%} | {seconds.mean():.0f} |")
    lines += ["", "| arm | medians that reach their floors | interquartile mean | 95% interval |", "|---|---|---|---|"]
    for arm, own in scores.items():
        reached, (mean, low, high) = sum(median(task) >= 1 for task in own), bootstrap(iqm, own)
        interval = f"{low:.2f} to {high:.2f}" if min(map(len, own)) >= 3 else "needs three seeds"
        lines.append(f"| {arm} | {reached} of {len(own)} | {mean:.2f} | {interval} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=["all"], choices=[*GROUPS, *TASKS], metavar="GROUP|NAME")
    parser.add_argument("--arms", nargs="+", type=parse_arm, default=[("default", {})], help=parse_arm.__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102], help="tune on seeds from 100 on")
    parser.add_argument("--config", default="default", help="a preset or a file, which the arms change")
    parser.add_argument("--out", type=lambda text: Path(text).absolute(), default="runs/board")
    parser.add_argument("--jobs", type=int, help="runs at once (default: one for each core)")
    options = parser.parse_args()
    names = [name for given in options.tasks for name in GROUPS.get(given, [given])]
    try:
        text = table(run_study(names, dict(options.arms), options.seeds, options))
    except erl.ErlError as error:
        parser.exit(2, f"error: {error}\n")
    (options.out / "board.md").write_text(text)
    print(text, end="")


if __name__ == "__main__":
    main()
