"""Small envs whose best policy or true values are known."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Match(gymnasium.Env):
    """Act as the observation says, for `length` steps. The best return is 0, and doing nothing gets -length / 3."""

    observation_space = Box(-1, 1, (2,), np.float32)
    action_space = Box(-1, 1, (2,), np.float32)

    def __init__(self, length=10):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def observe(self):
        self.goal = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.goal.copy()

    def step(self, action):
        self.t += 1
        reward = -float(np.square(action - self.goal).mean())
        return self.observe(), reward, self.t >= self.length, False, {}


class Constant(gymnasium.Env):
    """One step that pays 1 and ends by termination or by a time limit, in the state where it began."""

    observation_space = Box(-1, 1, (1,), np.float32)
    action_space = Box(-1, 1, (1,), np.float32)

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, self.terminates, not self.terminates, {}


class Delayed(Constant):
    """Three steps, of which only the last pays 1. The observation is the step."""

    observation_space = Box(0, 3, (1,), np.float32)

    def __init__(self):
        self.t = 0

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return np.full(1, self.t, np.float32), float(self.t == 3), self.t == 3, False, {}


class Counted(Match):
    steps = 0

    def step(self, action):
        Counted.steps += 1
        return super().step(action)


class Silent(Match):
    """Never pays."""

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, 0.0, *rest


class Gamble(gymnasium.Env):
    """One step. Action 0 pays nothing. Action 1 mostly pays 1, and -3 on average."""

    observation_space = Box(-1, 1, (1,), np.float32)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        prize = -200.0 if self.np_random.random() < 0.02 else 1.0
        return np.zeros(1, np.float32), prize * action, True, False, {}
