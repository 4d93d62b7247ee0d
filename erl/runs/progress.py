"""Progress as a live bar in a terminal or a notebook, and as plain lines anywhere else."""

import math
import sys
import time
from collections import deque
from collections.abc import Mapping
from typing import Any, Protocol, Self

from numba.core import event
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from erl.runs.table import figure

_RATE_SECONDS, _BAR_WIDTH = 30.0, 12


class _Stopwatch(event.TimingListener):
    """It stands still while Numba compiles, which says nothing about the rest of a run."""

    def read(self) -> float:
        return time.monotonic() - (self.duration if self.done else 0)


def duration(seconds: float) -> str:
    if not math.isfinite(seconds):
        return "-"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


class _Screen(Protocol):
    def draw(self, fraction: float, text: str) -> None: ...

    def close(self) -> None: ...


class _Terminal:
    def __init__(self) -> None:
        text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False))
        self._bar = Progress(BarColumn(bar_width=_BAR_WIDTH), text, console=Console(), refresh_per_second=4)
        self._task = self._bar.add_task("starting", total=1)
        self._bar.start()

    def draw(self, fraction: float, text: str) -> None:
        self._bar.update(self._task, completed=fraction, description=text)

    def close(self) -> None:
        self._bar.stop()


class _Lines:
    """For a log: the first line, the last, and one every ten seconds between."""

    period = 10.0

    def __init__(self) -> None:
        self._printed = -math.inf
        self._unprinted: tuple[float, str] | None = None

    def draw(self, fraction: float, text: str) -> None:
        self._unprinted = fraction, text
        if time.monotonic() - self._printed >= self.period:
            self._printed, self._unprinted = time.monotonic(), None
            self._print(fraction, text)

    def close(self) -> None:
        if self._unprinted:
            self._print(*self._unprinted)

    def _print(self, fraction: float, text: str) -> None:
        sys.stdout.write(text + "\n")
        sys.stdout.flush()


class _Notebook(_Lines):
    """One line that is written over, which every notebook shows with no widgets installed."""

    period = 0.25

    def close(self) -> None:
        super().close()
        sys.stdout.write("\n")

    def _print(self, fraction: float, text: str) -> None:
        bar = "█" * round(_BAR_WIDTH * fraction)
        sys.stdout.write(f"\r{bar:░<{_BAR_WIDTH}} {text:100}")
        sys.stdout.flush()


class Display:
    def __init__(self, steps: int, total: int, seconds: float = math.inf) -> None:
        self._total = total
        self._deadline = time.monotonic() + seconds
        self._stopwatch = _Stopwatch()
        self._recent = deque([(self._stopwatch.read(), steps)])

    def __enter__(self) -> Self:
        event.register("numba:compile", self._stopwatch)
        kind = _Notebook if Console().is_jupyter else _Terminal if sys.stdout.isatty() else _Lines
        self._screen: _Screen = kind()
        return self

    def __exit__(self, *_: Any) -> None:
        event.unregister("numba:compile", self._stopwatch)
        self._screen.close()

    def show(self, steps: int, news: str) -> None:
        worked = self._stopwatch.read()
        self._recent.append((worked, steps))
        while len(self._recent) > 2 and worked - self._recent[1][0] > _RATE_SECONDS:
            self._recent.popleft()
        rate = max(0, steps - self._recent[0][1]) / max(worked - self._recent[0][0], 1e-9)
        left = max(0, min((self._total - steps) / rate if rate else math.inf, self._deadline - time.monotonic()))
        line = f"{steps:,}/{self._total:,} steps  {rate:,.0f} steps/s  {duration(left)} left  {news}"
        self._screen.draw(min(1, steps / max(1, self._total)), line)


class TrainingDisplay(Display):
    def __init__(self, steps: int, total: int, seconds: float) -> None:
        super().__init__(steps, total, seconds)
        self._latest: dict[str, Any] = {}

    def show_round(self, metrics: Mapping[str, Any]) -> None:
        """A figure that this round lacks stays as it last was."""
        latest = self._latest = self._latest | dict(metrics)
        news = f"champion {figure(latest['champion_return'])}  learner {figure(latest.get('exploration_return'))}"
        if latest["generation"]:
            news += f"  generation {latest['generation']:,}"
        if "training_success_rate" in latest:
            news += f"  success {latest['training_success_rate']:.0%}"
        self.show(latest["steps"], news)
