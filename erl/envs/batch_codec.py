"""Between a vector env's batches, in its own spaces, and rows [S, ...]. `codec.py` does the same for one slot."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from erl.envs.arrays import Array, Arrays
from erl.envs.codec.actions import Choices, Continuous
from erl.envs.codec.observations import Leaf, channels_first
from erl.envs.codec.spaces import assemble, field, path_name
from erl.envs.codec.team import TeamCodec
from erl.envs.interface import Row
from erl.errors import ErlError
from erl.specs import EnvSpec


def slot_of(batch: Any, slot: int) -> Any:
    """One slot's part of a batch. In a dict, as in Gymnasium's infos, `_key` says which slots have a `key`."""
    if isinstance(batch, tuple):
        return tuple(slot_of(part, slot) for part in batch)
    if not isinstance(batch, Mapping):
        return Arrays().get(batch)[slot]
    keys = [key for key in batch if not (str(key).startswith("_") and key[1:] in batch)]
    return {key: slot_of(batch[key], slot) for key in keys if f"_{key}" not in batch or batch[f"_{key}"][slot]}


class BatchCodec:
    """For a team of one. Its tables are put on the device once, so that a step copies nothing there."""

    def __init__(self, spec: EnvSpec, slots: int, arrays: Arrays) -> None:
        self.single = TeamCodec(spec)
        self._slots, self._arrays, self._xp = slots, arrays, arrays.xp
        self._leaves = self.single.observations[0].leaves
        self._actions = self.single.actions[0]
        self._no_vector, self._no_pixels = (arrays.put(np.zeros((slots, 0)), kind) for kind in ("float32", "uint8"))
        self._all_allowed = arrays.put(np.ones((slots, spec.mask)), "bool")
        self._options = [self._options_of(leaf) if leaf.one_hot else None for leaf in self._leaves]
        self._offsets = [None if leaf.offset is None else arrays.put(leaf.offset, "float64") for leaf in self._leaves]
        self._ranges = [self._range_of(part) for part in self._actions.parts]

    def encode(self, observations: Any, mask: Array) -> tuple[Row, Array | None]:
        """The rows, and for images that are not bytes, the slots [S] in which one is not finite."""
        numbers, pictures, spoilt = [], [], None
        for leaf, options, offset in zip(self._leaves, self._options, self._offsets, strict=True):
            values = self._read(leaf, observations)
            if options is not None:
                numbers.append(self._one_hot(leaf, values, observations, *options))
            elif offset is not None:
                centred = self._arrays.put(values, "float64").reshape(self._slots, -1) - offset
                numbers.append(self._arrays.put(centred, "float32"))
            elif not leaf.image:
                numbers.append(self._arrays.put(values, "float32").reshape(self._slots, -1))
            elif "uint8" in str(values.dtype):
                pictures.append(self._channels_first(leaf, self._arrays.put(values, "uint8")))
            else:
                levels = self._arrays.put(values, "float32") * (255 / leaf.space["high"])
                bad = ~self._xp.isfinite(levels).reshape(self._slots, -1).all(1)
                spoilt = bad if spoilt is None else spoilt | bad
                levels = self._xp.nan_to_num(levels).round().clip(0, 255)
                pictures.append(self._channels_first(leaf, self._arrays.put(levels, "uint8")))
        return Row(self._joined(numbers, self._no_vector), self._joined(pictures, self._no_pixels), mask), spoilt

    def mask(self, given: Any, has_one: Any = None) -> Array:
        """[S, mask], true where allowed. `has_one` [S] says which slots are among those `given`."""
        if given is None or not self._actions.branches:
            return self._all_allowed
        options = sum(self._actions.branches)
        shape = tuple(getattr(given, "shape", ()))
        if prod(shape[1:]) != options or len(shape) < 2 or str(given.dtype) == "object":  # nested, or wrong
            each = [slot_of(given, i) if has_one is None or has_one[i] else None for i in range(self._slots)]
            return self._arrays.put(np.stack([self._actions.mask(own) for own in each]), "bool")
        flags = self._arrays.put(given, "bool").reshape(self._slots, options)
        mask = self._xp.concatenate([self._all_allowed[:, : self._actions.continuous], flags], axis=1)
        for branch in self.single.spec.branch_columns:  # one that allows nothing, as in many a final observation
            mask[:, branch] |= ~mask[:, branch].any(1)[:, None]
        return mask

    def decode(self, actions: Array) -> list[Array]:
        """Rows [S, action] as a fresh batch for each leaf of the action space."""
        leaves = []
        for part, table in zip(self._actions.parts, self._ranges, strict=True):
            if isinstance(part, Choices):
                values = self._xp.stack([actions[:, branch].argmax(1) for branch in part.branches], 1) + table
            else:
                centre, half, low, high = table
                values = centre + half * actions[:, part.columns]
                values = self._xp.minimum(self._xp.maximum(values.round() if part.integer else values, low), high)
            leaves.append(self._arrays.put(values, part.dtype.name).reshape(self._slots, *part.shape))
        return leaves

    def assemble(self, leaves: list[Any]) -> Any:
        return assemble(self._actions.space, iter(leaves).__next__)

    def _read(self, leaf: Leaf, observations: Any) -> Any:
        values, shape = observations, (self._slots, *leaf.space["shape"])
        name = path_name("the vector env's observation", leaf.path)
        try:
            for key in leaf.path:
                values = values[key]
        except (LookupError, TypeError) as error:
            raise ErlError(f"{name} can't be read ({error!r}). Make it agree with single_observation_space.") from None
        values = values if hasattr(values, "shape") else np.asarray(values)
        if prod(values.shape) != prod(shape) or values.shape[0] != self._slots:
            raise ErlError(
                f"{name} has shape {list(values.shape)}, and {self._slots} slots of its space have {list(shape)}. "
                "Make it agree with single_observation_space."
            )
        return values

    def _one_hot(self, leaf: Leaf, values: Any, observations: Any, element: Array, option: Array) -> Array:
        hot = self._arrays.put(values, "float32").reshape(self._slots, -1)[:, element] == option
        if self._arrays.on_host and (wrong := hot.sum(1) != prod(leaf.space["shape"])).any():
            leaf.read(slot_of(observations, int(wrong.argmax())))  # which says what is wrong
        return self._arrays.put(hot, "float32")

    def _channels_first(self, leaf: Leaf, pixels: Array) -> Array:
        pixels = pixels.reshape(self._slots, *leaf.space["shape"])
        return (pixels if channels_first(leaf.space) else self._xp.moveaxis(pixels, -1, -3)).reshape(self._slots, -1)

    def _joined(self, parts: list[Array], nothing: Array) -> Array:
        return parts[0] if len(parts) == 1 else self._xp.concatenate([nothing, *parts], axis=1)

    def _options_of(self, leaf: Leaf) -> tuple[Array, Array]:
        """For each column of its one-hot form: the element that it is about, and the value that sets it."""
        sizes, starts = field(leaf.space, "n", int), field(leaf.space, "start", int)
        option = np.concatenate([np.arange(size) + start for size, start in zip(sizes, starts, strict=True)])
        return self._arrays.put(np.arange(len(sizes)).repeat(sizes), "int64"), self._arrays.put(option, "float32")

    def _range_of(self, part: Continuous | Choices) -> Any:
        if isinstance(part, Choices):
            return self._arrays.put(part.start, "int64")
        return tuple(self._arrays.put(np.array([part.centre, part.half, part.low, part.high]), "float64"))
