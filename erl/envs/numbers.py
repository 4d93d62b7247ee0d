"""The numbers that an env puts in its `info`, which become columns of metrics.csv."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from erl.envs.arrays import HOST, Arrays

MOST_NAMES = 64
_SCALARS = frozenset((float, bool, np.float64, np.float32, np.int64, np.bool_, str))
_MOST_WAITING = 1000
_SHRINK = 2.0**-64
"""Multiplies each value, exactly, so that no sum overflows."""


class Numbers:
    """Each name's mean. It keeps numbers only, and never anything that the env may change or that is large."""

    def __init__(self, arrays: Arrays = HOST) -> None:
        self._arrays = arrays
        self._waiting: list[dict[Any, Any]] = []
        self._sums: dict[str, Any] = {}
        self._counts: dict[str, Any] = {}

    def add(self, info: Any) -> None:
        """One slot's. The usual one is only copied here, and summed with many others later."""
        if type(info) is dict and _SCALARS.issuperset(map(type, info.values())):
            self._waiting.append(info.copy())
        elif isinstance(info, Mapping):
            self._waiting.append({name: _as_float(value) for name, value, _ in _entries(info) if _is_number(value)})
        if len(self._waiting) >= _MOST_WAITING:
            self._sum_waiting()

    def add_batch(self, infos: Mapping[Any, Any], slots: int) -> None:
        """A vector env's, which hold an array for each name. It never waits for a device."""
        for name, values, given in _entries(infos):
            if _is_number(values, shapes=((), (slots,))):
                values = self._arrays.put(values, "float64").reshape(-1) * _SHRINK
                count = len(values)
                if given is not None:
                    given = self._arrays.put(given, "bool")
                    values, count = self._arrays.xp.where(given, values, 0.0), given.sum()
                self._add(name, values.sum(), count)

    def take(self) -> dict[str, float]:
        """Over the steps since the last call that had the name."""
        self._sum_waiting()
        sums, self._sums, counts, self._counts = self._sums, {}, self._counts, {}
        return {name: float(sums[name]) / float(count) / _SHRINK for name, count in counts.items() if float(count)}

    def _sum_waiting(self) -> None:
        infos, self._waiting = self._waiting, []
        for name in filter(_is_name, dict.fromkeys(chain.from_iterable(infos))):
            if values := [info[name] for info in infos if name in info and type(info[name]) is not str]:
                with np.errstate(invalid="ignore"):
                    self._add(name, float((np.array(values, float) * _SHRINK).sum()), len(values))

    def _add(self, name: str, total: Any, count: Any) -> None:
        if name in self._sums or len(self._sums) < MOST_NAMES:
            self._sums[name] = self._sums.get(name, 0.0) + total
            self._counts[name] = self._counts.get(name, 0) + count


def _entries(info: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """The name, the value and Gymnasium's mask of slots, of each entry and of those in a dict one level down."""
    for name in filter(_is_name, info):
        value = info[name]
        if name.startswith("final_obs"):
            continue
        if not isinstance(value, Mapping):
            yield prefix + name, value, info.get(f"_{name}")
        elif not prefix:
            yield from _entries(value, "" if name == "final_info" else f"{name}/")


def _is_name(key: Any) -> bool:
    return isinstance(key, str) and key.isprintable() and not key.startswith("_")


def _is_number(value: Any, shapes: tuple[tuple[int, ...], ...] = ((),)) -> bool:
    """Of Python's, or an array or a tensor of one of those shapes."""
    if isinstance(value, int | float):
        return True
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf" and value.shape in shapes
    is_numeric = any(kind in str(getattr(value, "dtype", "")) for kind in ("float", "int", "bool"))
    return is_numeric and tuple(value.shape) in shapes


def _as_float(value: Any) -> float:
    try:
        return float(value.detach() if hasattr(value, "detach") else value)
    except OverflowError:
        return math.inf


def mean_numbers(several: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each name's mean, over those that have a finite value for it."""
    values: dict[str, list[float]] = defaultdict(list)
    for name, value in chain.from_iterable(numbers.items() for numbers in several):
        if math.isfinite(value):
            values[name].append(value * _SHRINK)
    return {name: math.fsum(own) / len(own) / _SHRINK for name, own in values.items()}
