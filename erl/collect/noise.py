"""Exploration noise, drawn a block of steps at a time."""

from collections.abc import Sequence

import numpy as np

from erl.collect.config import ExplorationConfig
from erl.envs.arrays import HOST, Array, Arrays
from erl.kernels.acting import correlate
from erl.nets.blueprint import Blueprint
from erl.play import Job

BLOCK = 128
"""Steps, in one slot."""
_SHORTEST_BLOCK = 16
_TEMPERATURE = 2.5
"""Gumbel noise on logits, for each unit of deviation on continuous actions."""
_UNIFORM_TEMPERATURE = 1e12
"""One at which no logit counts."""


class NoiseTables:
    """What a team's noise depends on beside its job. Each is [action]."""

    def __init__(self, blueprint: Blueprint, config: ExplorationConfig) -> None:
        spec = blueprint.spec
        self.config, self.branches = config, spec.branch_columns
        self.is_choice = np.zeros(spec.action, bool)
        self.usual_scale = np.ones(spec.action, np.float32)
        """What each column's standard noise is multiplied by, for each unit of a job's noise."""
        for agent, columns in zip(spec.agents, spec.action_columns, strict=True):
            if 0 < config.dimensions < agent.continuous:
                self.usual_scale[columns] = (config.dimensions / agent.continuous) ** 0.5
        for branch in spec.branch_columns:
            self.is_choice[branch], self.usual_scale[branch] = True, _TEMPERATURE
        self.choices = int(self.is_choice.sum())
        side_of = {agent: side for side, agents in enumerate(blueprint.sides.values()) for agent in agents}
        self.side = np.repeat([side_of[i] for i in range(len(spec.agents))], [agent.action for agent in spec.agents])

    def scale(self, job: Job) -> np.ndarray:
        """Random players, and those that sample their policy, get standard noise."""
        scale = job.sampling.scale if job.sampling else np.float32(job.noise) * self.usual_scale
        is_standard = [player is None or player.deviations is not None for player in job.players]
        return np.where(np.take(is_standard, self.side), np.float32(1), scale) if any(is_standard) else scale

    def is_uniform(self, job: Job) -> np.ndarray:
        """A random player's outputs are zero, so its noise is its whole action."""
        return np.take([player is None for player in job.players], self.side) & ~self.is_choice

    def process(self, job: Job) -> tuple[float, float]:
        """The weights of the last step's noise, and of a fresh draw."""
        if any(player and player.deviations for player in job.players):
            return 0.0, 1.0
        if self.config.process == "ou":
            return 1 - self.config.theta, 1.0
        correlation = self.config.correlation if job.correlation is None else job.correlation
        return correlation, (1 - correlation**2) ** 0.5


class Noise:
    """Each slot has its own draws, which its team's job scales. The last job gives the seed and the process."""

    def __init__(self, tables: NoiseTables, teams: Sequence[Job], slots: int = 1, arrays: Arrays = HOST) -> None:
        self._tables, self._arrays, self._job = tables, arrays, teams[-1]
        self._shape = max(_SHORTEST_BLOCK, BLOCK // slots), slots, len(tables.is_choice)
        scale = np.array([tables.scale(job) for job in teams])
        epsilon = [job.sampling.epsilon if job.sampling else 0.0 for job in teams]
        has_random = any(None in job.players for job in teams) and tables.choices < self._shape[2]
        self._is_silent = not (any(epsilon) or np.count_nonzero(scale))
        self._scale = arrays.put(scale, "float32")
        self._epsilon = arrays.put(np.outer(epsilon, tables.is_choice), "float32") if any(epsilon) else None
        self._is_uniform = arrays.put([tables.is_uniform(job) for job in teams], "bool") if has_random else None
        self._is_correlated = not any(job.sampling for job in teams)
        self._rng: np.random.Generator | None = None
        self._drawn = 0
        self._used = self._shape[0]

    def block(self) -> np.ndarray:
        """[BLOCK, action]: the next steps of a single slot."""
        self._draw_block()
        return self._scaled(slice(None), slice(None))[:, 0]

    def draw(self, team: Array) -> Array:
        """[S, action], for one tick. `team` [S] is each slot's place among the teams."""
        has_one_team = len(self._scale) == 1
        if self._used == self._shape[0]:
            self._draw_block()
            self._block, self._used = self._scaled(slice(None), slice(None)) if has_one_team else None, 0
        self._used += 1
        return self._scaled(self._used - 1, team) if self._block is None else self._block[self._used - 1]

    def _scaled(self, steps: int | slice, team: Array) -> Array:
        standard, xp = self._standard[steps], self._arrays.xp
        if self._is_silent or self._job.script is not None:
            return standard
        scale = self._scale[team]
        if self._epsilon is not None:
            scale = xp.where((self._uniform[steps] + 1) / 2 < self._epsilon[team], _UNIFORM_TEMPERATURE, scale)
        noise = scale * standard
        return noise if self._is_uniform is None else xp.where(self._is_uniform[team], self._uniform[steps], noise)

    def _draw_block(self) -> None:
        script, (steps, *_) = self._job.script, self._shape
        if script is not None or self._is_silent:
            standard = np.zeros(self._shape, np.float32)
            if script is not None:
                part = script[self._drawn : self._drawn + steps]
                standard[: len(part), 0] = part
        else:
            standard = self._draw_standard()
        self._standard = self._arrays.put(standard, "float32", wait=False)
        self._drawn += steps

    def _draw_standard(self) -> np.ndarray:
        """Normal for continuous values. For logits Gumbel's, with which the largest is a draw from their softmax."""
        tables, shape = self._tables, self._shape
        has_values = tables.choices < shape[2]
        if self._rng is None:
            self._rng = np.random.default_rng([self._job.seed, 1])
            starts_anywhere = has_values and tables.config.process == "gaussian"
            size = shape[1] * shape[2]
            self._state = self._rng.standard_normal(size, np.float32) if starts_anywhere else np.zeros(size, np.float32)
        rng = self._rng
        standard = rng.standard_normal(shape, np.float32) if has_values else np.empty(shape, np.float32)
        if has_values and self._is_correlated:
            correlate(standard.reshape(shape[0], -1), self._state, *tables.process(self._job))
        if tables.choices:
            exponential = rng.standard_exponential((*shape[:2], tables.choices), np.float32)
            standard[..., tables.is_choice] = _held(-np.log(np.maximum(exponential, 1e-30)), self._job.correlation, rng)
        if self._epsilon is not None or self._is_uniform is not None:
            uniform = rng.uniform(-1, 1, shape)
            for branch in tables.branches:
                uniform[..., branch] = uniform[..., branch.start, None]
            self._uniform = self._arrays.put(uniform, "float32", wait=False)
        return standard


def _held(noise: np.ndarray, probability: float | None, rng: np.random.Generator) -> np.ndarray:
    """[steps, S, options]: with that probability, a step keeps the one before's (Dabney et al., 2021)."""
    if not probability:
        return noise
    is_fresh = rng.random((*noise.shape[:-1], 1)) >= probability
    steps = np.arange(len(noise))[:, None, None]
    return np.take_along_axis(noise, np.maximum.accumulate(steps * is_fresh), axis=0)
