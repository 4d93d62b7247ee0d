"""A learner and a replay memory of HalfCheetah's sizes."""

from typing import Any

import numpy as np

from erl.config.layers import build_config
from erl.config.schema import Config
from erl.envs.source import EnvSource
from erl.learners.methods import build_learner
from erl.nets.blueprint import Blueprint
from erl.nets.team import TeamNetwork
from erl.play import Segment
from erl.replay import Replay, ReplayConfig
from erl.specs import EnvSpec

STORED = 100_000


def cheetah_learner(config: Config, device: str = "cpu") -> Any:
    """A built-in learner, whose `train(replay, count, steps)` makes updates."""
    blueprint = Blueprint(EnvSource("HalfCheetah-v5").open().spec, config.actor, {"all": (0,)})
    return build_learner(config.learner, TeamNetwork(blueprint, 0, device), 0)


def td3_learner(width: int, batch: int, device: str = "cpu", **settings: Any) -> Any:
    sizes = {"critic_hidden": [width, width], "batch_size": batch}
    return cheetah_learner(build_config("td3", actor={"hidden": [width, width]}, learner=sizes | settings), device)


def random_episode(spec: EnvSpec, steps: int = 1000) -> Segment:
    rng = np.random.default_rng(0)
    pixels, mask = rng.integers(256, size=(steps + 1, spec.pixels), dtype=np.uint8), np.zeros((steps + 1, 0), bool)
    vector, action = (
        rng.uniform(-1, 1, s).astype(np.float32) for s in ((steps + 1, spec.vector), (steps, spec.action))
    )
    acting = np.ones((steps, 1), bool)
    return Segment(vector, pixels, mask, action, rng.uniform(-1, 1, (steps, 1)), acting, ~acting)


def filled_replay(spec: EnvSpec, steps: int = STORED, device: str = "cpu", **settings: Any) -> Replay:
    replay, episode = Replay(spec, ReplayConfig(capacity=steps, **settings), device), random_episode(spec)
    for _ in range(steps // len(episode)):
        replay.add([episode], [True])
    return replay
