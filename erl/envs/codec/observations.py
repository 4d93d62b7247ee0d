"""One agent's observation as a float32 vector and channel-first uint8 pixels."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from erl.envs.codec.spaces import Description, Path, assemble, field, leaves, path_name
from erl.envs.interface import NO_PIXELS
from erl.errors import ErlError
from erl.specs import spans
from erl.system.notices import Notices

SMALLEST_IMAGE = 5
"""Pixels across. A smaller grid is read as numbers."""
_MOST_COLOURS = 4
_NO_VECTOR = np.zeros(0, np.float32)


def image_shape(leaf: Description) -> tuple[int, int, int] | None:
    """Channels, height and width, if the leaf is an image: a Box from 0 to 255, or of floats from 0 to 1."""
    if leaf["type"] != "Box" or leaf["low"] != 0:
        return None
    if leaf.get("stacked"):
        frame = image_shape(_frame_of(leaf))
        return frame and (leaf["shape"][0] * frame[0], frame[1], frame[2])
    shape, unit = leaf["shape"], leaf["high"] == 1 and leaf["dtype"].startswith("float")
    if len(shape) == 2 and leaf["high"] == 255:
        shape = [1, *shape]
    elif len(shape) != 3 or not (unit or leaf["high"] == 255):
        return None
    channels, height, width = shape if channels_first(leaf) else (shape[2], shape[0], shape[1])
    return (channels, height, width) if min(height, width) >= SMALLEST_IMAGE else None


def channels_first(leaf: Description) -> bool:
    """Unless told, the channels are the axis that differs from a square picture's two, or else the shorter."""
    shape = leaf["shape"][-3:]
    if len(shape) == 2 or "channels_first" in leaf:
        return bool(leaf.get("channels_first", True))
    if (shape[0] == shape[1]) != (shape[1] == shape[2]) and shape[1] >= SMALLEST_IMAGE:
        return bool(shape[1] == shape[2])
    return bool(shape[0] < shape[2])


def mark_stacks(space: Description) -> Description:
    """The space with `stacked` on each Box that is several colour frames, which makes that one image.

    Policy files store the mark, and in those that lack it such a Box is numbers.
    """
    space = copy.deepcopy(space)
    for _, leaf in leaves(space):
        frame = image_shape(_frame_of(leaf)) if len(leaf["shape"]) == 4 else None
        if frame is not None and frame[0] <= _MOST_COLOURS:
            leaf["stacked"] = True
    return space


def _frame_of(stack: Description) -> Description:
    return stack | {"shape": stack["shape"][1:], "stacked": False}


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

    @cached_property
    def offset(self) -> np.ndarray | None:
        """[width], float64: what is taken from its values before they are cast. See `with_offsets`."""
        return np.array(self.space["offset"], float).reshape(self.width) if "offset" in self.space else None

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
        if list(value.shape) != shape:
            self._check_shape(value)
        if self.image:
            return self._pixels(value.reshape(shape))
        if self.offset is not None:
            value = value.reshape(-1) - self.offset
        return self._one_hot(value.reshape(-1)) if self.one_hot else value.astype(np.float32).reshape(-1)

    def restore(self, stored: np.ndarray) -> np.ndarray:
        """The values that `read` made that of, as nearly as float32 or uint8 has kept them."""
        space = self.space
        if self.image:
            *stack, first, second, third = space["shape"] if len(space["shape"]) > 2 else [1, *space["shape"]]
            if not channels_first(space):
                stored = np.moveaxis(stored.reshape(*stack, third, first, second), -3, -1)
            stored = stored * (space["high"] / 255)
        elif self.one_hot:
            picks = [stored[span].argmax() for span in spans(field(space, "n", int).tolist())]
            stored = picks + field(space, "start", int)
        elif self.offset is not None:
            stored = stored + self.offset
        return stored.reshape(space["shape"])

    @cached_property
    def _notices(self) -> Notices:
        return Notices()

    def _check_shape(self, value: np.ndarray) -> None:
        shape = self.space["shape"]
        if list(value.squeeze().shape) == [n for n in shape if n != 1]:
            return
        problem = f"has shape {list(value.shape)}, and its space has {shape}"
        if self.image or value.size != prod(shape):
            raise self._mismatch(problem)
        self._warn("shape", f"{problem}. Its numbers are read in the order in which they come")

    def _pixels(self, value: np.ndarray) -> np.ndarray:
        if value.dtype != np.uint8:
            value = self._to_bytes(value)
        elif self.space["high"] != 255:
            self._warn_of_range(value, "It is uint8, so it is read as from 0 to 255")
        return (value if channels_first(self.space) else np.moveaxis(value, -1, -3)).reshape(-1)

    def _to_bytes(self, value: np.ndarray) -> np.ndarray:
        levels = value * (255 / self.space["high"])
        least, most = levels.min(), levels.max()
        if not (np.isfinite(least) and np.isfinite(most)):
            raise FloatingPointError
        rounded = np.rint(levels)
        if least < -0.5 or most > 255.5:
            self._warn_of_range(value, "What lies outside is clipped, so the policy can't see it")
        elif most <= 1 and np.abs(levels - rounded).max() > 1e-3:
            self._warn_of_range(value, "That range is stored in 256 levels, so the image is all but blank")
        return rounded.clip(0, 255).astype(np.uint8)

    def _warn_of_range(self, value: np.ndarray, consequence: str) -> None:
        seen = f"is an image with values from {value.min():g} to {value.max():g}"
        self._warn("range", f"{seen}, and its space is from 0 to {self.space['high']:g}. {consequence}")

    def _warn(self, topic: str, problem: str) -> None:
        name = path_name("The observation", self.path)
        self._notices.warn(f"{topic} of {name}", f"{name} {problem}. Make it agree with observation_space.")

    def _one_hot(self, value: np.ndarray) -> np.ndarray:
        if value.dtype.kind == "f" and (value != np.rint(value)).any():
            raise self._mismatch(f"is {value.tolist()}, and its {self.space['type']} space holds whole numbers")
        sizes, index = field(self.space, "n", int), value.astype(int) - field(self.space, "start", int)
        if ((index < 0) | (index >= sizes)).any():
            raise self._mismatch(f"is {value.tolist()}, outside its {self.space['type']} space")
        hot = np.zeros(sizes.sum(), np.float32)
        hot[sizes.cumsum() - sizes + index] = 1
        return hot

    def _mismatch(self, problem: str) -> ErlError:
        return ErlError(f"{path_name('the observation', self.path)} {problem}. Make it agree with observation_space.")


