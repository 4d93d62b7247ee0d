"""TD3 updates a second on one thread: ours beside Stable-Baselines3's, and SBX's where it is installed.

All make the same update: twin ReLU critics and a ReLU actor of one width, Adam, one-step targets with smoothing,
and the actor and targets every second update, on HalfCheetah's sizes. Sampling from replay is included.
"""

import importlib.util
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import harness

harness.pin(1)

import gymnasium  # noqa: E402
import numpy as np  # noqa: E402
import threadpoolctl  # noqa: E402
import torch  # noqa: E402
from stable_baselines3.common.logger import Logger  # noqa: E402
from workloads import STORED, filled_replay, td3_learner  # noqa: E402

from erl.kernels import optimiser, sampling  # noqa: E402
from erl.learners.td3.compiled import view_of  # noqa: E402


def peer(library: str, width: int, batch: int) -> Callable[[int], None]:
    model: Any = importlib.import_module(library).TD3(
        "MlpPolicy",
        gymnasium.make("HalfCheetah-v5"),
        buffer_size=STORED,
        batch_size=batch,
        policy_kwargs={"net_arch": [width, width]},
        device="cpu",
    )
    model.set_logger(Logger(None, []))
    buffer, rng = model.replay_buffer, np.random.default_rng(0)
    for column in buffer.observations, buffer.next_observations, buffer.actions, buffer.rewards:
        column[:] = rng.uniform(-1, 1, column.shape)
    buffer.full = True

    def update(updates: int) -> None:
        for _ in range(updates // 50):  # many to a call, as ours: it is each peer's fastest way
            model.train(gradient_steps=50, batch_size=batch)

    return update


def flops(width: int, batch: int) -> float:
    """Of the matrix products that one update needs."""
    actor, critic = (
        [2 * batch * a * b for a, b in pairwise(w)] for w in ([17, width, width, 6], [23, width, width, 1])
    )

    def learning(layers: list[int]) -> int:
        return 3 * sum(layers) - layers[0]

    return sum(actor) + 2 * sum(critic) + 2 * learning(critic) + (learning(actor) + 2 * sum(critic)) / 2


def profile(width: int, batch: int) -> dict[str, float]:
    """The part of an update that goes to work other than the networks' passes, each timed alone."""
    learner, rng, count = td3_learner(width, batch), np.random.default_rng(0), 200
    engine: Any = learner.engine
    replay = filled_replay(learner.blueprint.spec)
    memory = view_of(replay, *engine._normaliser)

    def sample() -> None:
        for uniform in rng.random((count, batch)):
            sampling.draw_uniformly(memory, uniform, 0, engine._batch)
            sampling.gather(memory, engine._layout, 1, 0.99, 1.0, engine._batch)

    def descend() -> None:
        for net in [engine._critic, engine._critic, engine._actor] * (count // 2):
            optimiser.adamw(net.params, net.grads, net.moments, 100, 0.0, 0.0, 0.0)
        for net in [engine._critic, engine._actor] * (count // 2):
            optimiser.polyak(net.target, net.params, 0.005)

    parts = {
        "sampling": sample,
        "adam_and_polyak": descend,
        "noise": lambda: rng.standard_normal(count * 6 * batch, "f"),
    }
    seconds = harness.race(harness.timers({"all": lambda: learner.update(replay, count, 0)} | parts))
    return {name: seconds[name] / seconds["all"] for name in parts}


def compare(width: int, batch: int, updates: int) -> dict[str, Any]:
    learner = td3_learner(width, batch)
    replay, square = filled_replay(learner.blueprint.spec), np.ones((2048, 2048), np.float32)
    rivals = {"erl": lambda count: learner.update(replay, count, 0)}
    rivals |= {
        name: peer(name, width, batch) for name in ("stable_baselines3", "sbx") if importlib.util.find_spec(name)
    }
    first_call = {name: harness.seconds(lambda update=update: update(50)) for name, update in rivals.items()}
    measures = {name: harness.rate(updates, lambda update=update: update(updates)) for name, update in rivals.items()}
    rates = harness.race(measures | {"numpy": harness.rate(2 * 2048**3, lambda: square @ square)}, 7)
    peak, ours = rates.pop("numpy"), rates["erl"] * flops(width, batch)
    return {
        "updates_per_second": rates,
        "ratio": {name: rates["erl"] / rate for name, rate in rates.items() if name != "erl"},
        "first_call_seconds": first_call,
        "gflops": {"erl": ours / 1e9, "numpy": peak / 1e9, "ratio": ours / peak},
        "profile": profile(width, batch),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpoolctl.threadpool_limits(1):
        harness.record(
            "learner", {"128x128, batch 128": compare(128, 128, 500), "256x256, batch 256": compare(256, 256, 200)}
        )
