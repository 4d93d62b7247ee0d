"""Exploration noise, drawn a block of steps at a time: for one episode, or for many slots."""

from collections.abc import Sequence

import numpy as np

from erl.collect.config import ExplorationConfig
from erl.envs.arrays import Array, Arrays
from erl.kernels.acting import correlate
from erl.nets.blueprint import Blueprint
from erl.play import Job, Sampling

BLOCK = 128
_SLOT_BLOCK = 16
_TEMPERATURE = 2.5
"""Gumbel noise on logits, for each unit of deviation on continuous actions."""
_DROWNING = 1e12
"""A temperature at which no logit counts."""


def _random_columns(blueprint: Blueprint, job: Job) -> list[slice]:
    sides = zip(blueprint.sides.values(), job.players, strict=True)
    return [blueprint.spec.action_columns[i] for members, player in sides if player is None for i in members]


def _usual_scales(blueprint: Blueprint, config: ExplorationConfig) -> np.ndarray:
    """[action]: what each column's standard noise is multiplied by, for each unit of a job's noise."""
    scales = np.ones(blueprint.spec.action, np.float32)
    for agent, columns in zip(blueprint.spec.agents, blueprint.spec.action_columns, strict=True):
        if 0 < config.dimensions < agent.continuous:
            scales[columns] = (config.dimensions / agent.continuous) ** 0.5
    for branch in blueprint.spec.branch_columns:
        scales[branch] = _TEMPERATURE
    return scales


def _scales(blueprint: Blueprint, usual: np.ndarray, job: Job) -> np.ndarray:
    """[action], for that job. Random players, and those that sample their policy, get standard noise."""
    scales = job.sampling.scale.copy() if job.sampling else np.float32(job.noise) * usual
    for members, player in zip(blueprint.sides.values(), job.players, strict=True):
        for i in members if player is None or player.deviations else ():
            scales[blueprint.spec.action_columns[i]] = 1
    return scales


def _samples_policy(job: Job) -> bool:
    return any(player and player.deviations for player in job.players)


def _process(config: ExplorationConfig, job: Job) -> tuple[float, float]:
    """The weights of the last step's noise, and of a fresh draw."""
    if _samples_policy(job):
        return 0.0, 1.0
    if config.process == "ou":
        return 1 - config.theta, 1.0
    correlation = config.correlation if job.correlation is None else job.correlation
    return correlation, (1 - correlation**2) ** 0.5


def _held(noise: np.ndarray, probability: float | None, rng: np.random.Generator) -> np.ndarray:
    """[steps, ..., options]: with that probability, a step keeps the one before's (Dabney et al., 2021)."""
    if not probability:
        return noise
    is_fresh = rng.random((*noise.shape[:-1], 1)) >= probability
    steps = np.arange(len(noise)).reshape(-1, *[1] * (noise.ndim - 1))
    return np.take_along_axis(noise, np.maximum.accumulate(steps * is_fresh), axis=0)


class Noise:
    def __init__(self, blueprint: Blueprint, config: ExplorationConfig, job: Job) -> None:
        self._spec = blueprint.spec
        self._scale = _scales(blueprint, _usual_scales(blueprint, config), job)
        self._random = _random_columns(blueprint, job)
        self._sampling, self._holding = job.sampling, job.correlation
        self._rng = np.random.default_rng([job.seed, 1]) if job.sampling or self._scale.any() else None
        self._state = np.zeros(self._spec.action, np.float32)
        self._keep, self._fresh = _process(config, job)
        if config.process == "gaussian" and self._rng is not None:
            self._state = self._rng.standard_normal(self._spec.action, np.float32)

    def block(self) -> np.ndarray:
        """[BLOCK, action]. A random player's outputs are zero, so its noise is its whole action."""
        rng, shape = self._rng, (BLOCK, self._spec.action)
        if rng is None:
            return np.zeros(shape, np.float32)
        if self._sampling is not None:
            return self._sampled(self._sampling, rng)
        noise = rng.standard_normal(shape, np.float32)
        correlate(noise, self._state, self._keep, self._fresh)
        noise *= self._scale
        for columns in self._random:
            noise[:, columns] = rng.uniform(-1, 1, noise[:, columns].shape)
        for branch in self._spec.branch_columns:
            noise[:, branch] = self._scale[branch] * _held(rng.gumbel(size=noise[:, branch].shape), self._holding, rng)
        return noise

    def _sampled(self, sampling: Sampling, rng: np.random.Generator) -> np.ndarray:
        """The largest of logits with Gumbel noise is a draw from their softmax."""
        noise = rng.standard_normal((BLOCK, self._spec.action), np.float32) * self._scale
        for columns in self._random:
            noise[:, columns] = rng.uniform(-1, 1, noise[:, columns].shape)
        for branch in self._spec.branch_columns:
            temperature = np.where(rng.random((BLOCK, 1)) < sampling.epsilon, _DROWNING, self._scale[branch])
            noise[:, branch] = temperature * rng.gumbel(size=noise[:, branch].shape)
        return noise


