"""A small deceptive maze, registered as `erl/Maze-v0`."""

from typing import Any

import gymnasium
import numpy as np

START, GOAL, GOAL_RADIUS, SPEED = (0.0, 0.1), (0.0, 0.52), 0.1, 0.08
WALLS = ((-0.5, 0.3, 0.5, 0.4), (-0.5, -0.5, -0.4, 0.4), (0.4, -0.5, 0.5, 0.4))
"""Left, bottom, right and top of each: a cup that opens away from the goal. They are thicker than a step."""


class Maze(gymnasium.Env[np.ndarray, np.ndarray]):
    """A point in the square [-1, 1]^2 sees its position and sets its velocity.

    Each step pays the distance gained towards the goal, and reaching it pays 10 more. Heading straight there
    ends in the bottom of a cup; the way out starts by moving away.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
        self.render_mode, self._position = render_mode, START

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._position = START
        return np.array(START, np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        (x, y), before = self._position, self._distance()
        dx, dy = (SPEED * min(max(float(value), -1.0), 1.0) for value in action)
        x += dx * _is_free(x + dx, y)  # an axis at a time, so that the point slides along a wall
        y += dy * _is_free(x, y + dy)
        self._position = x, y
        reached = self._distance() < GOAL_RADIUS
        reward = before - self._distance() + 10 * reached
        return np.array(self._position, np.float32), reward, reached, False, {"is_success": reached}

    def render(self) -> Any:
        y, x = np.mgrid[1:-1:200j, -1:1:200j]
        frame = np.full((200, 200, 3), 255, np.uint8)
        for left, bottom, right, top in WALLS:
            frame[(left < x) & (x < right) & (bottom < y) & (y < top)] = 60
        frame[np.hypot(x - GOAL[0], y - GOAL[1]) < GOAL_RADIUS] = 90, 190, 110
        frame[np.hypot(x - self._position[0], y - self._position[1]) < 0.04] = 220, 80, 50
        return frame

    def _distance(self) -> float:
        return float(((self._position[0] - GOAL[0]) ** 2 + (self._position[1] - GOAL[1]) ** 2) ** 0.5)


def _is_free(x: float, y: float) -> bool:
    return max(abs(x), abs(y)) <= 1 and not any(a < x < c and b < y < d for a, b, c, d in WALLS)
