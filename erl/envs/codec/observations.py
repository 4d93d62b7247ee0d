"""One agent's observation as a float32 vector and channel-first pixels: a single one, or a batch."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from erl.envs.arrays import HOST, Array, Arrays
from erl.envs.codec.spaces import Description, Path, assemble, field, leaves, path_name
from erl.errors import ErlError
from erl.specs import spans
from erl.system.notices import Notices

SMALLEST_IMAGE = 5
"""Pixels across. A smaller grid is read as numbers."""
_MOST_COLOURS, _SMALLEST_CAMERA, _SMALLEST_GRID = 4, 16, 8


def image_shape(leaf: Description) -> tuple[int, int, int] | None:
    """Channels, height and width, of an image: a Box from 0 to 255, of floats from 0 to 1, or a marked one."""
    if leaf.get("camera") or leaf.get("grid"):
        return image_shape(leaf | {"camera": False, "grid": False, "low": 0, "high": 1, "dtype": "float32"})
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


def white(leaf: Description) -> float:
    """The value of an image's brightest pixel. That of an unbounded camera is taken to be 1, and may be passed."""
    return 1.0 if leaf.get("camera") else float(leaf["high"])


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


def mark_floats(space: Description) -> Description:
    """The space with `unrounded` on each image of floats, and `camera` on an unbounded Box of a picture's shape.

    In policy files that lack the marks, the first is rounded to bytes and the second is numbers.
    """
    space = copy.deepcopy(space)
    for _, leaf in leaves(space):
        shape = image_shape(leaf | {"camera": True}) if (leaf.get("low"), leaf.get("high")) == ("-inf", "inf") else None
        if shape and shape[0] <= _MOST_COLOURS and min(shape[1:]) >= _SMALLEST_CAMERA:
            leaf["camera"] = True
        if image_shape(leaf) and leaf["dtype"].startswith("float"):
            leaf["unrounded"] = True
    return space


def mark_grids(space: Description) -> Description:
    """The space with `grid` on each Box that is planes of flags or of small whole numbers, which makes that an image.

    In policy files that lack the mark, it is numbers.
    """
    space = copy.deepcopy(space)
    for _, leaf in leaves(space):
        is_whole = leaf["type"] == "Box" and not leaf["dtype"].startswith("float")
        is_small = is_whole and leaf["low"] == 0 and leaf["high"] in range(1, 255)
        if is_small and (shape := image_shape(leaf | {"grid": True})) and min(shape[1:]) >= _SMALLEST_GRID:
            leaf["grid"] = True
    return space


def _frame_of(stack: Description) -> Description:
    return stack | {"shape": stack["shape"][1:], "stacked": False}