class SlotNoise:
    """The same distributions. Each slot has its own draws, which its team's row of a table scales."""

    def __init__(self, blueprint: Blueprint, config: ExplorationConfig, arrays: Arrays) -> None:
        self._blueprint, self._config, self._arrays = blueprint, config, arrays
        self._is_choice = np.zeros(blueprint.spec.action, bool)
        for branch in blueprint.spec.branch_columns:
            self._is_choice[branch] = True
        self._state = np.zeros(0, np.float32)
        self._loads = 0

    def load(self, teams: Sequence[Job], slots: int) -> None:
        """A run's jobs either all sample in their learner's way or none does, apart from those with no noise."""
        usual = _usual_scales(self._blueprint, self._config)
        scale = np.array([_scales(self._blueprint, usual, job) for job in teams])
        is_random = np.zeros(scale.shape, bool)
        for own, job in zip(is_random, teams, strict=True):
            for columns in _random_columns(self._blueprint, job):
                own[columns] = True
        epsilon = np.array([[job.sampling.epsilon if job.sampling else 0.0] for job in teams]) * self._is_choice
        put = self._arrays.put
        self._scale = put(scale, "float32") if scale.any() or epsilon.any() else None
        self._epsilon = put(epsilon, "float32") if epsilon.any() else None
        self._is_uniform = put(is_random & ~self._is_choice, "bool") if is_random.any() else None
        self._is_correlated = not any(job.sampling for job in teams)
        self._silence = put(np.zeros((slots, len(usual))), "float32")
        self._process = _process(self._config, teams[-1])
        self._holding = teams[-1].correlation
        self._loads += 1
        self._rng = np.random.default_rng([teams[-1].seed, self._loads])
        self._used = _SLOT_BLOCK

    def draw(self, team: Array) -> Array:
        """[S, action], for one tick."""
        if self._scale is None:
            return self._silence
        if self._used == _SLOT_BLOCK:
            self._draw_block()
        xp, t = self._arrays.xp, self._used
        self._used += 1
        scale = self._scale[team]
        if self._epsilon is not None:
            scale = xp.where(self._uniform[t] < self._epsilon[team], _DROWNING, scale)
        noise = scale * self._standard[t]
        return noise if self._is_uniform is None else xp.where(self._is_uniform[team], 2 * self._uniform[t] - 1, noise)

    def _draw_block(self) -> None:
        rng, shape = self._rng, (_SLOT_BLOCK, *self._silence.shape)
        standard = rng.standard_normal(shape, np.float32) if not self._is_choice.all() else np.empty(shape, np.float32)
        if self._is_correlated and not self._is_choice.all():
            if len(self._state) != standard[0].size:
                self._state = rng.standard_normal(standard[0].size, np.float32)
            correlate(standard.reshape(_SLOT_BLOCK, -1), self._state, *self._process)
        exponential = rng.standard_exponential((*shape[:2], self._is_choice.sum()), np.float32)
        standard[..., self._is_choice] = _held(-np.log(exponential.clip(min=1e-30)), self._holding, rng)  # Gumbel's
        self._standard = self._arrays.put(standard, "float32", wait=False)
        if self._epsilon is not None or self._is_uniform is not None:
            uniform = rng.random(shape, np.float32)
            for branch in self._blueprint.spec.branch_columns:
                uniform[..., branch] = uniform[..., branch.start, None]
            self._uniform = self._arrays.put(uniform, "float32", wait=False)
        self._used = 0
