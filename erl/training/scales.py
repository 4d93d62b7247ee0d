"""The scales of observations and rewards, which follow the data so that no setting depends on an env's units."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from erl.envs.arrays import HOST
from erl.nets.blueprint import Blueprint
from erl.play import Normaliser, Segment
from erl.replay.magnitudes import Magnitudes
from erl.specs import spans
from erl.state import Saved, Stateful

_FIRST_ROWS = 100
"""How many observations it takes to fix the centre that all are measured from."""
_MOST_ROWS = 2048
_FRAMES = 4
"""Of each round, for the statistics of pixels."""


def _sample_of(segment: Segment) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The vectors, rewards and acting flags of at most `_MOST_ROWS` of its steps, on the host."""
    steps: Any = slice(len(segment))
    if len(segment) > _MOST_ROWS:
        steps = np.linspace(0, len(segment) - 1, _MOST_ROWS).astype(int)
    return HOST.get(segment.vector[steps]), segment.reward[steps], segment.acting[steps]


def _ramp(value: np.ndarray, start: float, end: float) -> np.ndarray:
    """From 0 to 1. A threshold would make a scale jump under the networks whenever the data drifted across it."""
    return ((value - start) / (end - start)).clip(0, 1)


class _Features(Stateful):
    """One actor's observations, measured from the median of the first, so that an offset can't hide a wild one."""

    first: Saved[np.ndarray]
    centre: Saved[np.ndarray]
    zeros: Saved[np.ndarray]
    magnitudes: Saved[Magnitudes]

    def __init__(self, width: int) -> None:
        self.first = np.zeros((0, width))
        self.centre = np.zeros(width)
        self.zeros = np.zeros(width)
        self.magnitudes = Magnitudes(width, has_codes=True)

    def add(self, rows: np.ndarray) -> None:
        self.zeros += (rows == 0).sum(axis=0)
        if len(self.first) < _FIRST_ROWS:  # measure those so far again, from a better centre
            rows = np.concatenate([self.first, rows])
            self.first = rows[:_FIRST_ROWS].copy()
            self.centre = np.median(self.first, axis=0)
            self.magnitudes = Magnitudes(len(self.centre), has_codes=True)
        self.magnitudes.add(rows - self.centre)

    def shift_and_scale(self) -> np.ndarray:
        """[2, width]."""
        offset, deviation, low, high = self.magnitudes.summary()
        mean = self.centre + offset
        spread = np.maximum(deviation, (high - low) / 10).clip(min=1e-37)
        spread = np.where(high > low, spread, np.abs(mean).clip(min=1))
        off_centre = _ramp(np.abs(mean) / deviation.clip(min=1e-37), 0.5, 1)
        sparse = _ramp(self.zeros / self.magnitudes.count.sum(axis=1).clip(min=1), 0.4, 0.6)
        sharing = max(1, sparse.sum()) ** (sparse / 2)
        return np.stack([mean * off_centre, 1 / (spread * sharing)])


class _Pixels(Stateful):
    """One camera's pixels, in [0, 1], by channel."""

    count: Saved[int] = 0
    sums: Saved[np.ndarray]
    """[2, channels]: of each frame's mean, and mean square."""
    span: Saved[float] = 0.0
    """The most by which two values of a frame have differed."""

    def __init__(self, channels: int) -> None:
        self.sums = np.zeros((2, channels))

    def add(self, frames: np.ndarray) -> None:
        """frames: [T, pixels], from 0 to 255."""
        values = frames.reshape(len(frames), self.sums.shape[1], -1).astype(np.float32) / 255
        self.count += len(frames)
        self.sums += values.mean(axis=2).sum(axis=0), np.square(values).mean(axis=2).sum(axis=0)
        self.span = max(self.span, float(np.ptp(values, axis=(1, 2)).max()))

    def shift_and_scale(self) -> np.ndarray:
        """[2, channels]. Each is standardised, but a rare mark in an empty channel stays within 8."""
        mean, square = self.sums / max(self.count, 1)
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        return np.stack([mean, 1 / np.maximum(deviation, self.span / 8 or 1)])


