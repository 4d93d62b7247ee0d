"""Updates a second on one thread: ours beside Stable-Baselines3's, and SBX's where it is installed.

For TD3, all make the same update: twin ReLU critics and a ReLU actor of one width, Adam, one-step targets with
smoothing, and the actor and targets every second update. For SAC, the peers get the preset's widths and batch, and keep
their own methods: SBX's is CrossQ, and Stable-Baselines3's moves its actor at every update. All have HalfCheetah's
sizes, and sampling from replay is included. Name `td3` or `sac` to run only that.
`sac_on_two_cores`, named alone, gives each library two cores.
"""

import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import harness

harness.pin(2 if sys.argv[1:] == ["sac_on_two_cores"] else 1)

import gymnasium  # noqa: E402
import numpy as np  # noqa: E402
import threadpoolctl  # noqa: E402
import torch  # noqa: E402
from stable_baselines3.common.logger import Logger  # noqa: E402
from workloads import STORED, cheetah_learner, filled_replay, td3_learner  # noqa: E402

from erl.config.layers import build_config  # noqa: E402
from erl.config.schema import Config  # noqa: E402
from erl.kernels import optimiser, sampling  # noqa: E402
from erl.kernels.soap import COVARIANCE_PERIOD  # noqa: E402
from erl.learners.experience import Experience  # noqa: E402
from erl.learners.views import memory_of  # noqa: E402


def peer(library: str, method: str, hidden: Any, batch: int) -> Callable[[int], None]:
    model: Any = getattr(importlib.import_module(library), method)(
        "MlpPolicy",
        gymnasium.make("HalfCheetah-v5"),
        buffer_size=STORED,
        batch_size=batch,
        policy_kwargs={"net_arch": hidden},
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


def products(widths: list[int], batch: int) -> list[int]:
    """The operations of each layer's forward pass."""
    return [2 * batch * a * b for a, b in pairwise(widths)]


def learning(layers: list[int]) -> int:
    """A forward and a backward pass, which needs no gradient at the input."""
    return 3 * sum(layers) - layers[0]


def td3_flops(width: int, batch: int) -> float:
    """Of the matrix products that one update needs."""
    actor, critic = products([17, width, width, 6], batch), products([23, width, width, 1], batch)
    return sum(actor) + 2 * sum(critic) + 2 * learning(critic) + (learning(actor) + 2 * sum(critic)) / 2


def sac_flops(config: Config) -> float:
    learner: Any = config.learner
    batch, first = learner.batch_size, learner.critic_hidden[0]
    policy = [products([17, *hidden, 6], batch) for hidden in (config.actor.hidden, learner.deviation_hidden)]
    critic = products([23, *learner.critic_hidden, learner.atoms], batch)
    slope = 2 * sum(critic) - critic[0] + 2 * batch * first * 6  # back to the action alone
    for_critics = sum(map(sum, policy)) + learner.critics * (2 * sum(critic) + learning(critic))
    for_critics -= learner.critics * critic[-1]  # the pass that measures the target's statistics has no outputs
    layers = pairwise([23, *learner.critic_hidden, learner.atoms])
    rotations = sum(2 * outputs * inputs**2 for inputs, outputs in layers if inputs <= learner.soap_inputs)
    for_critics += learner.critics * rotations * (2 + 1 / COVARIANCE_PERIOD)
    return for_critics + (sum(map(learning, policy)) + learner.critics * slope) / learner.actor_period


def profile(width: int, batch: int) -> dict[str, float]:
    """The part of an update that goes to work other than the networks' passes, each timed alone."""
    learner, rng, count = td3_learner(width, batch), np.random.default_rng(0), 200
    engine: Any = learner.engine
    replay = filled_replay(learner.blueprint.spec)
    memory = memory_of(replay, learner.network)
    sampler = sampling.Sampler(0.99, reward_scale=1.0, reward_centre=0.0, own=0, alpha=0.0, beta=0.0, epsilon=0.0)

    def sample() -> None:
        for uniform in rng.random((count, batch)):
            sampling.sample(memory, engine._layout, sampler, uniform, engine._batch)

    def descend() -> None:
        for net in [engine._critic, engine._critic, engine._actor] * (count // 2):
            optimiser.adamw(net.params, net.grads, *net.moments, 100, 0.0, 0.0)
        for net in [engine._critic, engine._actor] * (count // 2):
            optimiser.polyak(net.target, net.params, 0.005)

    parts = {
        "sampling": sample,
        "adam_and_polyak": descend,
        "noise": lambda: rng.standard_normal(count * 6 * batch, "f"),
    }
    seconds = harness.race(harness.timers({"all": lambda: learner.train(replay, count, 0)} | parts))
    return {name: seconds[name] / seconds["all"] for name in parts}


def compare(learner: Any, flops: float, methods: dict[str, str], hidden: Any, updates: int) -> dict[str, Any]:
    """`methods` names each peer's class."""
    replay, square = filled_replay(learner.blueprint.spec), np.ones((2048, 2048), np.float32)
    experience = Experience(replay, learner.network, learner.config.gamma, seed=0)
    rivals = {"erl": lambda count: [learner.update(experience, 50) for _ in range(count // 50)]}
    for library, method in methods.items():
        if importlib.util.find_spec(library):
            rivals[library] = peer(library, method, hidden, learner.config.batch_size)
    first_call = {name: harness.seconds(lambda update=update: update(50)) for name, update in rivals.items()}
    measures = {name: harness.rate(updates, lambda update=update: update(updates)) for name, update in rivals.items()}
    rates = harness.race(measures | {"numpy": harness.rate(2 * 2048**3, lambda: square @ square)}, 7)
    peak, ours = rates.pop("numpy"), rates["erl"] * flops
    return {
        "updates_per_second": rates,
        "ratio": {name: rates["erl"] / rate for name, rate in rates.items() if name != "erl"},
        "first_call_seconds": first_call,
        "gflops": {"erl": ours / 1e9, "numpy": peak / 1e9, "ratio": ours / peak},
    }


def td3() -> None:
    figures = {}
    for width, updates in (128, 500), (256, 200):
        peers = {"stable_baselines3": "TD3", "sbx": "TD3"}
        rates = compare(td3_learner(width, width), td3_flops(width, width), peers, [width, width], updates)
        figures[f"{width}x{width}, batch {width}"] = rates | {"profile": profile(width, width)}
    harness.record("learner", figures)


def compare_sac() -> dict[str, Any]:
    config: Any = build_config("sac")
    hidden = {"pi": list(config.actor.hidden), "qf": list(config.learner.critic_hidden)}
    peers = {"stable_baselines3": "SAC", "sbx": "CrossQ"}
    return compare(cheetah_learner(config), sac_flops(config), peers, hidden, updates=200)


def sac() -> None:
    harness.record("sac", compare_sac() | {"updates_per_second_by_precision": precisions()})


def sac_on_two_cores() -> None:
    figures = compare_sac()
    harness.record("sac_on_two_cores", {name: figures[name] for name in ("updates_per_second", "ratio")})


def precisions() -> dict[str, float]:
    """On a CPU with no bfloat16, both are float32."""
    rates = {}
    for precision in "float32", "bfloat16":
        learner = cheetah_learner(build_config("sac", set={"learner.precision": precision}))
        rates[precision] = harness.rate(500, partial(learner.train, filled_replay(learner.blueprint.spec), 500, 0))
    return harness.race(rates)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpoolctl.threadpool_limits(1):
        for name in sys.argv[1:] or ["td3", "sac"]:
            {"td3": td3, "sac": sac, "sac_on_two_cores": sac_on_two_cores}[name]()
