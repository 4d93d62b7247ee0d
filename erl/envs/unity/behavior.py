"""A behaviour's sensors and actions, and the record of one agent at one moment, however they were received."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from erl.envs.codec.observations import SMALLEST_IMAGE
from erl.envs.codec.team import agent_spec
from erl.errors import ErlError
from erl.specs import AgentSpec, spans

Kind = Literal["camera", "grid", "numbers"]
"""A camera needs graphics. It and a grid lie in [0, 1], and are stored as bytes. Numbers are kept as they come."""
ONE_HOT = "-OneHot"
"""What a Grid Sensor component adds to its sensor's name."""
_GRID_NAMES = re.compile(f"{ONE_HOT}$|GridSensor|Match3")
_SPATIAL, _PLAIN = 2, 1


class Sensor(NamedTuple):
    """The protocol declares cameras and grids alike, so only their names tell them apart."""

    name: str
    shape: tuple[int, ...]
    """Channel-first."""
    kind: Kind

    @property
    def is_image(self) -> bool:
        return self.kind != "numbers" and self.shape[0] > 0 and min(self.shape[1:]) >= SMALLEST_IMAGE

    def stored(self, values: np.ndarray) -> np.ndarray:
        """Floats as a record holds them."""
        if not self.is_image:
            return values
        levels = np.rint(values * 255)
        if not (levels.min() >= 0 and levels.max() <= 255):
            raise ErlError(
                f"the sensor {self.name} sent values from {values.min():g} to {values.max():g}, and an image's must "
                "lie from 0 to 1. Scale them in Unity, or keep them as they are with --env unity:PATH and "
                f'--set "env_kwargs.sensors={{{self.name}: numbers}}".'
            )
        return levels.astype(np.uint8)


def identify(name: str, shape: tuple[int, ...], kinds: Mapping[str, Kind]) -> Sensor:
    """`kinds` is what the user has said of sensors, by their names."""
    if len(shape) != 3:
        return Sensor(name, shape, "numbers")
    guess: Kind = "grid" if _GRID_NAMES.search(name) else "camera"
    return Sensor(name, shape, kinds.get(name, guess))


def channels_last(shape: Sequence[int], axes: Sequence[int]) -> bool | None:
    """What the axes' properties say of a shape of rank 3, if anything."""
    orders: dict[tuple[int, ...], bool] = {(_SPATIAL, _SPATIAL, _PLAIN): True, (_PLAIN, _SPATIAL, _SPATIAL): False}
    return orders.get(tuple(axes)) if len(shape) == 3 else None


class Record(NamedTuple):
    behavior: str
    id: int
    observations: list[np.ndarray]
    """One for each sensor. Those of rank 3 are channel-first, and images are uint8."""
    allowed: np.ndarray | None
    reward: float
    """Its own and its group's, since its last record."""
    done: bool
    interrupted: bool
    group: int
    group_reward: float = 0.0
    """The group's part of `reward`."""


class Action(NamedTuple):
    continuous: np.ndarray
    discrete: Sequence[int]


@dataclass(frozen=True)
class Behavior:
    name: str
    shapes: tuple[tuple[int, ...], ...]
    continuous: int
    branches: tuple[int, ...]
    sensor_names: tuple[str, ...] = ()
    """Early packages send none."""
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    """The setting `sensors`."""

    @cached_property
    def sensors(self) -> list[Sensor]:
        names = dict(enumerate(self.sensor_names))
        return [identify(names.get(k) or f"obs_{k}", shape, self.kinds) for k, shape in enumerate(self.shapes)]

    @property
    def team(self) -> str:
        return self.name.partition("?team=")[2] or "0"

    def agent(self, name: str, side: str = "") -> AgentSpec:
        """One sensor is a Box, and several a Dict of `obs_0`, `obs_1`... Mixed actions are a Tuple."""
        image = {"dtype": "uint8", "low": 0, "high": 255, "channels_first": True}
        numbers = {"dtype": "float32", "low": "-inf", "high": "inf"}
        seen = [
            {"type": "Box", "shape": list(sensor.shape)} | (image if sensor.is_image else numbers)
            for sensor in self.sensors
        ]
        acted: list[dict[str, Any]] = []
        if self.continuous:
            acted.append({"type": "Box", "shape": [self.continuous], "dtype": "float32", "low": -1, "high": 1})
        if len(self.branches) == 1:
            acted.append({"type": "Discrete", "shape": [], "dtype": "int64", "n": self.branches[0], "start": 0})
        elif self.branches:
            sizes = {"shape": [len(self.branches)], "n": list(self.branches)}
            acted.append({"type": "MultiDiscrete", "dtype": "int64", "start": 0} | sizes)
        keys = [f"obs_{k}" for k in range(len(seen))]
        observed = seen[0] if len(seen) == 1 else {"type": "Dict", "keys": keys, "spaces": seen}
        return agent_spec(
            name, observed, acted[0] if len(acted) == 1 else {"type": "Tuple", "spaces": acted}, side=side
        )

    def observation(self, record: Record) -> Any:
        """In `agent`'s observation space."""
        seen = record.observations
        return seen[0] if len(seen) == 1 else {f"obs_{k}": value for k, value in enumerate(seen)}

    def action(self, row: np.ndarray) -> Action:
        """From one agent's columns of an action row."""
        return Action(
            row[: self.continuous], [int(row[span].argmax()) for span in spans(self.branches, self.continuous)]
        )

    def idle(self, record: Record) -> Action:
        """Zeros, or in a branch where that is forbidden, the first option that is not."""
        allowed = np.ones(sum(self.branches)) if record.allowed is None else record.allowed
        return self.action(np.concatenate([np.zeros(self.continuous, np.float32), allowed], dtype=np.float32))


class Scene(Protocol):
    """A running scene. Every call is one exchange, and its records may be none."""

    behaviors: dict[str, Behavior]
    timeout: float | None

    @property
    def description(self) -> str:
        """What is at the other end, for a bug report."""

    def reset(self) -> list[Record]: ...

    def step(self, actions: Mapping[int, Action]) -> list[Record]:
        """Actions by agent id. An agent that asked for one and gets none idles."""

    def set_parameters(self, values: Mapping[str, Any], only_check: bool) -> None:
        """They go out with the next exchange. A scene doesn't say which names it reads."""

    def take_stats(self) -> dict[str, float]: ...

    def close(self) -> None: ...
