import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv


class Nim(AECEnv):
    """Take one or two stones in turn. Whoever takes the last wins, and gets there by leaving a multiple of three."""

    possible_agents = ["x", "o"]
    metadata = {}
    most = 8

    def observation_space(self, agent):
        return Discrete(9)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.stones = int(np.random.default_rng(seed).integers(4, self.most + 1))
        self.agents, self.agent_selection = ["x", "o"], "x"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {"stones": self.stones} for agent in self.agents}

    def observe(self, agent):
        return self.stones

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.stones = max(0, self.stones - 1 - action)
        if not self.stones:
            self.rewards = {agent: 1 if agent == mover else -1 for agent in self.agents}
            self.terminations = dict.fromkeys(self.agents, True)
        self.agent_selection = "o" if mover == "x" else "x"


def perfect_nim(stones):
    return int(stones % 3 == 2)


def take_one(stones):
    return 0


class Levels(gymnasium.Env):
    """It shows the level that its episode began with, and pays minus that at each step."""

    observation_space, action_space = Box(0, 9, (1,)), Box(-1, 1, (1,))

    def __init__(self, level=0):
        self.level = level

    def reset(self, seed=None, options=None):
        self.t, self.playing = 0, self.level
        return np.array([self.playing], "f"), {"at_reset": 1}

    def step(self, action):
        self.t += 1
        info = {"level": self.playing, "t": self.t, "name": "text", '=odd,"name': True, "parts": {"half": 0.5}}
        return np.array([self.playing], "f"), -self.playing - abs(action[0]) / 100, False, self.t == 5, info


class Chatty(Levels):
    def step(self, action):
        *result, _ = super().step(action)
        return *result, {f"number {k}": k for k in range(100)}
