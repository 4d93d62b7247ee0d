"""Whole runs: `python benchmarks/runs.py [NAME]...`. Start-up, the warm-up and tests are timed apart from steps."""

import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import harness
import numpy as np
from workloads import cheetah_learner, filled_replay, random_episode

import erl
from erl.collect.acting import CompiledNetworks
from erl.collect.collector import Collector, Setup
from erl.config.layers import build_config
from erl.envs.source import EnvSource
from erl.nets.team import TeamNetwork
from erl.play import Batch, Job
from erl.replay import Replay, ReplayConfig
from erl.runs.files.table import number, read_table
from erl.runs.resources import threads

CHEETAH = "HalfCheetah-v5"


def steps_per_second(env: str, steps: int, cores: int = 1, first_core: int = 0, **options: Any) -> float:
    harness.pin(cores, first_core)
    with tempfile.TemporaryDirectory() as out, erl.Trainer(env, out=out, test={"every": 0}, **options) as trainer:
        while trainer.steps < 8000:
            trainer.round()
        first, start = trainer.steps, time.perf_counter()
        while trainer.steps < first + steps:
            trainer.round()
        return (trainer.steps - first) / (time.perf_counter() - start)


def compared(repeats: int = 3, **rivals: Callable[[], float]) -> dict[str, Any]:
    """The ratio is the last rival's over the first's."""
    rates = harness.race(rivals, repeats, warm_up=False)
    return {"steps_per_second": rates, "ratio": list(rates.values())[-1] / next(iter(rates.values()))}


def rollouts() -> dict[str, Any]:
    """Exploring with a policy into replay, beside the same actions sent to the env as `gymnasium.make` gives it."""
    harness.pin(1)

    def compare(name: str) -> dict[str, Any]:
        with closing(Collector(Setup(EnvSource(name)))) as collector, gymnasium.make(name) as env, threads(1):
            spec, player = collector.env.spec, TeamNetwork(collector.blueprint, 0).player(0)
            batch, replay = (
                Batch([Job((player,), seed, 0.2) for seed in range(500)], limit=3000),
                Replay(spec, ReplayConfig()),
            )
            episodes = [played.segment for played in collector.play(batch)]

            def bare() -> None:
                for seed, episode in enumerate(episodes):
                    env.reset(seed=seed)
                    for action in episode.action:
                        env.step(action)

            def with_policy() -> None:
                """The least that a rollout can cost: the actor's kernel too, with nothing checked or stored."""
                blank = np.zeros((1, spec.action), np.float32)
                act, mask, out = CompiledNetworks(collector.blueprint).bind([player]), blank[0] == 0, blank.copy()
                for seed, episode in enumerate(episodes):
                    env.reset(seed=seed)
                    for action, vector in zip(episode.action, episode.vector, strict=False):
                        act(0, vector, mask, blank, out)
                        env.step(action)

            ours = harness.rate(
                3000, lambda: replay.add([own.segment for own in collector.play(batch)], [True] * len(episodes))
            )
            return compared(15, bare=harness.rate(3000, bare), with_policy=harness.rate(3000, with_policy), erl=ours)

    return {name: compare(name) for name in (CHEETAH, "Hopper-v5")}


def cores() -> dict[str, Any]:
    def compare(env: str, steps: int, config: str) -> dict[str, Any]:
        run = partial(steps_per_second, env, steps, config=config)
        return compared(one_core=partial(run, 1), two_cores=partial(run, 2))

    figures = {
        "ga": compare(CHEETAH, 80_000, "ga"),
        "default": compare(CHEETAH, 12_000, "default"),
        "default, with two critics": compare("Walker2d-v5", 12_000, "default"),
    }
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        (both,) = harness.race({"both": lambda: sum(pool.map(_alone_on, range(2)))}, 3, warm_up=False).values()
    return figures | {"two_unrelated_runs": both / figures["default"]["steps_per_second"]["one_core"]}


def _alone_on(core: int) -> float:
    return steps_per_second(CHEETAH, 12_000, first_core=core)


def priorities() -> dict[str, Any]:
    run = partial(steps_per_second, CHEETAH, 15_000)
    return compared(uniform=run, prioritized=partial(run, per=True))


def population() -> dict[str, Any]:
    """`ga`, where evolution is all the work, over at least one whole generation of 1,000."""
    run = partial(steps_per_second, "Pendulum-v1", 100_000, config="ga")
    return compared(1, **{f"size_{size}": partial(run, pop_size=size) for size in (10, 100, 1000)})


def replay_size() -> dict[str, Any]:
    """The learner's and the replay's part of a step: storing it, and half an update."""
    harness.pin(1)
    with closing(Collector(Setup(EnvSource(CHEETAH)))) as collector, threads(1):
        learner, episode = cheetah_learner(build_config()), random_episode(collector.env.spec)

        def rate(replay: Replay) -> Callable[[], float]:
            return harness.rate(1000, lambda: (replay.add([episode], [True]), learner.train(replay, 500, 0)))

        def compare(prioritized: bool) -> dict[str, Any]:
            sizes = {"stored_100k": 100_000, "stored_10M": 10_000_000}
            return compared(
                7, **{k: rate(filled_replay(collector.env.spec, n, prioritized=prioritized)) for k, n in sizes.items()}
            )

        return {"uniform": compare(False), "prioritized": compare(True)}


def checkpoints() -> dict[str, Any]:
    """Saving a minute's new steps, with a million stored and prioritized, as a part of that minute."""
    harness.pin(1)
    with tempfile.TemporaryDirectory() as out, erl.Trainer(CHEETAH, out=out, per=True) as trainer:
        replay, episode = trainer._run.training.replay, random_episode(trainer._run.training.blueprint.spec)

        def save_after(steps: int) -> float:
            replay.add([episode] * (steps // 1000), [True] * (steps // 1000))
            return harness.seconds(trainer._save)

        save_after(1_000_000)
        (seconds,) = harness.race({"save": lambda: save_after(400_000)}).values()
    return {"seconds": seconds, "part_of_a_minute": seconds / 60}


def start_up() -> dict[str, Any]:
    """From the command to the end of its first round, and to the end of its first round with updates."""
    harness.pin(2)

    def wait(column: str, cache: str | None = None) -> float:
        with tempfile.TemporaryDirectory() as out:
            command, log = [sys.executable, "-m", "erl.run", "--env", CHEETAH, "--out", out], Path(out, "metrics.csv")
            start = time.perf_counter()
            with subprocess.Popen(
                ["env", f"NUMBA_CACHE_DIR={cache}"] * bool(cache) + command,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            ) as run:
                while run.poll() is None and not any(number(row.get(column)) > 0 for row in read_table(log)):
                    time.sleep(0.02)
                seconds = time.perf_counter() - start
                run.terminate()
        return seconds

    with tempfile.TemporaryDirectory() as empty:
        cold = wait("updates", empty)
    help_ = harness.timers(
        {"help": lambda: subprocess.run([sys.executable, "-m", "erl.run", "-h"], capture_output=True)}
    )
    warm = harness.race(
        {"first_round": lambda: wait("steps"), "first_updates": lambda: wait("updates")} | help_, 3, warm_up=False
    )
    return {"seconds": warm | {"first_updates_with_compiling": cold}}


if __name__ == "__main__":
    benchmarks = {f.__name__: f for f in (rollouts, cores, priorities, population, replay_size, checkpoints, start_up)}
    steps_per_second(CHEETAH, 1)  # compiles, if that is needed
    for chosen in sys.argv[1:] or benchmarks:
        harness.record(chosen, benchmarks[chosen]())