def _as_in_space(leaf: Leaf, values: np.ndarray) -> Any:
    return values.astype(leaf.space["dtype"])[()]


class ObservationCodec:
    def __init__(self, space: Description) -> None:
        self.leaves = [Leaf(path, leaf, image_shape(leaf)) for path, leaf in leaves(space)]
        self._numbers = [leaf for leaf in self.leaves if not leaf.image]
        self._pictures = [leaf for leaf in self.leaves if leaf.image]
        self.vector = sum(leaf.width for leaf in self._numbers)
        self.images = tuple(leaf.image for leaf in self.leaves if leaf.image)
        offsets = (np.zeros(leaf.width) if leaf.offset is None else leaf.offset for leaf in self._numbers)
        self.offset = np.concatenate([np.zeros(0), *offsets])
        self.plain = (self.vector,) if space["type"] == "Box" and not self.images and not self.offset.any() else None
        """The shape of an array that needs only a cast."""
        self._space, self._keys = space, space.get("keys") and [*space["keys"], *space.get("critic_only", ())]
        self._notices = Notices()

    def encode(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        """Raises FloatingPointError for an image that is not finite, which uint8 would hide."""
        if type(observation) is np.ndarray and observation.shape == self.plain:
            return observation.astype(np.float32), NO_PIXELS
        if self._keys and isinstance(observation, Mapping) and len(observation) > len(self._keys):
            self._check_keys(observation, self._keys)
        vector = np.concatenate([_NO_VECTOR, *(leaf.read(observation) for leaf in self._numbers)])
        return vector, np.concatenate([NO_PIXELS, *(leaf.read(observation) for leaf in self._pictures)])

    def decode(self, vector: np.ndarray, pixels: np.ndarray, cast: Callable[..., Any] = _as_in_space) -> Any:
        """An observation in the env's own space. `cast` takes each leaf and its values."""
        numbers = iter(vector[span] for span in spans(leaf.width for leaf in self._numbers))
        pictures = iter(pixels[span] for span in spans(map(prod, self.images)))
        values = (cast(leaf, leaf.restore(next(pictures if leaf.image else numbers))) for leaf in self.leaves)
        return assemble(self._space, values.__next__)

    def _check_keys(self, observation: Mapping[Any, Any], keys: list[Any]) -> None:
        unknown = [repr(key) for key in observation if key not in keys and key != "action_mask"]
        if unknown:
            self._notices.warn(
                "keys",
                f"The observation has {', '.join(unknown)}, which its space lacks, so the policy doesn't see that. "
                "Make it agree with observation_space.",
            )

    def name(self, column: int) -> str:
        """What a person would call a column of the vector."""
        for leaf, span in zip(self._numbers, spans(leaf.width for leaf in self._numbers), strict=True):
            if column < span.stop:
                return f"{path_name('observation', leaf.path)}[{column - span.start}]"
        raise IndexError(column)
