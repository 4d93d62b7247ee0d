"""The tasks that are registered as `erl/NAME-v0`. Most are small, with a known optimum."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Outcome = tuple[Any, float, bool, bool, dict[str, Any]]

START, GOAL, GOAL_RADIUS, SPEED = (0.0, 0.1), (0.0, 0.52), 0.1, 0.08
WALLS = ((-0.5, 0.3, 0.5, 0.4), (-0.5, -0.5, -0.4, 0.4), (0.4, -0.5, 0.5, 0.4))
"""Left, bottom, right and top of each: a cup that opens away from the goal. They are thicker than a step."""


class ShortTask(gymnasium.Env[Any, Any]):
    """Ends after `length` steps."""

    length = 10

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), self.info()

    def step(self, action: Any) -> Outcome:
        reward = float(self.reward(action))
        self.t += 1
        return self.observe(), reward, self.t == self.length, False, self.info()

    def observe(self) -> Any:
        raise NotImplementedError

    def reward(self, action: Any) -> Any:
        raise NotImplementedError

    def info(self) -> dict[str, Any]:
        return {}


class Masked(ShortTask):
    """Five options are ranked afresh each step, and the best is always forbidden. Taking it raises.

    The best allowed one pays 1, so the optimum is 10.
    """

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Box(0, 4, (5,)), spaces.Discrete(5, start=1)

    def observe(self) -> Any:
        self.worth = self.np_random.permutation(5)
        self.allowed = (self.worth < 4) & (self.worth != self.np_random.integers(4))
        return self.worth.astype(np.float32)

    def info(self) -> dict[str, Any]:
        return {"action_mask": self.allowed.astype(np.int8)}

    def reward(self, action: Any) -> Any:
        if not self.allowed[action - 1]:
            raise ValueError(f"action {action} is forbidden")
        return self.worth[action - 1] == self.worth[self.allowed].max()


class Mixed(ShortTask):
    """Pick the lit one of three levers, and push it as hard as a dial shows. The optimum is 10."""

    def __init__(self) -> None:
        self.observation_space = spaces.Dict(lit=spaces.Discrete(3), dial=spaces.Box(0, 2, (1,)))
        self.action_space = spaces.Dict(lever=spaces.Discrete(3), force=spaces.Box(0, 2, (1,)))

    def observe(self) -> Any:
        self.lit, self.dial = self.np_random.integers(3), self.np_random.uniform(0.2, 1.8, 1).astype(np.float32)
        return {"lit": self.lit, "dial": self.dial.copy()}

    def reward(self, action: Any) -> Any:
        return (action["lever"] == self.lit) * max(0, 1 - (action["force"][0] - self.dial[0]) ** 2)


class Catch(ShortTask):
    """Move a paddle under a falling ball, seen only as 16x16 RGB pixels. A catch pays 1, and is always possible."""

    length = 7

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Box(0, 255, (16, 16, 3), np.uint8), spaces.Discrete(3)

    def observe(self) -> Any:
        if self.t == 0:
            self.ball, self.paddle = (int(x) for x in self.np_random.integers(8, size=2))
        board = np.zeros((8, 8, 3), np.uint8)
        board[self.t, self.ball, 0] = board[7, self.paddle, 2] = 255
        return board.repeat(2, axis=0).repeat(2, axis=1)

    def reward(self, action: Any) -> Any:
        self.paddle = min(max(self.paddle + int(action) - 1, 0), 7)
        return self.t == self.length - 1 and self.paddle == self.ball


class Cue(ShortTask):
    """A cue shows at the first step, and must be named at the fifth. The optimum is 1, and chance is 0."""

    length = 5

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def observe(self) -> Any:
        if self.t == 0:
            self.cue = int(self.np_random.integers(2))
        return np.array([(2 * self.cue - 1) * (self.t == 0), self.t == self.length - 1], np.float32)

    def reward(self, action: Any) -> Any:
        return (self.t == self.length - 1) * (1 if action == self.cue else -1)


class Regimes(ShortTask):
    """Copy a signal in one regime and oppose it in the other; the regime is drawn every 8 steps. The optimum is 32."""

    length = 32

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,))

    def observe(self) -> Any:
        if self.t % 8 == 0:
            self.regime = 2 * int(self.np_random.integers(2)) - 1
        self.signal = self.np_random.uniform(-0.8, 0.8)
        return np.array([self.regime, self.signal], np.float32)

    def reward(self, action: Any) -> Any:
        return 1 - abs(action[0] - self.regime * self.signal)


class Rare(ShortTask):
    """Copy a signal, for 0.01 a step. One step in 200 is an alarm, on which opposing it pays 2. The optimum is 2."""

    length = 100

    def __init__(self) -> None:
        self.observation_space, self.action_space = spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,))

    def observe(self) -> Any:
        self.alarm, self.signal = self.np_random.random() < 1 / 200, self.np_random.choice([-1, 1])
        return np.array([self.alarm, self.signal], np.float32)

    def reward(self, action: Any) -> Any:
        return (-2 if self.alarm else 0.01) * action[0] * self.signal


class Maze(gymnasium.Env[np.ndarray, np.ndarray]):
    """A deceptive maze. A point in the square [-1, 1]^2 sees its position and sets its velocity.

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


class DelayedReward(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The whole reward comes with the last step, which tells a critic next to nothing."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.metadata = env.metadata | {"delayed_reward": True}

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