class Scales(Stateful):
    """Agents that share an actor share their statistics, so that its inputs mean one thing."""

    fixed_normaliser: Saved[Normaliser | None]
    reward_centre: Saved[float]
    _fixed_reward_scale: Saved[float | None]
    _is_frozen: Saved[bool]
    _features: Saved[list[_Features]]
    _cameras: Saved[list[_Pixels]]
    _rewards: Saved[Magnitudes]

    def __init__(self, blueprint: Blueprint) -> None:
        self.fixed_normaliser = None
        """Takes the place of the running one."""
        self._fixed_reward_scale = None
        self._is_frozen = False
        self.reward_centre = 0.0
        """The warm-up's mean reward, once it has ended."""
        self._blueprint = blueprint
        self._features = [_Features(agent.vector) for agent in blueprint.actors]
        self._features += [_Features(width) for width in [blueprint.spec.critic_vector] if width]
        images = [image for agent in blueprint.actors for image in agent.images]
        self._cameras = [_Pixels(channels) for channels, _, _ in images if blueprint.config.has_shallow_camera]
        self._rewards = Magnitudes(1)

    def add(self, segments: Sequence[Segment]) -> None:
        if self._fixed_reward_scale or not any(map(len, segments)):
            return
        vector, reward, acting = map(np.concatenate, zip(*map(_sample_of, filter(len, segments)), strict=True))
        vector = vector.astype(np.float64)
        for agent, columns in enumerate(self._blueprint.spec.vector_columns):
            if acting[:, agent].any():
                self._features[self._blueprint.actor_of[agent]].add(vector[acting[:, agent], columns])
        for for_critics in self._features[len(self._blueprint.actors) :] if acting.any() else ():
            for_critics.add(vector[acting.any(axis=1), self._blueprint.spec.critic_columns])

        if self._cameras:
            self._add_pixels(max(segments, key=len))
        self._rewards.add(reward[acting][:, None])
        if self._is_frozen:
            self.freeze()

    def _add_pixels(self, segment: Segment) -> None:
        blueprint, steps = self._blueprint, np.linspace(0, len(segment) - 1, _FRAMES).astype(int)
        pixels, cameras_of = HOST.get(segment.pixels[steps]), spans(len(agent.images) for agent in blueprint.actors)
        for i, (agent, columns) in enumerate(zip(blueprint.spec.agents, blueprint.spec.pixel_columns, strict=True)):
            seen = pixels[segment.acting[steps, i]]
            images = spans(map(math.prod, agent.images), columns.start)
            for camera, own in zip(self._cameras[cameras_of[blueprint.actor_of[i]]], images, strict=True):
                if len(seen):
                    camera.add(seen[:, own])

    def pixel_scales(self) -> list[np.ndarray]:
        """As `TeamNetwork.scale_pixels` takes them."""
        return [camera.shift_and_scale() for camera in self._cameras]

    def freeze(self) -> None:
        """Keep the observations' scales as they are, and the rewards' as soon as there has been any reward."""
        self._is_frozen = True
        self.fixed_normaliser = self.normaliser()
        self._fixed_reward_scale = self._fixed_reward_scale or self._running_reward_scale()

    def normaliser(self) -> Normaliser:
        """Standardises each feature. A rare one's spikes stay within 10, and a constant one keeps its own size.

        One that lies around zero is not shifted, which would cost a symmetric actor its symmetry.
        Features that are mostly zero, such as contact forces, share one feature's variance: many would drown the rest.
        """
        if self.fixed_normaliser is not None:
            return self.fixed_normaliser
        of_actor = [features.shift_and_scale() for features in self._features]
        of_agent = [of_actor[actor] for actor in self._blueprint.actor_of]
        return Normaliser(
            *np.concatenate([*of_agent, *of_actor[len(self._blueprint.actors) :]], axis=1).astype(np.float32)
        )

    def fix_reward_centre(self) -> None:
        self.reward_centre = float(np.float32(self._rewards.summary().mean[0]))

    def reward_scale(self, centre: float = 0.0) -> float:
        """One over the root mean square of the rewards less `centre`; 1 while all of those have been zero."""
        if self._fixed_reward_scale and not centre:
            return self._fixed_reward_scale
        return self._running_reward_scale(centre) or 1.0

    def _running_reward_scale(self, centre: float = 0.0) -> float | None:
        mean, deviation, low, high = (float(column[0]) for column in self._rewards.summary())
        typical = abs(float(np.float32(low)) - centre) if low == high else math.hypot(mean - centre, deviation)
        return 1 / typical if typical else None
