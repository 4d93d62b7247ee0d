"""Seconds to a return of 5,000 on HalfCheetah-v5, each library on its defaults and on one core.

`python benchmarks/time_to_return.py [PEER_SEEDS]`. Ours stops when its champion's training episodes average that, and
must then show it on fresh ones. A peer is tested on one episode every 5,000 steps, off the clock, and is cut off once
it has had a tenth more than the target's multiple of our median time. Two runs go at once, each on a core of its own.
"""

import importlib
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import harness

ENV, GOAL, SEEDS = "HalfCheetah-v5", 5000, 3
MULTIPLES = {"stable_baselines3": 10, "sbx": 4}


def take_a_core(cores: Any) -> None:
    os.sched_setaffinity(0, {cores.get()})
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def ours(seed: int) -> dict[str, Any]:
    import erl

    with (
        tempfile.TemporaryDirectory() as out,
        erl.Trainer(ENV, seed=seed, out=out, workers=0, test={"every": 0}) as trainer,
    ):
        tested, off_the_clock, champion = 0.0, 0.0, 0.0
        while tested < GOAL and not trainer.done:
            if (latest := trainer.round()["champion_return"]) >= GOAL and latest != champion:
                start, champion = time.perf_counter(), latest
                tested = statistics.mean(erl.evaluate(trainer.policy, ENV, episodes=5))
                off_the_clock += time.perf_counter() - start
        return {"seed": seed, "seconds": trainer.seconds - off_the_clock, "steps": trainer.steps, "best_return": tested}


def peer(library: str, algorithm: str, seed: int, most_seconds: float) -> dict[str, Any]:
    import gymnasium
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    model = getattr(importlib.import_module(library), algorithm)("MlpPolicy", ENV, seed=seed, device="cpu")
    model.learn(200)  # off the clock too: this is where JAX compiles
    seconds, best, test_env = 0.0, -float("inf"), Monitor(gymnasium.make(ENV))
    while best < GOAL and seconds < most_seconds:
        seconds += harness.seconds(lambda: model.learn(1000, reset_num_timesteps=False))
        if model.num_timesteps % 5000 < 1000 or seconds >= most_seconds:
            best = max(best, float(evaluate_policy(model, test_env, n_eval_episodes=1)[0]))
    return {"seed": seed, "seconds": seconds, "steps": model.num_timesteps, "best_return": best}


if __name__ == "__main__":
    context, peer_seeds = multiprocessing.get_context("spawn"), int(sys.argv[1]) if len(sys.argv) > 1 else SEEDS
    free, usable = context.Queue(), sorted(os.sched_getaffinity(0))[:2]
    for core in usable:
        free.put(core)
    with ProcessPoolExecutor(len(usable), context, take_a_core, (free,)) as pool:
        own = list(pool.map(ours, range(SEEDS)))
        harness.record("time_to_return", {"erl": own})
        median = statistics.median(run["seconds"] for run in own)
        runs: dict[str, list[dict[str, Any]]] = {}
        tasks = [
            (f"{library} {algorithm}", pool.submit(peer, library, algorithm, seed, 1.1 * multiple * median))
            for seed in range(peer_seeds)
            for library, multiple in MULTIPLES.items()
            for algorithm in ("TD3", "SAC")
        ]
        for name, task in tasks:
            runs.setdefault(name, []).append(task.result())
            harness.record("time_to_return_peers", runs)
