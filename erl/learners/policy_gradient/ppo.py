"""PPO (Schulman et al., 2017) and A2C (Mnih et al., 2016), which learn only from steps that they have just played."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from erl import seeds
from erl.episode import Player
from erl.learners.experience import Experience
from erl.learners.learner import Lesson, Played
from erl.learners.policy_gradient.config import A2CConfig, PPOConfig
from erl.learners.policy_gradient.learner import PolicyGradient
from erl.learners.policy_gradient.targets import gae
from erl.nets.team import LearnerActor

_NONE = np.zeros(0, np.int64)


class OnPolicy(PolicyGradient):
    config: PPOConfig | A2CConfig
    counters = (*PolicyGradient.counters, "fresh")

    def __init__(self, actor: LearnerActor, seed: int, config: PPOConfig | A2CConfig) -> None:
        super().__init__(actor, seed, config)
        self.stretch = config.batch_steps if config.stretches else 0
        self.fresh = _NONE
        """The ids of the steps that its present weights have played."""

    def schedule(self, size: int) -> tuple[np.ndarray, float]:
        """The minibatches [updates, B] of a batch of `size` steps, and the ratio's clip. By default, one plain step."""
        return np.arange(size)[None], 1.0

    def due(self, owed: int) -> int:
        return 0

    def update(self, replay: Experience, count: int) -> dict[str, float]:
        return {}

    def observe(self, played: Sequence[Played], replay: Experience) -> Lesson:
        self.fresh = np.concatenate([self.fresh, *(np.arange(*own.ids) for own in played)])
        if len(self.fresh) < self.config.batch_steps:
            return Lesson(0, {})
        ids, self.fresh = self.fresh[self.fresh >= replay.memory.oldest], _NONE
        self.bursts += 1
        reading = self.read(ids, replay.memory)
        minibatches, clip = self.schedule(len(ids))
        figures = self.fit(reading, gae(reading.trajectory, self.config.trace_decay), replay, minibatches, clip)
        return Lesson(len(minibatches), figures)

    def restart(self, players: Sequence[Player], attempt: int, rest_until: int) -> None:
        super().restart(players, attempt, rest_until)
        self.fresh = _NONE


class PPO(OnPolicy):
    """The options are the settings of `PPOConfig`."""

    config_class = PPOConfig
    config: PPOConfig

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed, PPOConfig(**options))

    def schedule(self, size: int) -> tuple[np.ndarray, float]:
        """Each epoch shuffles the batch, and leaves out the few steps that would not fill a minibatch."""
        rng, width = seeds.generator(self.seed, "epochs", self.bursts), min(self.config.batch_size, size)
        epochs = [rng.permutation(size)[: size - size % width] for _ in range(self.config.epochs)]
        return np.concatenate(epochs).reshape(-1, width), self.config.clip


class A2C(OnPolicy):
    """The options are the settings of `A2CConfig`."""

    config_class = A2CConfig

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed, A2CConfig(**options))
