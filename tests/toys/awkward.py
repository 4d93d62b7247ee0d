"""Envs written in a hurry."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from tests.toys.simple import Match


class Spaces(gymnasium.Env):
    """Any spaces. It refuses an action outside its own, logs what it got, then scribbles on it."""

    def __init__(self, observation_space=None, action_space=None, present=lambda x: x, reward=float):
        self.observation_space = observation_space or Box(-1, 1, (2,))
        self.action_space = action_space or Box(-1, 1, (2,))
        self.present, self.reward, self.seen, self.got = present, reward, [], []

    def reset(self, *, seed=None, options=None):
        self.t = 0
        self.observation_space.seed(seed)
        return self.observe(), {}

    def observe(self):
        self.seen.append(self.observation_space.sample())
        return self.present(self.seen[-1])

    def step(self, action):
        assert self.action_space.contains(action), action
        self.got.append(gymnasium.spaces.flatten(self.action_space, action).astype(float))
        if isinstance(action, np.ndarray):
            action[...] = 1
        self.t += 1
        return self.observe(), self.reward(self.t), False, self.t == 5, {}


class Units(Match):
    """Match in other units, with a constant feature."""

    observation_space = Box(-np.inf, np.inf, (3,), np.float64)

    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def observe(self):
        return np.append((super().observe().astype(float) + 5) * self.scale, 7 * self.scale)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * self.scale, *rest


class Old:
    """The API of gym before 0.26."""

    observation_space = action_space = Box(-1, 1, (1,))

    def seed(self, seed):
        self.limited = seed % 2 == 1

    def reset(self):
        self.t = 0
        return [float(self.limited)]

    def step(self, action):
        self.t += 1
        return (
            [float(self.limited)],
            1,
            self.t == 3,
            {"TimeLimit.truncated": True} if self.limited and self.t == 3 else {},
        )


class Clock(gymnasium.Env):
    """Sees its step and a number that names its episode."""

    observation_space, action_space = Box(0, 1e9, (2,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([0, self.np_random.integers(10**6)], np.float32)
        return self.state, {}

    def step(self, action):
        self.state[0] += 1
        done = self.state[0] == 3 + self.state[1] % 5
        return self.state, self.state[0], done and self.state[1] % 2 == 0, done and self.state[1] % 2 == 1, {}


class Poisoned(Match):
    """A fifth of its episodes pay far too well, then go wrong at step 4."""

    def __init__(self, what, value, always=False):
        super().__init__()
        self.what, self.value, self.always = what, value, always

    def reset(self, *, seed=None, options=None):
        self.bad = self.always or seed % 5 == 0
        return super().reset(seed=seed)

    def step(self, action):
        assert np.isfinite(action).all()
        observation, reward, *rest = super().step(action)
        if self.bad and self.t == 4:
            observation[1], reward = (self.value, reward) if self.what == "observation" else (0, self.value)
        return observation, reward + 100 * self.bad, *rest


class Mishap(Match):
    """Each file in $MISHAPS makes one thing go wrong, once, a while into the run."""

    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps % 700 == 0:
            for file in sorted(Path(os.environ.get("MISHAPS", "no mishaps")).glob("*"))[:1]:
                file.unlink()
                getattr(self, file.stem)()
        return super().step(action)

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def hang(self):
        time.sleep(1000)

    def lock_up(self):
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(1000)"])
        Path("locked").touch()
        sum(range(10**15))  # in C, holding the GIL

    def fail(self):
        raise ZeroDivisionError("the user's own mistake")


class GlobalRandom(Match):
    def observe(self):
        print("noise on standard output")
        self.goal = np.random.uniform(-1, 1, 2)  # noqa: NPY002
        return self.goal