@dataclass(frozen=True)
class Leaf:
    path: Path
    space: Description
    image: tuple[int, int, int] | None
    batch: tuple[int, ...] = ()
    """The axes before the space's own: none, or the slots."""
    arrays: Arrays = HOST

    @cached_property
    def width(self) -> int:
        """Of its part of the vector."""
        if self.one_hot:
            n = self.space["n"]
            return int(sum(n) if isinstance(n, list) else n * prod(self.space["shape"]))
        return 0 if self.image else prod(self.space["shape"])

    @cached_property
    def one_hot(self) -> bool:
        return self.space["type"] in ("Discrete", "MultiDiscrete")

    @cached_property
    def offset(self) -> np.ndarray | None:
        """[width], float64: what is taken from its values before they are cast. See `with_offsets`."""
        return np.array(self.space["offset"], float).reshape(self.width) if "offset" in self.space else None

    def numbers(self, observation: Any) -> Array:
        """[*batch, width]."""
        values, put = self._values(observation), self.arrays.put
        if self.one_hot:
            return self._one_hot(put(values, "float64").reshape(*self.batch, -1))
        if self.offset is not None:
            values = put(values, "float64").reshape(*self.batch, -1) - self._offset_table
        return put(values, "float32").reshape(*self.batch, -1)

    def pixels(self, observation: Any) -> tuple[Array, Array | None]:
        """[*batch, pixels] from 0 to 255; and unless they came as bytes, whether one is not finite: [*batch]."""
        values, xp, is_flawed = self._values(observation), self.arrays.xp, None
        if "uint8" in str(values.dtype) and not self.space.get("grid"):
            if self.space["high"] != 255 and self.arrays.on_host:
                self._warn_of_range(values, "It is uint8, so it is read as from 0 to 255")
            levels = self.arrays.put(values, "uint8")
        else:
            levels = self.arrays.put(values, "float32") * (255 / white(self.space))
            is_flawed = ~xp.isfinite(levels).reshape(*self.batch, -1).all(-1)
            levels = xp.nan_to_num(levels, nan=0.0, posinf=0.0, neginf=0.0)
            if not self.space.get("unrounded"):
                levels = self._to_bytes(levels, values)
        levels = levels.reshape(*self.batch, *self.space["shape"])
        levels = levels if channels_first(self.space) else xp.moveaxis(levels, -1, -3)
        return levels.reshape(*self.batch, -1), is_flawed

    def restore(self, stored: np.ndarray) -> np.ndarray:
        """The values that a row's part was made of, as nearly as float32 or uint8 has kept them."""
        space = self.space
        if self.image:
            *stack, first, second, third = space["shape"] if len(space["shape"]) > 2 else [1, *space["shape"]]
            if not channels_first(space):
                stored = np.moveaxis(stored.reshape(*stack, third, first, second), -3, -1)
            stored = stored * (white(space) / 255)
            stored = stored.round() if space.get("grid") else stored
        elif self.one_hot:
            picks = [stored[span].argmax() for span in spans(field(space, "n", int).tolist())]
            stored = picks + field(space, "start", int)
        elif self.offset is not None:
            stored = stored + self.offset
        return stored.reshape(space["shape"])

    @cached_property
    def _notices(self) -> Notices:
        return Notices()

    @cached_property
    def _shape(self) -> tuple[int, ...]:
        return *self.batch, *self.space["shape"]

    @cached_property
    def _offset_table(self) -> Array:
        return self.arrays.put(self.offset, "float64")

    @cached_property
    def _options(self) -> tuple[Array, Array]:
        """For each column of its one-hot form: the element that it is about, and the value that sets it."""
        sizes, starts = field(self.space, "n", int), field(self.space, "start", int)
        option = np.concatenate([np.arange(size) + start for size, start in zip(sizes, starts, strict=True)])
        return self.arrays.put(np.arange(len(sizes)).repeat(sizes), "int64"), self.arrays.put(option, "float64")

    def _values(self, observation: Any) -> Any:
        """Its part of an observation, as the env's own array."""
        try:
            for key in self.path:
                observation = observation[key]
            is_as_needed = type(observation) is np.ndarray or (
                hasattr(observation, "shape") and self.arrays.xp is not np
            )
            values = observation if is_as_needed else HOST.get(observation)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise self._mismatch(f"can't be read ({error!r})") from None
        if isinstance(values, np.ndarray) and values.dtype.kind not in "biuf":
            raise self._mismatch(f"is {observation!r:.60}, not numbers")
        if tuple(values.shape) != self._shape:
            self._check_shape(list(values.shape))
        return values

    def _check_shape(self, shape: list[int]) -> None:
        wanted = list(self._shape)
        if [n for n in shape if n != 1] == [n for n in wanted if n != 1]:
            return
        whose = f"{self.batch[0]} slots of its space have" if self.batch else "its space has"
        problem = f"has shape {shape}, and {whose} {wanted}"
        if self.image or prod(shape) != prod(wanted) or tuple(shape[: len(self.batch)]) != self.batch:
            raise self._mismatch(problem)
        self._warn("shape", f"{problem}. Its numbers are read in the order in which they come")

    def _to_bytes(self, levels: Array, values: Any) -> Array:
        rounded = levels.round()
        if self.arrays.on_host and (levels.min() < -0.5 or levels.max() > 255.5):
            self._warn_of_range(values, "What lies outside is clipped, so the policy can't see it")
        elif self.arrays.on_host and levels.max() <= 1 and np.abs(levels - rounded).max() > 1e-3:
            self._warn_of_range(values, "That range is stored in 256 levels, so the image is all but blank")
        return self.arrays.put(rounded.clip(0, 255), "uint8")

    def _warn_of_range(self, value: np.ndarray, consequence: str) -> None:
        seen = f"is an image with values from {value.min():g} to {value.max():g}"
        self._warn("range", f"{seen}, and its space is from 0 to {self.space['high']:g}. {consequence}")

    def _warn(self, topic: str, problem: str) -> None:
        name = path_name("The observation", self.path)
        self._notices.warn(f"{topic} of {name}", f"{name} {problem}. Make it agree with observation_space.")

    def _one_hot(self, values: Array) -> Array:
        element, option = self._options
        hot = values[..., element] == option
        if self.arrays.on_host and np.count_nonzero(hot) != values.size:
            each = values.reshape(-1, values.shape[-1])
            wrong = each[hot.reshape(len(each), -1).sum(axis=1).argmin()]
            if (wrong != np.rint(wrong)).any():
                raise self._mismatch(f"is {wrong.tolist()}, and its {self.space['type']} space holds whole numbers")
            raise self._mismatch(f"is {wrong.astype(int).tolist()}, outside its {self.space['type']} space")
        return self.arrays.put(hot, "float32")

    def _mismatch(self, problem: str) -> ErlError:
        space = "single_observation_space" if self.batch else "observation_space"
        return ErlError(f"{path_name('the observation', self.path)} {problem}. Make it agree with {space}.")


def _as_in_space(leaf: Leaf, values: np.ndarray) -> Any:
    return values.astype(leaf.space["dtype"])[()]


class ObservationCodec:
    def __init__(self, space: Description, batch: tuple[int, ...] = (), arrays: Arrays = HOST) -> None:
        self.leaves = [Leaf(path, leaf, image_shape(leaf), batch, arrays) for path, leaf in leaves(space)]
        self._numbers = [leaf for leaf in self.leaves if not leaf.image]
        self._pictures = [leaf for leaf in self.leaves if leaf.image]
        self.vector = sum(leaf.width for leaf in self._numbers)
        self.images = tuple(leaf.image for leaf in self.leaves if leaf.image)
        offsets = (np.zeros(leaf.width) if leaf.offset is None else leaf.offset for leaf in self._numbers)
        self.offset = np.concatenate([np.zeros(0), *offsets])
        is_plain = space["type"] == "Box" and not self.images and not self.offset.any() and arrays.on_host
        self.plain = (*batch, self.vector) if is_plain else None
        """The shape of an array that needs only a cast."""
        self._space, self._keys = space, space.get("keys") and [*space["keys"], *space.get("critic_only", ())]
        self._notices = Notices()

    def numbers(self, observation: Any) -> list[Array]:
        """The parts of its vector, each [*batch, width]."""
        if type(observation) is np.ndarray and observation.shape == self.plain:
            return [observation.astype(np.float32)]
        if self._keys and isinstance(observation, Mapping) and len(observation) > len(self._keys):
            self._check_keys(observation, self._keys)
        return [leaf.numbers(observation) for leaf in self._numbers if leaf.width]

    def pixels(self, observation: Any) -> list[tuple[Array, Array | None]]:
        """For each image, as `Leaf.pixels`."""
        return [leaf.pixels(observation) for leaf in self._pictures]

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
