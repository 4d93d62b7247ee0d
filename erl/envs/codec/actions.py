"""One agent's action: inside, values in [-1, 1] and then one-hot choices; outside, the env's own space."""

import copy
from collections.abc import Iterator, Mapping
from functools import reduce
from math import prod
from operator import getitem
from typing import Any

import numpy as np

from erl.envs.arrays import HOST, Array, Arrays
from erl.envs.codec.spaces import Description, assemble, field, leaves, path_name
from erl.errors import ErlError
from erl.specs import spans

_ROUNDING = 1e-4


class Unbounded(ErlError):
    """An action space has infinite bounds. Its advice is for training; other callers give their own."""


def with_bounds(space: Description, bounds: tuple[float, float] | None) -> Description:
    """The action space with `bounds` wherever it has none."""
    space = copy.deepcopy(space)
    for path, leaf in leaves(space):
        if leaf["type"] != "Box":
            continue
        low, high = field(leaf, "low", float), field(leaf, "high", float)
        if not leaf["dtype"].startswith("float"):  # an integer Box holds "unbounded" as its type's extremes
            low, high = np.where(low <= 1 - 2**31, -np.inf, low), np.where(high >= 2**31 - 1, np.inf, high)
        if np.isfinite(low).all() and np.isfinite(high).all():
            continue
        if bounds is not None:
            low, high = np.where(np.isinf(low), bounds[0], low), np.where(np.isinf(high), bounds[1], high)
        if bounds is None or (low > high).any():
            raise Unbounded(
                f"{path_name('the action space', path)} has infinite bounds, so there is no range to act in. "
                "Supply one that lies inside the space, for example: --set action_bounds=[-1,1], "
                "or action_bounds=(-1, 1) from Python."
            )
        leaf["low"], leaf["high"] = low.astype(leaf["dtype"]).tolist(), high.astype(leaf["dtype"]).tolist()
    return space


class Continuous:
    """A Box. An integer one gives each of its values an equal part of [-1, 1]."""

    def __init__(self, leaf: Description, columns: slice, arrays: Arrays) -> None:
        self.columns, self.shape, self.dtype = columns, tuple(leaf["shape"]), leaf["dtype"]
        self.low, self.high = field(leaf, "low", float), field(leaf, "high", float)
        self.integer = not self.dtype.startswith("float")
        self.centre, self.half = (self.low + self.high) / 2, (self.high - self.low + self.integer) / 2
        self._arrays = arrays
        self._table = tuple(arrays.put(np.array([self.centre, self.half, self.low, self.high]), "float64"))

    def _values(self, inside: Array) -> Array:
        xp, (centre, half, low, high) = self._arrays.xp, self._table
        values = centre + half * inside
        return xp.minimum(xp.maximum(values.round() if self.integer else values, low), high)

    def decode(self, rows: Array) -> Array:
        values = self._arrays.put(self._values(rows[..., self.columns]), self.dtype)
        return values.reshape((*rows.shape[:-1], *self.shape))

    def encode(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.centre) / np.where(self.half > 0, self.half, 1)).clip(-1, 1)

    def settle(self, rows: np.ndarray) -> None:
        if self.integer or not self.half.all():
            rows[:, self.columns] = self.encode(self._values(rows[:, self.columns]))


class Discrete:
    """A Discrete, MultiDiscrete or MultiBinary space: a branch for each element."""

    def __init__(self, leaf: Description, start: int, arrays: Arrays) -> None:
        self.shape, self.dtype = tuple(leaf["shape"]), leaf["dtype"]
        self.start = field(leaf, "start", int).tolist()
        self.branches = spans(field(leaf, "n", int).tolist(), start)
        self._arrays = arrays

    def decode(self, rows: Array) -> Any:
        picks = [rows[..., branch].argmax(-1) + start for branch, start in zip(self.branches, self.start, strict=True)]
        values = self._arrays.xp.stack(picks, -1).reshape((*rows.shape[:-1], *self.shape)) if self.shape else picks[0]
        return self._arrays.put(values, self.dtype)[()]


