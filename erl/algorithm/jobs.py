"""Jobs on seeds that the run has not used before."""

from typing import Any

from erl import seeds
from erl.episode import Job, Player
from erl.rollout.config import ExplorationConfig


class FreshJobs:
    def __init__(self, seed: int, exploration: ExplorationConfig) -> None:
        self._seed = seed
        self._exploration = exploration
        self._count = 0

    def seed(self) -> int:
        self._count += 1
        return seeds.episode_seed(self._seed, "episode", self._count)

    def noisy(self, players: tuple[Player | None, ...], steps: int) -> Job:
        """With the exploration noise that is due after `steps` steps. The seed picks its deviation from the range."""
        seed = self.seed()
        low, high = self._exploration.sigma
        is_geometric = self._exploration.spacing == "geometric" and low > 0
        sigma = low * (high / low) ** (seed / 2**31) if is_geometric else low + (high - low) * seed / 2**31
        return Job(players, seed, sigma * self._exploration.scale.at(steps))

    def state_dict(self) -> dict[str, Any]:
        return {"count": self._count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count = state["count"]
