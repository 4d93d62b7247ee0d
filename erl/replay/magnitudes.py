"""Running statistics that a few wild values can't move."""

from typing import NamedTuple

import numpy as np

from erl.state import Saved, Stateful

BINS = 65
"""One for zero, then one for each power of 4 from about 1e-19 to 1e19."""
_CODE_GAP, _FEWEST_READINGS = 64, 100


def bin_of(values: np.ndarray) -> np.ndarray:
    _, exponent = np.frexp(values)
    return np.where(values == 0, 0, np.clip(exponent // 2 + BINS // 2, 1, BINS - 1))


class Summary(NamedTuple):
    """Of each column's counted values. All are [columns], and 0 where there is no value yet."""

    mean: np.ndarray
    deviation: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Magnitudes(Stateful):
    """Each column's values, summed by their order of magnitude so that the wild ones can be left out at any time.

    Rare outliers are left out of the statistics. The larger one is, the more often it must occur to count: twice if it
    is 5 times the others, and 29 times if a billion. Zeros don't make it an outlier, so a rare reward counts at once.
    """

    count: Saved[np.ndarray]
    total: Saved[np.ndarray]
    squares: Saved[np.ndarray]
    low: Saved[np.ndarray]
    high: Saved[np.ndarray]

    def __init__(self, columns: int, has_codes: bool = False) -> None:
        """With `has_codes`, a single value far beyond most others is wild however often it comes, as 99999 may."""
        self._has_codes = has_codes
        shape = columns, BINS
        self.count = np.zeros(shape)
        self.total = np.zeros(shape)
        self.squares = np.zeros(shape)
        self.low = np.full(shape, np.inf)
        self.high = np.full(shape, -np.inf)

    def add(self, rows: np.ndarray) -> None:
        """rows: [n, columns], float64."""
        cells = (bin_of(rows) + BINS * np.arange(rows.shape[1])).ravel()
        values = rows.ravel()
        np.add.at(self.count.reshape(-1), cells, 1.0)
        np.add.at(self.total.reshape(-1), cells, values)
        np.add.at(self.squares.reshape(-1), cells, values**2)
        np.minimum.at(self.low.reshape(-1), cells, values)
        np.maximum.at(self.high.reshape(-1), cells, values)

    def counted(self) -> np.ndarray:
        """[columns, BINS]: false from the first wild bin on."""
        count = self.count[:, 1:]
        reach = np.maximum(-self.low, self.high)[:, 1:].clip(min=0)
        reach_so_far = np.maximum.accumulate(reach, axis=1)
        smaller = count.cumsum(axis=1)[:, :-1]
        rest = count.sum(axis=1, keepdims=True) - smaller
        with np.errstate(divide="ignore", invalid="ignore"):
            needed = np.log2(reach[:, 1:] / reach_so_far[:, :-1]) - 1
        is_few = rest < needed
        if self._has_codes:
            lowest = np.minimum.accumulate(self.low[:, :1:-1], axis=1)[:, ::-1]
            highest = np.maximum.accumulate(self.high[:, :1:-1], axis=1)[:, ::-1]
            is_few |= (lowest == highest) & (needed > np.log2(_CODE_GAP) - 1) & (smaller >= _FEWEST_READINGS)
        wild = is_few & (rest < smaller)
        return np.pad(~np.logical_or.accumulate(wild, axis=1), ((0, 0), (2, 0)), constant_values=True)

    def summary(self) -> Summary:
        counted = self.counted()
        count = self.count.sum(axis=1, where=counted)
        mean = self.total.sum(axis=1, where=counted) / count.clip(min=1)
        mean_square = self.squares.sum(axis=1, where=counted) / count.clip(min=1)
        deviation = np.sqrt((mean_square - mean**2).clip(min=0))
        low = self.low.min(axis=1, where=counted, initial=np.inf)
        high = self.high.max(axis=1, where=counted, initial=-np.inf)
        return Summary(mean, deviation, np.where(count, low, 0), np.where(count, high, 0))
