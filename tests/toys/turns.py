"""Turn-based games of a few moves. A subclass says what a move does."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv


class Turns(AECEnv):
    metadata, possible_agents, choices = {}, ["a", "b"], 3

    def observation_space(self, agent):
        return Box(-9, 9, (2,))

    def action_space(self, agent):
        return Discrete(self.choices)

    def observe(self, agent):
        return np.float32([self.moves, self.total])

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.rng, self.moves, self.total = np.random.default_rng(seed), 0, 0
        self.agents, self.agent_selection = list(self.possible_agents), "a"
        self.rewards, self._cumulative_rewards, self.infos = self.each(0), self.each(0), self.each({})
        self.terminations, self.truncations = self.each(False), self.each(False)

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            return self._was_dead_step(action)
        self._cumulative_rewards[mover], self.rewards, self.moves = 0, self.each(0), self.moves + 1
        self.agent_selection = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
        self.move(mover, int(action))
        self._accumulate_rewards()

    def end(self, *returns):
        self.rewards, self.terminations = dict(zip(self.agents, returns, strict=True)), self.each(True)


class Lottery(Turns):
    """Everyone moves once, and then one row of `prizes` is paid, at random."""

    def __init__(self, prizes):
        self.prizes, self.possible_agents = prizes, list("abcd"[: len(prizes[0])])

    def move(self, mover, action):
        if self.moves == len(self.agents):
            self.end(*self.prizes[self.rng.integers(len(self.prizes))])


class Tug(Turns):
    """Both see the same board, which doesn't say whose turn it is. `a` wants the total high, and `b` low."""

    choices = 2

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.agent_selection = "ab"[self.rng.integers(2)]

    def move(self, mover, action):
        self.total += 2 * action - 1
        if self.moves == 4:
            self.end(self.total, -self.total)


class Masked(Turns):
    """The move `moves % 3` is forbidden, and the best. The mask comes as `way` says."""

    def __init__(self, way):
        self.way = way
        if way != "info":
            self.action_masks = self.masks

    def mask(self):
        return np.arange(3) != self.moves % 3

    def masks(self):
        for_each = [self.mask() | (agent != self.agent_selection) for agent in "ab"]
        return {"method": self.mask(), "list": for_each, "dict": dict(zip("ab", for_each, strict=True))}[self.way]

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.show()

    def show(self):
        self.infos = self.each({"action_mask": self.mask()} if self.way == "info" else {})

    def move(self, mover, action):
        assert action != (self.moves - 1) % 3, "a forbidden move"
        self.show()
        if self.moves == 4:
            self.end(action, -action)
