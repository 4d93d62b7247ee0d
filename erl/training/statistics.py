"""What the warm-up teaches about an env's units, so that no setting depends on them."""

from typing import Any

import numpy as np

from erl.episode import Episode, Normaliser
from erl.specs import EnvSpec


class Statistics:
    def __init__(self, spec: EnvSpec) -> None:
        self._agent_of = np.repeat(np.arange(len(spec.agents)), [agent.vector for agent in spec.agents])
        self.count, self.mean, self.squares = (np.zeros(spec.vector) for _ in range(3))
        self.low, self.high = np.full(spec.vector, np.inf), np.full(spec.vector, -np.inf)
        self.rewards = np.zeros(2)
        """How many, and their sum of squares."""

    def add(self, episode: Episode) -> None:
        if not len(episode):
            return
        seen, rows = episode.acting[:, self._agent_of], episode.vector[:-1].astype(np.float64)
        count = seen.sum(axis=0)
        mean = (rows * seen).sum(axis=0) / np.maximum(count, 1)
        gap, part = mean - self.mean, count / np.maximum(self.count + count, 1)
        self.squares = self.squares + (np.square(rows - mean) * seen).sum(axis=0) + gap**2 * self.count * part
        self.mean, self.count = self.mean + gap * part, self.count + count
        self.low = np.minimum(self.low, rows.min(axis=0, where=seen, initial=np.inf))
        self.high = np.maximum(self.high, rows.max(axis=0, where=seen, initial=-np.inf))
        self.add_rewards(episode)

    def add_rewards(self, episode: Episode) -> None:
        self.rewards = self.rewards + np.array([episode.acting.sum(), np.square(episode.reward[episode.acting]).sum()])

    def normaliser(self) -> Normaliser:
        """Standardises each feature. A rare one's spikes stay within 10, and a constant one keeps its own size."""
        spread = np.maximum(np.sqrt(self.squares / np.maximum(self.count, 1)), (self.high - self.low) / 10)
        constant = ~(self.high > self.low)
        spread = np.where(constant, np.maximum(np.abs(self.mean), 1), np.maximum(spread, 1e-37))
        return Normaliser(self.mean.astype(np.float32), (1 / spread).astype(np.float32))

    def reward_scale(self) -> float | None:
        """One over the rewards' root mean square. None while every reward has been zero."""
        return float(np.sqrt(self.rewards[0] / self.rewards[1])) if self.rewards[1] > 0 else None

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
