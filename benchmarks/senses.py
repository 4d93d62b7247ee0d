"""Small tasks that need a camera, a memory or both. Some need `minigrid`, `minatar` or `popgym`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

Env = gymnasium.Env[Any, Any]


class Chase(gymnasium.Env[Any, Any]):
    """Steer a green square onto a red one, seen only by a noisy camera. Each of 30 steps costs their distance."""

    action_space = Box(-1, 1, (2,), np.float32)
    max_episode_steps = 30

    def __init__(self, height: int = 36, width: int = 48, shown: int = 30) -> None:
        """The red square can be seen for the first `shown` steps."""
        self.size, self.side, self.shown = np.array([height, width]), max(2, height // 9), shown
        self.observation_space = Box(0, 255, (height, width, 3), np.uint8)

    def look(self) -> np.ndarray:
        image = self.np_random.integers(0, 40, (*self.size, 3), dtype=np.uint8)
        for channel, place in enumerate((self.target, self.position)):
            y, x = (place * (self.size - self.side)).round().astype(int)
            if channel or self.steps < self.shown:
                image[y : y + self.side, x : x + self.side, channel] = 255
        return image

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.position, self.target, self.steps = self.np_random.random(2), self.np_random.random(2), 0
        return self.look(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.position = (self.position + 0.08 * np.clip(action, -1, 1)).clip(0, 1)
        self.steps += 1
        return self.look(), -float(np.linalg.norm(self.position - self.target)), False, self.steps == 30, {}


def large_chase() -> Env:
    return Chase(84, 84)


def glimpsed_chase() -> Env:
    return Chase(shown=3)


def blind_pendulum() -> Env:
    """Pendulum without its velocity."""
    space = Box(-1, 1, (2,), np.float32)
    return gymnasium.wrappers.TransformObservation(gymnasium.make("Pendulum-v1"), lambda seen: seen[:2], space)


def door_key() -> Env:
    import minigrid

    return minigrid.wrappers.ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))


def breakout() -> Env:
    return _minatar("breakout")


def space_invaders() -> Env:
    return _minatar("space_invaders")


def noisy_cart_pole() -> Env:
    return gymnasium.make("popgym:popgym-NoisyPositionOnlyCartPoleEasy-v0")


def repeat_previous() -> Env:
    return gymnasium.make("popgym:popgym-RepeatPreviousEasy-v0")


def _minatar(game: str) -> Env:
    from minatar.gym import BaseEnv

    return gymnasium.wrappers.TimeLimit(BaseEnv(game, use_minimal_action_set=True), 5000)