class ActionCodec:
    """For a single action [action], or for a batch [S, action]."""

    def __init__(self, space: Description, arrays: Arrays = HOST, declared: Description | None = None) -> None:
        """`declared` is the space as the env has it, if its keys come in another order there. Masks follow that."""
        self.space, self._declared, self._arrays = space, declared or space, arrays
        found = [leaf for _, leaf in leaves(space)]
        self.continuous = sum(prod(leaf["shape"]) for leaf in found if leaf["type"] == "Box")
        self.parts: list[Continuous | Discrete] = []
        value, self.width = 0, self.continuous
        for leaf in found:
            if leaf["type"] == "Box":
                self.parts.append(Continuous(leaf, slice(value, value := value + prod(leaf["shape"])), arrays))
            else:
                self.parts.append(Discrete(leaf, self.width, arrays))
                self.width += int(field(leaf, "n", int).sum())
        self._branches = [branch for part in self.parts if isinstance(part, Discrete) for branch in part.branches]
        self.branches = tuple(branch.stop - branch.start for branch in self._branches)
        self._options = self.width - self.continuous
        self._order = None if self._declared == space else arrays.put(_option_order(space, self._declared), "int64")
        is_unit_box = space == {"type": "Box", "shape": [self.width], "dtype": "float32", "low": -1, "high": 1}
        self._as_is = is_unit_box and arrays.on_host

    def decode(self, rows: Array) -> Any:
        """A fresh value of the space, or a batch of them, which the env may keep or overwrite."""
        if self._as_is:
            return rows.copy()
        if "spaces" not in self.space:
            return self.parts[0].decode(rows)
        return assemble(self.space, (part.decode(rows) for part in self.parts).__next__)

    def encode(self, action: Any) -> np.ndarray:
        """[action], from a value of the space."""
        values = [np.array(reduce(getitem, path, action), float) for path, _ in leaves(self.space)]
        return self.rows([np.asarray_chkfinite(own)[None] for own in values])[0]

    def rows(self, actions: list[np.ndarray]) -> np.ndarray:
        """[T, action], from each leaf's values [T, ...]. Raises ValueError for one outside the space."""
        steps = len(actions[0])
        rows = np.zeros((steps, self.width), np.float32)
        for part, array in zip(self.parts, actions, strict=True):
            values = array.reshape(steps, prod(part.shape))
            if isinstance(part, Continuous):
                margin = _ROUNDING * (1 + part.half)
                if len(outside := values[(values < part.low - margin) | (values > part.high + margin)]):
                    raise ValueError(
                        f"an action holds {outside[0]:g}, outside the bounds of action_space: clip them first"
                    )
                rows[:, part.columns] = part.encode(values)
                continue
            for picks, start, branch in zip(values.T, part.start, part.branches, strict=True):
                options = np.arange(start, start + branch.stop - branch.start)
                if not np.isin(picks, options).all():
                    raise ValueError(f"an action is not one of the options {start} to {options[-1]}")
                rows[:, branch] = picks[:, None] == options
        return rows

    def settle(self, rows: np.ndarray) -> None:
        """Make action rows [T, action] say what the env really got, after rounding and fixed dimensions."""
        for part in self.parts:
            if isinstance(part, Continuous):
                part.settle(rows)

    def flags(self, given: Any) -> np.ndarray:
        """[options], from one mask as an env gives it: flat, nested like the space, or None for all."""
        if type(given) is np.ndarray and given.shape == (self._options,) and given.dtype.kind != "O":
            return given
        flags = np.concatenate([np.zeros(0), *_flags(given, self._declared)])
        if self.space["type"] == "MultiBinary" and len(flags) == len(self.branches):
            flags = np.stack([flags != 1, flags != 0], axis=1).reshape(-1)  # Gymnasium's: 0 or 1 is forced, 2 is free
        if len(flags) != self._options:
            raise ErlError(
                f"action_mask has {len(flags)} entries. It should have {self._options}, one for each option."
            )
        return flags

    def mask(self, flags: Any) -> Array:
        """[..., action], true where allowed, from the options' flags [..., options]."""
        arrays, mask = self._arrays, self._arrays.put(flags, "bool")
        if self._order is not None:
            mask = mask[..., self._order]
        if self.continuous:
            always = arrays.xp.ones_like(mask[..., :1])
            mask = arrays.xp.concatenate([*[always] * self.continuous, mask], axis=-1)
        for branch in self._branches:  # one that allows nothing, as in many a final observation, allows all
            mask[..., branch] |= ~mask[..., branch].any(-1)[..., None]
        return mask


def _option_order(space: Description, declared: Description) -> np.ndarray:
    """For each option of `space`, its place among those of the same space with its keys as `declared`."""
    sizes = {path: int(field(leaf, "n", int).sum()) for path, leaf in leaves(declared) if "n" in leaf}
    places = dict(zip(sizes, spans(sizes.values()), strict=True))
    return np.array(
        [k for path, leaf in leaves(space) if "n" in leaf for k in range(places[path].start, places[path].stop)]
    )


def _flags(given: Any, space: Description) -> Iterator[np.ndarray]:
    if isinstance(given, Mapping) and "keys" in space:
        given = [given.get(key) for key in space["keys"]]
    nested = isinstance(given, list | tuple) and any(part is None or not np.isscalar(part) for part in given)
    if nested and len(given) == len(space.get("spaces", ())):
        for part, own in zip(given, space["spaces"], strict=True):
            yield from _flags(part, own)
    elif given is None:
        yield from (np.ones(field(leaf, "n", int).sum()) for _, leaf in leaves(space) if "n" in leaf)
    else:
        yield from (np.asarray(part).reshape(-1) for part in (given if nested else [given]))
