"""An episode's exploration noise, drawn a block of steps at a time."""

import numpy as np

from erl.episode import Job, Sampling
from erl.kernels.acting import correlate
from erl.nets.blueprint import Blueprint
from erl.rollout.config import ExplorationConfig

BLOCK = 128
_TEMPERATURE = 2.5
"""Gumbel noise on logits, for each unit of deviation on continuous actions."""
_DROWNING = 1e12
"""A temperature at which no logit counts."""


class Noise:
    def __init__(self, blueprint: Blueprint, config: ExplorationConfig, job: Job) -> None:
        self._spec, self._level = blueprint.spec, job.noise
        sides = zip(blueprint.sides.values(), job.players, strict=True)
        self._random = [self._spec.action_columns[i] for members, player in sides if player is None for i in members]
        self._sampling = job.sampling
        self._rng = np.random.default_rng([job.seed, 1]) if job.noise or job.sampling or self._random else None
        self._state, self._share = np.zeros(self._spec.action, np.float32), np.ones(self._spec.action, np.float32)
        for agent, columns in zip(self._spec.agents, self._spec.action_columns, strict=True):
            if 0 < config.dimensions < agent.continuous:
                self._share[columns] = (config.dimensions / agent.continuous) ** 0.5
        self._keep, self._fresh = 1 - config.theta, 1.0
        if config.process == "gaussian" and self._rng is not None:
            self._keep, self._fresh = config.correlation, (1 - config.correlation**2) ** 0.5
            self._state = self._rng.standard_normal(self._spec.action, np.float32)

    def block(self) -> np.ndarray:
        """[BLOCK, action]. A random player's outputs are zero, so its noise is its whole action."""
        rng, shape = self._rng, (BLOCK, self._spec.action)
        if rng is None:
            return np.zeros(shape, np.float32)
        if self._sampling is not None:
            return self._sampled(self._sampling, rng)
        noise, temperature = rng.standard_normal(shape, np.float32), np.full(shape[1], _TEMPERATURE * self._level)
        correlate(noise, self._state, self._keep, self._fresh)
        noise *= self._level * self._share
        for columns in self._random:
            noise[:, columns], temperature[columns] = rng.uniform(-1, 1, noise[:, columns].shape), 1
        for branch in self._spec.branch_columns:
            noise[:, branch] = temperature[branch] * rng.gumbel(size=noise[:, branch].shape)
        return noise

    def _sampled(self, sampling: Sampling, rng: np.random.Generator) -> np.ndarray:
        """The largest of logits with Gumbel noise is a draw from their softmax."""
        noise = rng.standard_normal((BLOCK, self._spec.action), np.float32) * sampling.scale
        for branch in self._spec.branch_columns:
            temperature = np.where(rng.random((BLOCK, 1)) < sampling.epsilon, _DROWNING, sampling.scale[branch])
            noise[:, branch] = temperature * rng.gumbel(size=noise[:, branch].shape)
        return noise
