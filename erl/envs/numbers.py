"""The numbers that an env puts in its `info`, which become columns of metrics.csv."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from statistics import fmean
from typing import Any

import numpy as np

MOST_NAMES = 64
NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_MOST_INFOS = 100_000


class Numbers:
    """A step only copies its info. The work is done for many steps at once."""

    def __init__(self) -> None:
        self.infos: list[dict[Any, Any]] = []

    def add(self, info: Any) -> None:
        if isinstance(info, Mapping) and info and len(self.infos) < _MOST_INFOS:
            self.infos.append(dict(info))

    def take(self) -> dict[str, float]:
        """Each name's mean, over the steps since the last call that had it."""
        infos, self.infos = self.infos, []
        return _means(infos)


def _means(infos: Sequence[Mapping[Any, Any]], prefix: str = "") -> dict[str, float]:
    means: dict[str, float] = {}
    for name in islice(filter(is_name, dict.fromkeys(chain.from_iterable(infos))), 4 * MOST_NAMES):
        values = [info[name] for info in infos if name in info]
        if isinstance(values[-1], NUMBERS):
            numbers = np.array([value for value in values if isinstance(value, NUMBERS)], float)
            means[prefix + name] = float(numbers.mean()) if np.isfinite(numbers).all() else math.nan
        elif isinstance(values[-1], Mapping) and not prefix:
            means |= _means([value for value in values if isinstance(value, Mapping)], f"{name}/")
    return means


def is_name(key: Any) -> bool:
    return isinstance(key, str) and key.isprintable() and not key.startswith("_")


def mean_stats(several: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each name's mean, over those that have a finite value for it."""
    values: dict[str, list[float]] = defaultdict(list)
    for name, value in chain.from_iterable(stats.items() for stats in several):
        if math.isfinite(value):
            values[name].append(value)
    return {name: fmean(own) for name, own in values.items()}


class SlotNumbers:
    """The same for a vector env, whose infos hold an array for each name. A step never waits for a device."""

    def __init__(self, arrays: Any, slots: int) -> None:
        self._arrays, self._slots = arrays, slots
        self._sums: dict[str, Any] = {}
        self._counts: dict[str, Any] = {}

    def add(self, infos: Mapping[Any, Any], prefix: str = "") -> None:
        for name in filter(is_name, infos):
            values, given = infos[name], infos.get(f"_{name}")
            if isinstance(values, Mapping) and not prefix and not name.startswith("final_obs"):
                self.add(values, "" if name == "final_info" else f"{name}/")
            elif self._holds_numbers(values) and not name.startswith("final_obs"):
                self._add(prefix + name, self._arrays.put(values, "float64").reshape(-1), given)

    def take(self) -> dict[str, float]:
        sums, self._sums, counts, self._counts = self._sums, {}, self._counts, {}
        return {name: float(total) / float(counts[name]) for name, total in sums.items() if float(counts[name])}

    def _holds_numbers(self, values: Any) -> bool:
        if isinstance(values, NUMBERS):
            return True
        is_numeric = any(kind in str(getattr(values, "dtype", "")) for kind in ("float", "int", "bool"))
        return is_numeric and tuple(values.shape) in ((), (self._slots,))

    def _add(self, name: str, values: Any, given: Any) -> None:
        count = len(values)
        if given is not None:
            given = self._arrays.put(given, "bool")
            values, count = self._arrays.xp.where(given, values, 0.0), given.sum()
        if name in self._sums or len(self._sums) < MOST_NAMES:
            self._sums[name] = self._sums.get(name, 0.0) + values.sum()
            self._counts[name] = self._counts.get(name, 0) + count
