"""One agent's observation as a float32 vector and channel-first uint8 pixels."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from erl.envs.base import NO_PIXELS
from erl.envs.spaces import Description, Path, field, leaves, path_name
from erl.errors import ErlError
from erl.specs import spans

SMALLEST_IMAGE = 5
"""Pixels across. A smaller grid is read as numbers."""
_NO_VECTOR = np.zeros(0, np.float32)


def image_shape(leaf: Description) -> tuple[int, int, int] | None:
    """Channels, height and width, if the leaf is an image: a Box from 0 to 255, or of floats from 0 to 1."""
    if leaf["type"] != "Box" or leaf["low"] != 0:
        return None
    shape, unit = leaf["shape"], leaf["high"] == 1 and leaf["dtype"].startswith("float")
    if len(shape) == 2 and leaf["high"] == 255:
        shape = [1, *shape]
    elif len(shape) != 3 or not (unit or leaf["high"] == 255):
        return None
    channels, height, width = shape if channels_first(leaf) else (shape[2], shape[0], shape[1])
    return (channels, height, width) if min(height, width) >= SMALLEST_IMAGE else None


def channels_first(leaf: Description) -> bool:
    """Unless told, the channels are the axis that differs from a square picture's two, or else the shorter."""
    shape = leaf["shape"]
    if len(shape) == 2 or "channels_first" in leaf:
        return bool(leaf.get("channels_first", True))
    if (shape[0] == shape[1]) != (shape[1] == shape[2]) and shape[1] >= SMALLEST_IMAGE:
        return bool(shape[1] == shape[2])
    return bool(shape[0] < shape[2])


@dataclass(frozen=True)
class Leaf:
    path: Path
    space: Description
    image: tuple[int, int, int] | None

    @property
    def width(self) -> int:
        """Of its part of the vector."""
        if self.one_hot:
            n = self.space["n"]
            return int(sum(n) if isinstance(n, list) else n * prod(self.space["shape"]))
        return 0 if self.image else prod(self.space["shape"])

    @property
    def one_hot(self) -> bool:
        return self.space["type"] in ("Discrete", "MultiDiscrete")

    def read(self, observation: Any) -> np.ndarray:
        try:
            for key in self.path:
                observation = observation[key]
            value = np.asarray(observation.detach().cpu() if hasattr(observation, "detach") else observation)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise self._mismatch(f"can't be read ({error!r})") from None
        shape = self.space["shape"]
        if value.dtype.kind not in "biuf":
            raise self._mismatch(f"is {observation!r:.60}, not numbers")
        if value.size != prod(shape) or (self.image and list(value.squeeze().shape) != [n for n in shape if n != 1]):
            raise self._mismatch(f"has shape {list(value.shape)}, and its space has {shape}")
        if self.image:
            return self._pixels(value.reshape(shape))
        return self._one_hot(value.reshape(-1)) if self.one_hot else value.astype(np.float32).reshape(-1)

    def _pixels(self, value: np.ndarray) -> np.ndarray:
        if value.dtype != np.uint8:
            if not np.isfinite(value).all():
                raise FloatingPointError
            value = np.rint(value * (255 / self.space["high"])).clip(0, 255).astype(np.uint8)
        return (value if channels_first(self.space) else value.transpose(2, 0, 1)).reshape(-1)

    def _one_hot(self, value: np.ndarray) -> np.ndarray:
        sizes, index = field(self.space, "n", int), value.astype(int) - field(self.space, "start", int)
        if ((index < 0) | (index >= sizes)).any():
            raise self._mismatch(f"is {value.tolist()}, outside its {self.space['type']} space")
        hot = np.zeros(sizes.sum(), np.float32)
        hot[sizes.cumsum() - sizes + index] = 1
        return hot

    def _mismatch(self, problem: str) -> ErlError:
        return ErlError(f"{path_name('the observation', self.path)} {problem}. Make it agree with observation_space.")


class ObservationCodec:
    def __init__(self, space: Description) -> None:
        self.leaves = [Leaf(path, leaf, image_shape(leaf)) for path, leaf in leaves(space)]
        self._numbers = [leaf for leaf in self.leaves if not leaf.image]
        self._pictures = [leaf for leaf in self.leaves if leaf.image]
        self.vector = sum(leaf.width for leaf in self._numbers)
        self.images = tuple(leaf.image for leaf in self.leaves if leaf.image)
        self.plain = (self.vector,) if space["type"] == "Box" and not self.images else None
        """The shape of an array that needs only a cast."""

    def encode(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        """Raises FloatingPointError for an image that is not finite, which uint8 would hide."""
        if type(observation) is np.ndarray and observation.shape == self.plain:
            return observation.astype(np.float32), NO_PIXELS
        vector = np.concatenate([_NO_VECTOR, *(leaf.read(observation) for leaf in self._numbers)])
        return vector, np.concatenate([NO_PIXELS, *(leaf.read(observation) for leaf in self._pictures)])

    def name(self, column: int) -> str:
        """What a person would call a column of the vector."""
        for leaf, span in zip(self._numbers, spans(leaf.width for leaf in self._numbers), strict=True):
            if column < span.stop:
                return f"{path_name('observation', leaf.path)}[{column - span.start}]"
        raise IndexError(column)
