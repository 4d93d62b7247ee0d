import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


class Shifts(ParallelEnv):
    """Unlike agents with their own rewards: `early` is done after 3 steps, and `late` joins then for 3 more."""

    possible_agents = ["early", "steady", "late"]
    metadata = {}

    def observation_space(self, agent):
        return Box(-1, 1, (1,))

    def action_space(self, agent):
        return Discrete(3) if agent == "steady" else Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.agents = np.random.default_rng(seed), 0, ["early", "steady"]
        return self.observe(self.agents)

    def observe(self, agents):
        self.signs = {agent: self.rng.choice([-1, 1]) for agent in agents}
        infos = {agent: {"action_mask": [1, 0, 1]} if agent == "steady" else {} for agent in agents}
        return {agent: np.array([sign], "f") for agent, sign in self.signs.items()}, infos

    def step(self, actions):
        assert set(actions) == set(self.agents) and actions["steady"] != 1
        rewards = {
            a: float((action - 1 if a == "steady" else action[0]) * self.signs[a]) for a, action in actions.items()
        }
        self.t += 1
        seen = self.agents + ["late"] * (self.t == 3)
        self.agents = [] if self.t == 6 else ["steady", "late"] if self.t >= 3 else self.agents
        observations, infos = self.observe(seen)
        return (
            observations,
            rewards,
            {a: a == "early" and self.t == 3 for a in seen},
            dict.fromkeys(seen, self.t == 6),
            infos,
        )


class Lists:
    """The old style. With `zero_sum` each tries to outdo the other at matching its own signal."""

    observation_space, action_space = [Box(-1, 1, (1,))] * 2, [Box(-1, 1, (1,))] * 2

    def __init__(self, zero_sum=False):
        self.zero_sum = zero_sum

    def reset(self):
        self.t = 0
        return self.observe()

    def observe(self):
        self.signals = np.random.choice([-1.0, 1.0], (2, 1))  # noqa: NPY002
        return list(self.signals)

    def step(self, actions):
        first, second = (np.array(actions) * self.signals)[:, 0]
        self.t += 1
        rewards = [first - second, second - first] if self.zero_sum else [first, second]
        return self.observe(), rewards, [self.t == 5] * 2, {}
