"""What cameras and memory cost: `python benchmarks/encoders.py [updates] [memory]`.

`updates` times SAC's with two critics on one core, beside a plain one of 128 rows at HalfCheetah's sizes.
`memory` is the peak of a run that stores 100,000 steps of an 84x84x3 camera with a history of 4, and hardly learns.
"""

import resource
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import harness

harness.pin(1)

import senses  # noqa: E402
from workloads import filled_replay  # noqa: E402

import erl  # noqa: E402
from erl.config.layers import build_config  # noqa: E402
from erl.envs.source import EnvSource  # noqa: E402
from erl.learners.experience import Experience  # noqa: E402
from erl.learners.methods import build_learner  # noqa: E402
from erl.nets.team import TeamNetwork  # noqa: E402

UPDATES = 200


def updater(env: Any, batch_size: int, **actor: Any) -> Callable[[], object]:
    config = build_config("sac", actor=actor, learner={"batch_size": batch_size})
    blueprint = config.blueprint(EnvSource(env).open().spec)
    learner = build_learner(config.learner, TeamNetwork(blueprint, seed=0), seed=0)
    experience = Experience(filled_replay(blueprint.spec, 20_000), learner.network, gamma=0.99, seed=0)
    return lambda: [learner.update(experience, 50) for _ in range(UPDATES // 50)]


def updates() -> None:
    work = {
        "plain, 128 rows": updater("HalfCheetah-v5", 128),
        "36x48 camera, 32 rows": updater(senses.Chase, 32),
        "84x84 camera, 32 rows": updater(senses.large_chase, 32),
        "GRU, 128 steps": updater("HalfCheetah-v5", 128, memory="gru"),
    }
    seconds = harness.race(harness.timers(work))
    plain = seconds["plain, 128 rows"]
    harness.record(
        "encoders", {name: {"ms": 1000 * own / UPDATES, "ratio": own / plain} for name, own in seconds.items()}
    )


def memory() -> None:
    settings = {"actor.history": 4, "learner.updates_per_step": 0.001, "evolution.pop_size": 0}
    with tempfile.TemporaryDirectory() as out:
        erl.train(senses.large_chase, steps=100_000, out=out, workers=0, set=settings)
    harness.record("camera_memory", {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9})


if __name__ == "__main__":
    for name in sys.argv[1:] or ["updates"]:
        {"updates": updates, "memory": memory}[name]()
