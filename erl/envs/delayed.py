"""A task whose whole reward comes with its last step, which tells a critic next to nothing."""

from typing import Any

import gymnasium


class DelayedReward(gymnasium.Wrapper[Any, Any, Any, Any]):
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._owed = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._owed += float(reward)
        return observation, self._owed if terminated or truncated else 0.0, terminated, truncated, info


def half_cheetah(**options: Any) -> DelayedReward:
    return DelayedReward(gymnasium.make("HalfCheetah-v5", **options))


def hopper(**options: Any) -> DelayedReward:
    return DelayedReward(gymnasium.make("Hopper-v5", **options))
