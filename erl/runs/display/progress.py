"""Progress as a live bar in a terminal or a notebook, and as plain lines anywhere else."""

import math
import sys
import time
from collections import deque
from collections.abc import Mapping
from typing import Any, Self

from numba.core import event
from tqdm import tqdm

from erl.runs.files.table import duration, figure

_RATE_SECONDS = 30.0
_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_BARS = 10.0, 0.25


class _Stopwatch(event.TimingListener):
    """It stands still while Numba compiles, which says nothing about the rest of a run."""

    def read(self) -> float:
        return time.monotonic() - (self.duration if self.done else 0)


class Display:
    def __init__(self, steps: int, total: int | None, seconds: float = math.inf) -> None:
        """Without a `total`, it goes on for those `seconds`."""
        self._total, self._seconds = total, seconds
        self._deadline = time.monotonic() + seconds
        self._drawn_at, self._undrawn = -math.inf, ""
        self._stopwatch = _Stopwatch()
        self._recent = deque([(self._stopwatch.read(), steps)])

    def __enter__(self) -> Self:
        event.register("numba:compile", self._stopwatch)
        is_live = sys.stdout.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(total=1, desc="starting", bar_format="{bar:12} {desc}", file=sys.stdout, disable=not is_live)
        self._period = _SECONDS_BETWEEN_BARS if is_live else _SECONDS_BETWEEN_LINES
        return self

    def __exit__(self, *_: Any) -> None:
        event.unregister("numba:compile", self._stopwatch)
        self._draw()
        self._bar.close()

    def show(self, steps: int, news: str) -> None:
        worked = self._stopwatch.read()
        self._recent.append((worked, steps))
        while len(self._recent) > 2 and worked - self._recent[1][0] > _RATE_SECONDS:
            self._recent.popleft()
        rate = max(0, steps - self._recent[0][1]) / max(worked - self._recent[0][0], 1e-9)
        left, total = max(0, self._deadline - time.monotonic()), self._total
        if total is not None and rate:
            left = min(left, max(0, total - steps) / rate)
        count = f"{steps:,}" if total is None else f"{steps:,}/{total:,}"
        self._undrawn = f"{count} steps  {rate:,.0f} steps/s  {duration(left)} left  {news}"
        self._bar.n = min(1, 1 - left / max(self._seconds, 1e-9) if total is None else steps / max(1, total))
        if time.monotonic() - self._drawn_at >= self._period:
            self._draw()

    def _draw(self) -> None:
        if self._undrawn and self._bar.disable:
            tqdm.write(self._undrawn, sys.stdout)
            sys.stdout.flush()
        elif self._undrawn:
            self._bar.set_description_str(self._undrawn)
        self._drawn_at, self._undrawn = time.monotonic(), ""


class TrainingDisplay(Display):
    def __init__(self, steps: int, total: int | None, seconds: float) -> None:
        super().__init__(steps, total, seconds)
        self._latest: dict[str, Any] = {}
        self._fresh = "no episode has ended yet"

    def show_again(self) -> None:
        """Within a long round, to show that the run is alive."""
        if self._latest and time.monotonic() - self._drawn_at >= self._period:
            self.show_round({})

    def show_round(self, metrics: Mapping[str, Any]) -> None:
        """A figure that this round lacks stays as it last was."""
        self._fresh = _fresh_return(metrics, self._latest) or self._fresh
        latest = self._latest = self._latest | dict(metrics)
        news = self._fresh
        if not math.isnan(latest["champion_return"]):
            news += f"  champion {figure(latest['champion_return'])}"
        news += "".join(f"  {name} {latest[name]:,.0f}" for name in ("rating", "lesson") if name in latest)
        if latest["generation"]:
            news += f"  generation {latest['generation']:,}"
        if "training_success_rate" in latest:
            news += f"  success {latest['training_success_rate']:.0%}"
        self.show(latest["steps"], news)


def _fresh_return(row: Mapping[str, Any], before: Mapping[str, Any]) -> str:
    """That of the round's episodes, with who played them."""
    if "exploration_return" in row:
        return f"learner {figure(row['exploration_return'])}"
    if "episode_return" not in row:
        return ""
    sources = {"population": "population_steps", "evaluation": "trial_steps"}
    who = next((name for name, steps in sources.items() if row[steps] > before.get(steps, 0)), "warm-up")
    return f"{who} {figure(row['episode_return'])}"
