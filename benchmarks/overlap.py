"""What bounds the gain from a second core: the machine itself, and how much of a run's work can go on at once."""

import functools
import multiprocessing
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import gymnasium
import harness


def step_bare(_: int) -> None:
    with gymnasium.make("HalfCheetah-v5") as env:
        env.reset(seed=0)
        action = 0 * env.action_space.sample()
        for _ in range(20_000):
            env.unwrapped.step(action)


def two_processes() -> float:
    """The gain for two simulators that share nothing."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        work = {str(count): lambda count=count: list(pool.map(step_bare, range(count))) for count in (2, 1)}
        seconds = harness.race(harness.timers(work))
    return 2 * seconds["1"] / seconds["2"]


def rounds(env: str, steps: int, config: str) -> dict[str, float]:
    """The parts of the time on one core, and the gain if each round's playing and learning overlapped at no cost."""
    import erl
    from erl.collect.collector import Collector

    total, now = Counter[str](), Counter[str]()

    def timed(name: str, work: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(work)
        def wrapper(*arguments: Any) -> Any:
            start, result = time.perf_counter_ns(), work(*arguments)
            now[name] += time.perf_counter_ns() - start
            return result

        return wrapper

    play = Collector.play
    Collector.play = timed("playing", play)
    with (
        tempfile.TemporaryDirectory() as out,
        erl.Trainer(env, config=config, out=out, workers=0, test={"every": 0}) as trainer,
    ):
        while trainer.steps < 8000:
            trainer.round()
        loop, first = trainer._run.training.loop, trainer.steps
        loop._learn = timed("learning", loop._learn)
        while trainer.steps < first + steps:
            now.clear()
            timed("all", trainer.round)()
            now["serial"] = now["all"] - now["playing"] - now["learning"]
            shared = max(now["playing"], now["learning"]) if trainer.learner else now["playing"] // 2
            total.update(now, ideal=shared + now["serial"])
    Collector.play = play
    parts = {name: total[name] / total["all"] for name in ("playing", "learning", "serial")}
    return parts | {"best_gain": total["all"] / total["ideal"]}


if __name__ == "__main__":
    figures = {"ga": rounds("HalfCheetah-v5", 80_000, "ga"), "default": rounds("Hopper-v5", 40_000, "default")}
    harness.record("overlap", figures | {"two_processes": two_processes()})
