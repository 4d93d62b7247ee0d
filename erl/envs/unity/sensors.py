"""What a sensor is. The protocol declares cameras and grids alike, so only their names tell them apart."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from erl.envs.observations import SMALLEST_IMAGE
from erl.errors import ErlError

Kind = Literal["camera", "grid", "numbers"]
"""A camera needs graphics. It and a grid lie in [0, 1], and are stored as bytes. Numbers are kept as they come."""
ONE_HOT = "-OneHot"
"""What a Grid Sensor component adds to its sensor's name."""
_GRID_NAMES = re.compile(f"{ONE_HOT}$|GridSensor|Match3")
_SPATIAL, _PLAIN = 2, 1


class Sensor(NamedTuple):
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
