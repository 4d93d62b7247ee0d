"""MAP-Elites: `rival` plays it beside pyribs's, and `size` times archives of 100 and 10,000 elites.

Both libraries search erl/Maze-v0 with no learner, for the same steps, on one core. They have the preset's actor, grid
and iso-line variation without leaps, and one first generation. pyribs's actors run in NumPy. erl's steps include its
warm-up and trials, and its time the final test of its elites.
"""

import sys
import tempfile
import time
from typing import Any

import harness

harness.pin(1)

import gymnasium  # noqa: E402
import numpy as np  # noqa: E402
import threadpoolctl  # noqa: E402
import torch  # noqa: E402
from ribs.archives import GridArchive  # noqa: E402
from ribs.emitters import IsoLineEmitter  # noqa: E402
from ribs.schedulers import Scheduler  # noqa: E402

import erl  # noqa: E402
from erl.evolution import MapElites  # noqa: E402
from erl.evolution.archive import Elite  # noqa: E402

MAZE, STEPS, BOUNDS, FLOOR = "erl/Maze-v0", 300_000, [(-1, 1), (-1, 1)], -2
PLAIN = {"learner.enabled": False, "rollout.normalise_observations": False, "test.every": 0}
PLAIN |= {"rollout.max_episode_steps": 50}  # the maze's own


def trainer_for(env: str, out: str, seed: int = 0, **options: Any) -> erl.Trainer:
    settings = PLAIN | {"evolution.options": {"bounds": BOUNDS, "floor": FLOOR} | options}
    return erl.Trainer(env, config="map-elites", steps=STEPS, seed=seed, out=out, workers=0, set=settings)


def ours(seed: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        return float(trainer_for(MAZE, out, seed, leaps=0).run().summary["qd_score"])


def theirs(seed: int) -> float:
    with tempfile.TemporaryDirectory() as out, trainer_for(MAZE, out, seed) as trainer:
        evolver = trainer._run.training.populations[0].evolver
        first, parts = evolver.ask().numpy(), evolver.arch.parts
    archive = GridArchive(solution_dim=first.shape[1], dims=[32, 32], ranges=BOUNDS, qd_score_offset=FLOOR, seed=seed)
    emitter = IsoLineEmitter(
        archive, iso_sigma=0.005, line_sigma=0.05, initial_solutions=first, batch_size=len(first), seed=seed
    )
    scheduler, env, steps = Scheduler(archive, [emitter]), gymnasium.make(MAZE), 0
    while steps < STEPS:
        returns, ends = [], []
        for genome in scheduler.ask():
            tensors = [genome[part.columns].reshape(part.shape) for part in parts]
            (seen, _), total, done = env.reset(seed=0), 0.0, False
            while not done:
                action = seen
                for weight, bias in zip(tensors[::2], tensors[1::2], strict=True):
                    action = np.tanh(weight @ action + bias)
                seen, reward, terminated, truncated, _ = env.step(action)
                total, done, steps = total + float(reward), terminated or truncated, steps + 1
            returns.append(total)
            ends.append(seen)
        scheduler.tell(returns, ends)
    return float(archive.stats.qd_score)


def rival() -> dict[str, Any]:
    runs: dict[str, list[dict[str, float]]] = {"erl": [], "pyribs": []}
    for seed in range(40, 43):
        for name, search in ("erl", ours), ("pyribs", theirs):
            start = time.process_time()
            runs[name].append({"qd_score": search(seed), "cpu_seconds": time.process_time() - start})
    return runs


def size() -> dict[str, Any]:
    """A cheetah's archive is filled with copies of one genome, too fit to be replaced. Episodes have 50 steps."""
    figures = {}
    for side in 10, 100:
        with tempfile.TemporaryDirectory() as out:
            trainer = trainer_for("HalfCheetah-v5", out, cells=side**2)
            population: Any = trainer._run.training.populations[0]
            population.behaviors._describe = lambda episode: episode.vector[-1, :2]
            evolver: MapElites = population.evolver
            while not evolver.archive:
                trainer.round()
            genome = evolver.archive.elites[0].genome
            for place in np.ndindex(side, side):
                evolver.archive.add(Elite(genome.copy(), 1e9, (np.array(place) + 0.5) / side * 2 - 1))
            first, start = trainer.steps, time.perf_counter()
            while trainer.steps < first + 50_000:
                trainer.round()
            rate = (trainer.steps - first) / (time.perf_counter() - start)
            (saving,) = harness.race(harness.timers({"save": trainer._save})).values()
            figures[side**2] = {"elites": len(evolver.archive), "steps_per_second": rate, "checkpoint_seconds": saving}
            trainer.close()
    return figures


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpoolctl.threadpool_limits(1):
        for name in sys.argv[1:] or ["rival", "size"]:
            harness.record(f"repertoires_{name}", {"rival": rival, "size": size}[name]())
